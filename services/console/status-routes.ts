// The routes behind the overview, and the lists of failing keys and timers.
import { recordedSources } from "../../libs/inspect/history/catalog.js";
import { History, type LeftOut } from "../../libs/inspect/history/history.js";
import { refIn, type ObjectRef } from "../../libs/inspect/history/object-name.js";
import { controllersFor } from "../../libs/inspect/history/timeline.js";
import type { KeyStatus } from "../../libs/inspect/status/timer-index.js";
import { parseKey } from "../../libs/protocol/key.js";
import type { Source } from "../../libs/protocol/source.js";
import { limitIn } from "./query.js";
import type { LivePipeline, Session } from "./session.js";

export interface Overview {
  readonly installation: string;
  /** For a history file, the time at which it ends. */
  readonly nowMs: number;
  /** Absent for a history file. */
  readonly pipeline?: LivePipeline;
}

export interface KeyRows {
  readonly total: number;
  /** `object` is absent if no service says what the controller's kind is. */
  readonly keys: readonly (KeyStatus & { readonly object?: ObjectRef })[];
  readonly leftOut: readonly LeftOut[];
}

async function keys(session: Session, query: URLSearchParams, list: "failing" | "sleeping"): Promise<KeyRows> {
  const timers = await session.timers();
  const found = timers[list]({ limit: limitIn(query), controller: query.get("controller") || undefined });
  const primaries = found.total > 0 ? await primariesOf(session) : new Map<string, Source>();
  const rows = found.keys.map((one) => {
    const source = primaries.get(one.controller);
    return { ...one, object: source && refIn(source, parseKey(one.key)) };
  });
  return { total: found.total, keys: rows, leftOut: timers.leftOut };
}

async function primariesOf({ log, pipeline }: Session): Promise<Map<string, Source | undefined>> {
  const live = await pipeline?.();
  const history = new History(log);
  const sources = live?.sources.length
    ? live.sources.map(({ source }) => source)
    : [...(await recordedSources(history)).values()];
  const ids = live?.controllers.map(({ name, primary }) => [name, primary] as const) ?? [
    ...(await controllersFor(history, sources)),
  ];
  return new Map(ids.map(([name, primary]) => [name, sources.find(({ id }) => id === primary)]));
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
