// Tells which field manager made a change. The latest entry of `managedFields` does not say: a removal, a deletion and
// a scaling leave no time there, and times have whole seconds. What does say is that a write can give fields, or a new
// time, to its own manager's entry alone.
import type { ManagerEntry, ObjectEvent } from "../../protocol/event.js";
import { isRoster } from "../../protocol/roster.js";

const OF_ROSTERS = "the watcher";
/** Entries that the API server makes by itself, during another manager's write. */
const MADE_UP = new Set(["before-first-apply", "ancient-changes", "kubectl-last-applied"]);
/** What the API server calls a client that gave no name. */
const UNNAMED_CLIENT = "unknown";
/** Two writes that the server stamped with one second are seen at most this far apart. */
const SAME_SECOND_MS = 2000;
/** An object that a selector shows later than this after its creation may only have entered the selector. */
const JUST_CREATED_MS = 5000;

const idOf = ({ name, via }: ManagerEntry): string => `${via ?? ""} ${name}`;

/** A scaling can split the entry of the field's owner in two, and leave the new half without a time. */
function joined(entries: readonly ManagerEntry[]): Map<string, ManagerEntry> {
  const byId = new Map<string, ManagerEntry>();
  for (const entry of entries) {
    const half = byId.get(idOf(entry));
    const whole = half && { atS: half.atS ?? entry.atS, fields: half.fields + entry.fields, values: undefined };
    byId.set(idOf(entry), { ...entry, ...whole });
  }
  return byId;
}

function onlyName(entries: readonly ManagerEntry[]): string | undefined {
  const [name, ...others] = new Set(entries.map((entry) => entry.name).filter((one) => !MADE_UP.has(one)));
  return others.length > 0 || name === UNNAMED_CLIENT ? undefined : name;
}

/** `selective`: the event's source shows an object that enters its selector as a creation. */
export function creatorOf(
  { managers = [], listed, object, atMs }: ObjectEvent,
  selective: boolean,
): string | undefined {
  if (isRoster(object)) return OF_ROSTERS;
  const createdAtMs = Date.parse(object.metadata.creationTimestamp ?? "");
  const isNew = atMs - createdAtMs < JUST_CREATED_MS && managers.every(({ atS = 0 }) => atS * 1000 <= createdAtMs);
  return listed || (selective && !isNew) ? undefined : onlyName(managers);
}

/** The manager of the one write between two events in a row. A list may have passed over any number of writes. */
export function updaterOf(previous: ObjectEvent, event: ObjectEvent): string | undefined {
  if (isRoster(event.object)) return OF_ROSTERS;
  if (!previous.managers || !event.managers || event.listed) return undefined;
  if (new Set(event.managers.map(idOf)).size < event.managers.length) return undefined;
  const old = joined(previous.managers);
  const [before, after] = [[...old.values()], event.managers];
  const grown = after.filter((entry) => {
    const was = old.get(idOf(entry));
    return !was || entry.fields > was.fields || (entry.atS ?? was.atS) !== was.atS;
  });
  // An entry from the past was not stamped by this write. A client has put it there, as when it restores a backup.
  const latestS = Math.max(0, ...before.map(({ atS = 0 }) => atS));
  if (grown.length > 0) return grown.some(({ atS = latestS }) => atS < latestS) ? undefined : onlyName(grown);

  // A manager that changes values of its own leaves its entry as it was, if that has no time or the present second.
  // An admission webhook leaves it so too, which is why there must be no sign of another write.
  if (after.length < before.length || after.some((entry) => entry.fields !== old.get(idOf(entry))?.fields))
    return undefined;
  const soon = event.atMs - previous.atMs <= SAME_SECOND_MS && !previous.listed;
  return onlyName(
    after.filter((entry) => {
      const { values } = old.get(idOf(entry)) ?? {};
      return values && entry.values && values !== entry.values && (entry.via === "scale" || (soon && entry.atS));
    }),
  );
}
