// The routes behind the search, and an object's page.
import { recordedWatches } from "../../libs/inspect/history/catalog.js";
import { History, type LeftOut } from "../../libs/inspect/history/history.js";
import { maskObject } from "../../libs/inspect/history/mask.js";
import { objectAt } from "../../libs/inspect/history/object-events.js";
import {
  findObject,
  isAt,
  matchKind,
  refIn,
  sameResource,
  type ObjectRef,
} from "../../libs/inspect/history/object-name.js";
import { timelineOf, type Timeline } from "../../libs/inspect/history/timeline.js";
import { explain, type Explanation } from "../../libs/inspect/history/why.js";
import { toYaml } from "../../libs/platform/yaml.js";
import { objectEventSchema } from "../../libs/protocol/event.js";
import type { SearchResult } from "./object-index.js";
import { limitIn, numberIn } from "./query.js";
import type { Session } from "./session.js";

export interface Manifest {
  /** Masked. Absent if the log has no such state. */
  readonly yaml?: string;
  readonly leftOut: readonly LeftOut[];
}

/**
 * The object that the query names. A complete name is accepted without looking for the object in the log, since a key
 * can have runs even though its object never existed.
 */
async function objectIn(history: History, query: URLSearchParams): Promise<ObjectRef> {
  const [object, namespace, cluster] = ["object", "n", "cluster"].map((name) => query.get(name) || undefined);
  const asked = { object: object ?? "", namespace, cluster };
  const all = await recordedWatches(history);
  // As for kubectl, a kind with no group is the core one if there is one.
  const core = all.filter(
    ({ apiVersion, kind }) => apiVersion === "v1" && object?.startsWith(`${kind.toLowerCase()}/`),
  );
  const { sources, name } = matchKind(core.length > 0 ? core : all, asked);
  const source = sources.find((one) => one.cluster === (cluster ?? "default"));
  if (!source || (source.namespaced && namespace === undefined)) return findObject(history, asked);
  return refIn(source, { name, namespace: source.namespaced ? namespace : undefined });
}

/**
 * The object's YAML at the EVENTS position `seq`, or its latest. A time would not do: changes can share a millisecond.
 */
async function manifestOf(history: History, ref: ObjectRef, query: URLSearchParams): Promise<Manifest> {
  const seq = numberIn(query, "seq");
  const found =
    seq === undefined ? await objectAt(history, ref) : (await history.one("events", seq, objectEventSchema))?.value;
  const object = found && "object" in found ? found.object : undefined;
  if (!object || !sameResource(object, ref) || !isAt(ref, object.metadata, ref.cluster))
    return { leftOut: history.leftOut };
  return { yaml: toYaml(maskObject(object)), leftOut: history.leftOut };
}

function aboutObject<T>(
  answer: (history: History, object: ObjectRef, query: URLSearchParams) => Promise<T>,
): (session: Session, query: URLSearchParams) => Promise<T> {
  return async ({ log }, query) => {
    const history = new History(log);
    return answer(history, await objectIn(history, query), query);
  };
}

export const OBJECT_ROUTES = {
  objects: async (session: Session, query: URLSearchParams): Promise<SearchResult> =>
    (await session.objects()).search({
      text: query.get("q") ?? "",
      kind: query.get("kind") || undefined,
      limit: limitIn(query),
    }),
  timeline: aboutObject((history, object, query): Promise<Timeline> =>
    timelineOf(history, object, { limit: limitIn(query), untilSeq: numberIn(query, "until") }),
  ),
  why: aboutObject((history, object, query): Promise<Explanation> =>
    explain(history, object, { seq: numberIn(query, "seq"), field: query.get("field") || undefined }),
  ),
  manifest: aboutObject(manifestOf),
};
