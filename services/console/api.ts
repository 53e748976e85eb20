// What the pages ask for. These routes serve the console's own pages, and are not a public interface.
import { stringify } from "yaml";
import { recordedSources } from "../../libs/inspect/history/catalog.js";
import { History, type LeftOut } from "../../libs/inspect/history/history.js";
import { maskObject } from "../../libs/inspect/history/mask.js";
import { objectAt } from "../../libs/inspect/history/object-events.js";
import { findObject, matchKind, refIn, sameResource, type ObjectRef } from "../../libs/inspect/history/object-name.js";
import { controllersFor, timelineOf, type Timeline } from "../../libs/inspect/history/timeline.js";
import { explain, type Explanation } from "../../libs/inspect/history/why.js";
import type { KeyStatus } from "../../libs/inspect/status/timer-index.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import { objectEventSchema } from "../../libs/protocol/event.js";
import { keyOf, parseKey } from "../../libs/protocol/key.js";
import type { Source } from "../../libs/protocol/source.js";
import type { SearchResult } from "./object-index.js";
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

export interface Manifest {
  /** Masked. Absent if the log has no such state. */
  readonly yaml?: string;
}

const MOST_ROWS = 2000;

function numberIn(query: URLSearchParams, name: string): number | undefined {
  const text = query.get(name);
  if (text && !/^\d{1,15}$/.test(text)) throw new UsageError(`In the address, ${name} must be a whole number.`);
  return text ? Number(text) : undefined;
}

const limitIn = (query: URLSearchParams): number => Math.min(numberIn(query, "limit") || 100, MOST_ROWS);

/**
 * The object that the query names. A complete name is accepted without looking for the object in the log, since a key
 * can have runs even though its object never existed.
 */
async function objectIn(history: History, query: URLSearchParams): Promise<ObjectRef> {
  const [object, namespace, cluster] = ["object", "n", "cluster"].map((name) => query.get(name) || undefined);
  const asked = { object: object ?? "", namespace, cluster };
  const all = [...(await recordedSources(history)).values()];
  // As for kubectl, a kind with no group is the core one if there is one.
  const core = all.filter(
    ({ apiVersion, kind }) => apiVersion === "v1" && object?.startsWith(`${kind.toLowerCase()}/`),
  );
  const { sources, name } = matchKind(core.length > 0 ? core : all, asked);
  const source = sources.find((one) => one.cluster === (cluster ?? "default"));
  if (!source || (source.namespaced && namespace === undefined)) return findObject(history, asked);
  return refIn(source, { name, namespace: source.namespaced ? namespace : undefined });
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

/**
 * The object's YAML at the EVENTS position `seq`, or its latest. A time would not do: changes can share a millisecond.
 */
async function manifestOf(history: History, ref: ObjectRef, query: URLSearchParams): Promise<Manifest> {
  const seq = numberIn(query, "seq");
  const found =
    seq === undefined ? await objectAt(history, ref) : (await history.one("events", seq, objectEventSchema))?.value;
  const object = found && "object" in found ? found.object : undefined;
  if (!object || !sameResource(object, ref) || keyOf(object.metadata) !== keyOf(ref)) return {};
  return { yaml: stringify(maskObject(object), { lineWidth: 0 }) };
}

function aboutObject<T>(
  answer: (history: History, object: ObjectRef, query: URLSearchParams) => Promise<T>,
): (session: Session, query: URLSearchParams) => Promise<T> {
  return async ({ log }, query) => {
    const history = new History(log);
    return answer(history, await objectIn(history, query), query);
  };
}

export const ROUTES = {
  overview: async ({ log, pipeline }: Session): Promise<Overview> => ({
    installation: log.installation,
    pipeline: await pipeline?.(),
    nowMs: log.endMs ?? Date.now(),
  }),
  failing: (session: Session, query: URLSearchParams): Promise<KeyRows> => keys(session, query, "failing"),
  timers: (session: Session, query: URLSearchParams): Promise<KeyRows> => keys(session, query, "sleeping"),
  objects: async (session: Session, query: URLSearchParams): Promise<SearchResult> =>
    (await session.objects()).search({
      text: query.get("q") ?? "",
      kind: query.get("kind") || undefined,
      limit: limitIn(query),
    }),
  timeline: aboutObject((history, object, query): Promise<Timeline> =>
    timelineOf(history, object, { limit: limitIn(query) }),
  ),
  why: aboutObject((history, object, query): Promise<Explanation> =>
    explain(history, object, { seq: numberIn(query, "seq"), field: query.get("field") || undefined }),
  ),
  manifest: aboutObject(manifestOf),
};

/** Each route's answer, for the pages. */
export type Answers = { [Route in keyof typeof ROUTES]: Awaited<ReturnType<(typeof ROUTES)[Route]>> };
