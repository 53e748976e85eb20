// What users do to a fleet, and what befalls its clusters.
import type { ObjectStore, TestObject } from "../../../libs/cluster/memory/object-store.js";
import { applyMergePatch } from "../../../libs/sdk/merge-patch.js";
import { randomFor, type Random } from "../../chaos/random.js";
import type { World } from "../world/world.js";
import { Apple, Census, Pear, Spread, SPREAD_LABEL } from "./controllers.js";
import { refOf } from "./fleet.js";

const EDITS = ["set-spread", "delete-spread", "delete-child", "set-census", "delete-census", "toggle-good"] as const;
export const CLUSTER_FAULTS = [
  ...(["cluster-down", "cluster-silent", "cluster-cut-off", "cluster-away", "cluster-bad-secret"] as const),
  ...(["cluster-rekeyed", "cluster-moved", "cluster-replaced"] as const),
];

export interface FleetStep {
  readonly type: "fleet";
  readonly atMs: number;
  readonly action: (typeof EDITS)[number] | (typeof CLUSTER_FAULTS)[number];
  readonly cluster: string;
  readonly lastsMs: number;
  /** Gives the step's own choices. */
  readonly choices: number;
}

export const spokeName = (index: number): string => `spoke${index}`;

/** `faultsAtMs` are the times of the installation's own faults, which matter most while work is under way. */
export function fleetStepsFor(
  random: Random,
  spokes: number,
  faultsAtMs: readonly number[],
  lengthOf: () => number,
): FleetStep[] {
  const step = (atMs: number, action: FleetStep["action"]): FleetStep => ({
    ...{ type: "fleet", atMs: Math.max(0, atMs), action, cluster: spokeName(random.between(0, spokes)) },
    ...{ lastsMs: lengthOf(), choices: random.between(0, 2 ** 31) },
  });
  const time = (): number => (random.chance(0.5) ? random.pick(faultsAtMs) : 0) || random.between(0, 30_000);
  const faults = Array.from({ length: random.between(1, 7) }, () => step(time(), random.pick(CLUSTER_FAULTS)));
  const edit = (atMs: number): FleetStep =>
    step(atMs, random.pick(["set-spread", "set-spread", "toggle-good", ...EDITS]));
  return [
    ...(["set-spread", "set-spread", "set-census", "set-census", "set-census"] as const).map((action) =>
      step(0, action),
    ),
    ...faultsAtMs.map((atMs) => edit(atMs + random.between(-60, 30))),
    ...faults.flatMap((fault) => [
      fault,
      ...[-60, -10, 0].map((fromMs) =>
        edit(fault.atMs + random.between(fromMs, fromMs < 0 ? 10 : fault.lastsMs + 500)),
      ),
    ]),
  ];
}

function put(store: ObjectStore, ref: TestObject, patch: object): void {
  const stored = store.get(ref);
  if (stored) store.edit(stored, applyMergePatch(stored, patch) as TestObject);
  else store.put({ ...ref, ...patch });
}

function remove(store: ObjectStore, ref: TestObject | undefined): boolean {
  const stored = ref && store.get(ref);
  if (stored) store.delete(stored);
  return stored !== undefined;
}

/** Resolves when a fault is over. */
export async function takeStep(
  world: World,
  { action, cluster, lastsMs, choices }: Omit<FleetStep, "type" | "atMs">,
): Promise<void> {
  const { fleet, scheduler } = world;
  const [random, hub, spoke] = [randomFor(choices, action), world.apiServer.store, fleet.spoke(cluster)];
  const [name, { store }] = [`n${random.between(0, 3)}`, spoke.server];
  const isFault = action.startsWith("cluster-");
  world.note(isFault ? `fault ${action}: ${cluster}, ${lastsMs} ms` : `edit ${name}: ${action} in ${cluster}`);
  const lasting = (): Promise<void> => scheduler.sleep(lastsMs);
  switch (action) {
    case "set-spread":
      // Each edit has a higher value than all before it.
      return put(hub, refOf(Spread, name), { spec: { value: hub.version } });
    case "delete-spread":
      return void remove(hub, refOf(Spread, name));
    case "delete-child":
      return void remove(
        store,
        store.all().find(({ metadata }) => metadata.labels?.[SPREAD_LABEL]),
      );
    case "set-census":
      return put(store, refOf(Census, name), { spec: { kind: random.pick(["Apple", "Apple", "Pear", "Plum"]) } });
    case "delete-census":
      return void remove(store, refOf(Census, name));
    case "toggle-good": {
      const ref = refOf(random.pick([Apple, Apple, Pear]), name);
      return void (remove(store, ref) || store.put(ref));
    }
    case "cluster-down":
      if (spoke.down++ === 0) spoke.server.stop();
      await lasting();
      return void (--spoke.down === 0 && spoke.server.start());
    case "cluster-silent":
      for (const network of fleet.networksTo(cluster)) network.silence(lastsMs);
      return lasting();
    case "cluster-cut-off":
      for (const network of fleet.networksTo(cluster)) if (random.chance(0.5)) network.cut(lastsMs);
      return lasting();
    case "cluster-away":
      fleet.update(cluster, { isMember: false });
      await lasting();
      return fleet.update(cluster, { isMember: random.chance(0.7) });
    case "cluster-bad-secret":
      fleet.update(cluster, { token: "bad" });
      await lasting();
      return fleet.update(cluster, { token: String(choices) });
    case "cluster-rekeyed":
      return fleet.update(cluster, { token: String(choices) });
    case "cluster-moved":
      return fleet.replace(cluster, "new-address");
    case "cluster-replaced":
      return fleet.replace(cluster, "same-address");
  }
}
