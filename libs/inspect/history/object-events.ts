import { objectEventSchema, type ObjectEvent } from "../../protocol/event.js";
import { changeId, isAtLeast } from "../../protocol/key.js";
import { isSelective, type Source } from "../../protocol/source.js";
import { subjects } from "../../protocol/subjects.js";
import type { KubeObject } from "../../sdk/object.js";
import { recordedSources } from "./catalog.js";
import { diffObjects, type FieldChange } from "./diff.js";
import { creatorOf, updaterOf } from "./field-manager.js";
import type { Step } from "./field-path.js";
import type { Decoded, History } from "./history.js";
import { maskObject } from "./mask.js";
import { keyIn, sourcesOf, type ObjectRef } from "./object-name.js";

/** One change to an object, however many sources saw it. Its values are masked. */
export interface Change {
  /** `unselected`: it left a selector, and may still exist. */
  readonly type: "create" | "update" | "delete" | "unselected";
  readonly atMs: number;
  /** Its positions in EVENTS. */
  readonly seqs: number[];
  readonly uid: string;
  readonly resourceVersion: string;
  /** As the services log it. */
  readonly change: string;
  /** The field manager that made it. Absent if that is not known. */
  readonly manager?: string;
  /** It asked for the object's deletion, which finalizers or a grace period hold up. */
  readonly deleting?: true;
  /** Found by a list, so it happened at some earlier time. */
  readonly listed?: true;
  /** The state before it is no longer kept, so there is no diff. */
  readonly baseline?: true;
  readonly fields: FieldChange[];
}

export type StoredEvent = Decoded<ObjectEvent>;

/** The half of a move that only takes the object out of its old partition. */
const isDeparture = ({ type, moved }: ObjectEvent): boolean => type === "delete" && moved === true;

/**
 * `previous` is the event before it on its subject. `selective`: its source has a selector. A move to another owner's
 * partition is an update if `previous` has the state before it. Otherwise it reads like leaving or entering a selector.
 */
export function changeOf(
  event: StoredEvent,
  previous: StoredEvent | undefined,
  { field, selective }: { readonly field?: readonly Step[]; readonly selective: boolean },
): Change {
  const { object, unselected, listed, prev, moved } = event.value;
  const hasArrived = moved && event.value.type === "create" && previous && previous.value.type !== "delete";
  const type = hasArrived ? "update" : event.value.type;
  const old = type === "update" && previous?.value.type !== "delete" ? previous?.value.object : undefined;
  const baseline = type === "update" && !old;
  const deleting = old && !old.metadata.deletionTimestamp && object.metadata.deletionTimestamp !== undefined;
  const updater =
    old && !deleting && previous && (hasArrived || previous.seq === prev)
      ? updaterOf(previous.value, event.value)
      : undefined;
  return {
    type: unselected ? "unselected" : type,
    atMs: event.atMs,
    seqs: [event.seq],
    uid: object.metadata.uid,
    resourceVersion: object.metadata.resourceVersion,
    change: changeId(object),
    manager: type === "create" ? creatorOf(event.value, moved ?? selective) : updater,
    ...(deleting && { deleting }),
    listed,
    ...(baseline && { baseline }),
    fields: type === "delete" || baseline ? [] : diffObjects(old, object, field),
  };
}

/**
 * Which report to keep when several sources saw one change; the highest wins. An object that enters or leaves a
 * selector is a create or a delete to that source, but an update, with a diff, to a wider one.
 */
const DETAIL = { update: 2, create: 1, unselected: 0, delete: 0 };

export interface ChangeOptions {
  readonly untilMs?: number;
  /** Diffs cover this field alone. */
  readonly field?: readonly Step[];
}

/** All the changes to an object that the log still has, oldest first. `hasField` is true if any state had the field. */
export async function changesOf(
  history: History,
  sources: readonly Source[],
  ref: ObjectRef,
  { untilMs, field }: ChangeOptions = {},
): Promise<{ changes: Change[]; hasField: boolean }> {
  const merged = new Map<string, Change>();
  let hasField = false;
  for (const source of sources) {
    let previous: StoredEvent | undefined;
    const options = { filter: subjects.event(source.id, keyIn(source, ref)), untilMs };
    for await (const event of history.read("events", objectEventSchema, options)) {
      const old = previous?.value.type === "delete" ? undefined : previous?.value.object;
      const change = changeOf(event, previous, { field, selective: isSelective(source) });
      const { object, type, moved } = event.value;
      hasField ||= change.fields.length > 0 || (!old && diffObjects(undefined, object, field).length > 0);
      // A deletion that a list found carries the resourceVersion of the change before it. `ends` keeps the two from
      // being merged into one change.
      const ends =
        change.type === "delete" ||
        (type === "delete" && !moved && old?.metadata.resourceVersion === change.resourceVersion);
      const id = `${change.uid} ${change.resourceVersion} ${ends}`;
      const known = merged.get(id);
      const repeated = type === "update" && old?.metadata.resourceVersion === change.resourceVersion;
      const better =
        known && !repeated && !change.baseline && (known.baseline ?? DETAIL[change.type] > DETAIL[known.type]);
      if (!known) merged.set(id, change);
      else {
        const seqs = [...known.seqs, event.seq].sort((a, b) => a - b);
        merged.set(id, { ...(better ? change : known), seqs, atMs: Math.min(known.atMs, change.atMs) });
      }
      if (!isDeparture(event.value)) previous = event;
    }
  }
  return { changes: [...merged.values()].sort((a, b) => (a.seqs[0] ?? 0) - (b.seqs[0] ?? 0)), hasField };
}

export type ObjectState =
  /** For `deleted` and `unselected`, `object` is its last known state. */
  | { readonly state: "present" | "deleted" | "unselected"; readonly sinceMs: number; readonly object: KubeObject }
  /** The log has nothing about it from that early. */
  | { readonly state: "unknown" };

/** The object as it was at a time, masked. */
export async function objectAt(history: History, ref: ObjectRef, atMs = Infinity): Promise<ObjectState> {
  let newest: StoredEvent | undefined;
  for (const source of sourcesOf(await recordedSources(history), ref)) {
    let last: StoredEvent | undefined;
    const options = { filter: subjects.event(source.id, keyIn(source, ref)), untilMs: atMs };
    for await (const event of history.read("events", objectEventSchema, options))
      if (!isDeparture(event.value)) last = event;
    if (last && (!newest || supersedes(last.value, newest.value))) newest = last;
  }
  if (!newest) return { state: "unknown" };
  const { type, unselected, object } = newest.value;
  const state = type !== "delete" ? "present" : unselected ? "unselected" : "deleted";
  return { state, sinceMs: newest.atMs, object: maskObject(object) };
}

function supersedes(a: ObjectEvent, b: ObjectEvent): boolean {
  const [version, other] = [a.object.metadata.resourceVersion, b.object.metadata.resourceVersion];
  if (version !== other) return isAtLeast(version, other);
  return b.unselected === true || (a.type === "delete" && !a.unselected);
}
