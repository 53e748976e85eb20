import { planController, type Plan } from "../../../libs/core/controller/plan.js";
import {
  defineController,
  defineKind,
  generationChanged,
  kinds,
  type Kind,
  type KubeObject,
} from "../../../libs/sdk/index.js";
import { NAMESPACE } from "../../chaos/kinds.js";
import { ANCHOR_LABEL, type ControllerOptions } from "../world/controllers.js";

export const FLEET = "spokes";
export const SPREAD_LABEL = "chaos.example/spread";
/** By controller. A key that has failed through an outage must come to rest in time. */
export const LONGEST_BACKOFF_MS: Readonly<Record<string, number>> = { spread: 20_000, census: 20_000 };

export interface Spread extends KubeObject {
  readonly spec: { readonly value: number };
  readonly status?: { readonly clusters?: readonly { readonly name: string; readonly ready: boolean }[] };
}

export interface Census extends KubeObject {
  /** The kind to count. */
  readonly spec: { readonly kind: string };
  readonly status?: { readonly names?: readonly string[]; readonly served?: boolean };
}

const kindOf = (kind: string, apiVersion = "chaos.example/v1"): Kind =>
  defineKind({ apiVersion, kind, plural: `${kind.toLowerCase()}s`, namespaced: true });

/** In the hub. */
export const Spread = kindOf("Spread") as Kind<Spread>;
/** In the spokes. */
export const Census = kindOf("Census") as Kind<Census>;
export const GOODS = "goods.example/v1";
export const [Apple, Pear] = [kindOf("Apple", GOODS), kindOf("Pear", GOODS)];

export interface FleetProbe {
  /** A run has read a cluster: all of its anchors, unless the view was partial. */
  saw(controller: string, key: string, cluster: string, anchors: number): void;
}

type Options = ControllerOptions & { readonly probe?: FleetProbe };

const ANCHORED = { labels: { [ANCHOR_LABEL]: "yes" } };

/** One child under a generated name in each cluster. It never requeues, and trusts what it reads. */
function spreadController({ runMs, live, probe }: Options): unknown {
  return defineController({
    name: "spread",
    for: { kind: Spread, namespace: NAMESPACE, when: generationChanged },
    owns: [{ kind: kinds.ConfigMap, fleet: FLEET, namespace: NAMESPACE }],
    backoff: { max: `${LONGEST_BACKOFF_MS.spread}ms` },
    async reconcile(spread, ctx) {
      const { name, uid } = spread.metadata;
      const clusters = ctx.clusters(FLEET).map(({ name: cluster, ready }) => ({ name: cluster, ready }));
      const found = clusters.flatMap(({ name: cluster, ready }) => {
        if (!ready) return [];
        const there = ctx.in(cluster);
        const anchors = there.list(kinds.ConfigMap, ANCHORED).length;
        probe?.saw("spread", `${NAMESPACE}/${name}`, cluster, anchors);
        return { there, children: there.list(kinds.ConfigMap, { owner: spread }) };
      });
      const waitMs = runMs * ctx.random();
      await live?.clock.pause(waitMs);

      const data = { value: String(spread.spec.value) };
      const metadata = { generateName: `${name}-`, labels: { [SPREAD_LABEL]: uid } };
      for (const { there, children } of found) {
        for (const other of children.slice(1)) there.delete(other);
        if (children[0]) there.patch(children[0], { data });
        else there.create(kinds.ConfigMap, { metadata, data }, { owner: spread });
      }
      ctx.patch(spread, { status: { clusters } }, { subresource: "status" });
    },
  });
}

/** Its keys are in the spokes, and each lists a kind that its object names. */
function censusController({ probe }: Options): unknown {
  return defineController({
    name: "census",
    for: { kind: Census, fleet: FLEET, when: generationChanged },
    families: [{ groups: ["goods.example"], fleet: FLEET }],
    backoff: { max: `${LONGEST_BACKOFF_MS.census}ms` },
    reconcile(census, ctx) {
      const { cluster = "", namespace, name } = ctx.key;
      const kind = ctx.watch({ apiVersion: GOODS, kind: census.spec.kind });
      const anchors = kind && ctx.list(kind, ANCHORED).length;
      if (anchors !== undefined) probe?.saw("census", `${cluster}/${namespace}/${name}`, cluster, anchors);
      const names = kind ? ctx.list(kind, { labels: `!${ANCHOR_LABEL}` }).map(({ metadata }) => metadata.name) : [];
      ctx.patch(census, { status: { names, served: kind !== undefined } }, { subresource: "status" });
    },
  });
}

export function fleetPlansFor(options: Options): Plan[] {
  const { release, concurrency } = options;
  return [
    planController(spreadController(options), { revision: `r${Math.max(release, 1)}`, concurrency }),
    planController(censusController(options), { revision: "r1", concurrency }),
  ];
}
