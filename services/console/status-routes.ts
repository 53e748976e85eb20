// The routes behind the overview, and the lists of failing keys and timers.
import { recordedPrimaries, recordedSources } from "../../libs/inspect/history/catalog.js";
import { History, type LeftOut } from "../../libs/inspect/history/history.js";
import { refIn, type ObjectRef } from "../../libs/inspect/history/object-name.js";
import { withAttendance } from "../../libs/inspect/status/attendance.js";
import type { KeyList, KeyStatus } from "../../libs/inspect/status/timer-index.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import { parseKey } from "../../libs/protocol/key.js";
import { primaryIds, type Primaries, type Source } from "../../libs/protocol/source.js";
import { limitIn } from "./query.js";
import type { LivePipeline, Session } from "./session.js";

export interface Overview {
  readonly installation: string;
  /** For a history file, the time at which it ends. */
  readonly nowMs: number;
  /** Absent for a history file. */
  readonly pipeline?: LivePipeline;
}

export interface KeyRows extends KeyList {
  /** The controller that was asked for. */
  readonly controller?: string;
  /** `object` is absent if nothing says what the controller's kind is. */
  readonly keys: readonly (KeyStatus & { readonly object?: ObjectRef })[];
  readonly leftOut: readonly LeftOut[];
}

/** A source of each named controller's `for` kind: as the running services say, or else as the log does. */
async function kindsOf(
  history: History,
  names: readonly string[],
  live: LivePipeline | undefined,
): Promise<Map<string, Source | undefined>> {
  const among = (primaries: ReadonlyMap<string, Primaries>, sources: readonly Source[]): (Source | undefined)[] =>
    names.map((name) => sources.find(({ id }) => primaryIds(primaries.get(name) ?? {}).includes(id)));
  const running = among(
    new Map(live?.controllers.map((one) => [one.name, one])),
    live?.sources.map(({ source }) => source) ?? [],
  );
  const recorded = running.includes(undefined)
    ? among(await recordedPrimaries(history), [...(await recordedSources(history)).values()])
    : [];
  return new Map(names.map((name, at) => [name, running[at] ?? recorded[at]]));
}

function requireController(name: string, known: readonly string[]): void {
  if (known.includes(name)) return;
  const others = known.length > 0 ? ` These are: ${[...new Set(known)].sort().join(", ")}.` : "";
  throw new UsageError(`No controller named "${name}" is known.${others}`);
}

async function keys(session: Session, query: URLSearchParams, list: "failing" | "sleeping"): Promise<KeyRows> {
  const controller = query.get("controller") || undefined;
  const [timers, live] = await Promise.all([session.timers(), session.pipeline?.()]);
  const history = new History(session.log);
  if (controller !== undefined) {
    const named = live?.controllers.map(({ name }) => name) ?? (await recordedPrimaries(history)).keys();
    requireController(controller, [...named, ...timers.tallies().keys()]);
  }
  const stored = timers[list]({ limit: limitIn(query), controller });
  const found = live ? await withAttendance(history, stored, live.controllers, Date.now()) : stored;
  const kinds = await kindsOf(history, [...new Set(found.keys.map((one) => one.controller))], live);
  const rows = found.keys.map((one) => {
    const source = kinds.get(one.controller);
    return { ...one, object: source && refIn(source, parseKey(one.key)) };
  });
  const leftOut = timers.leftOut.filter(({ name }) => name === (controller ?? name));
  return { ...found, controller, keys: rows, leftOut };
}

export const STATUS_ROUTES = {
  overview: async ({ log, pipeline }: Session): Promise<Overview> => ({
    installation: log.installation,
    pipeline: await pipeline?.(),
    nowMs: log.endMs ?? Date.now(),
  }),
  failing: (session: Session, query: URLSearchParams): Promise<KeyRows> => keys(session, query, "failing"),
  timers: (session: Session, query: URLSearchParams): Promise<KeyRows> => keys(session, query, "sleeping"),
};
