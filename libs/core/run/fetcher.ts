import type { Fetch } from "../../protocol/decision.js";
import type { Result } from "../../protocol/result.js";
import { targetId } from "../../protocol/write.js";
import { KubeApiError } from "../../sdk/errors.js";
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import { UndeclaredError } from "../controller/errors.js";
import { sameKind, type Plan } from "../controller/plan.js";
import type { Clusters } from "../view/clusters.js";
import type { Chosen, StateReader } from "../view/reader.js";
import { typedOrThrow } from "../view/typed.js";
import { targetOf } from "../writes/draft.js";
import { refusalOfFetch } from "../writes/permissions.js";

export interface FetcherOptions {
  readonly plan: Plan;
  /** That of the run's key. */
  readonly namespace: string | undefined;
  readonly reader: StateReader;
  readonly clusters: Clusters;
  /** Sends it once the flushes under way have ended. */
  readonly send: (fetch: Fetch) => Promise<Result>;
}

/** One run's `ctx.fetch`. */
export class Fetcher {
  #last: Promise<unknown> | undefined;

  constructor(private readonly options: FetcherOptions) {}

  async fetch(
    kind: Kind,
    name: string,
    given: string | undefined,
    inEffect: boolean,
    chosen?: Chosen,
  ): Promise<KubeObject | undefined> {
    const { plan, reader, clusters, send } = this.options;
    const cluster = reader.clusterFor(kind, "fetch", chosen);
    const declared = plan.fetches.filter((one) => sameKind(one.kind, kind) && clusters.covers(one, cluster));
    const namespace = given ?? (declared.length === 1 ? declared[0]?.namespace : undefined) ?? this.options.namespace;
    if (kind.namespaced && !namespace) throw new Error(`ctx.fetch(${kind.kind}, "${name}") needs a namespace.`);
    const key = { name, namespace: kind.namespaced ? namespace : undefined, cluster };
    const target = clusters.locate(targetOf(kind, key), declared);
    const refusal = refusalOfFetch(plan, target);
    if (refusal) throw new UndeclaredError(refusal);

    // Fetches go out side by side and end in the order of their calls, so that the run goes on as its replay will.
    const ended = Promise.all([send(inEffect ? { target, inEffect } : { target }), this.#last]);
    this.#last = ended.catch(() => undefined);
    const [{ status, message = "The fetch failed.", fetched = {} }] = await ended;
    if (status !== "applied") throw new KubeApiError(message, fetched);
    if (!inEffect) reader.fetched(targetId(target), fetched.object, fetched.applied);
    return fetched.object && typedOrThrow(kind, fetched.object);
  }
}
