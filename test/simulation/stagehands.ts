// What scripts about workers share.
import type { Plan } from "../../libs/core/controller/plan.js";
import type { PartitionLeases } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Timer } from "../../libs/protocol/timer.js";
import type { ServiceName } from "../chaos/schedule.js";
import type { Stage } from "./scripted.js";
import type { SimProcess } from "./world/process.js";
import type { Instance, Settings } from "./world/world.js";

/** Settings that add controllers to the usual ones. */
export function beside(make: (process: SimProcess, release: number) => Plan | Plan[]): Pick<Settings, "plans"> {
  return { plans: (usual, release, process) => (process ? usual.concat(make(process, release)) : usual) };
}

export const names = (count: number): string[] => Array.from({ length: count }, (_, index) => `k${index}`);

export const leasesOf = ({ checks }: Stage, controller: string): PartitionLeases =>
  checks.bus.last<PartitionLeases>("state", subjects.partitionLeases(controller))!;

/** Of an object in the namespace that has the controller's name. */
export const timerOf = ({ checks }: Stage, controller: string, name: string): Timer | undefined =>
  checks.bus.last<Timer>("timers", subjects.timer(controller, `${controller}/${name}`));

/** How many partitions each holder has, or each revision, fewest first. */
export function sharesOf(
  stage: Stage,
  controller: string,
  by: "holder" | "revision" = "holder",
): Record<string, number> {
  const shares: Record<string, number> = {};
  for (const lease of leasesOf(stage, controller).partitions)
    shares[lease[by] ?? "none"] = (shares[lease[by] ?? "none"] ?? 0) + 1;
  return shares;
}

/** Starts one more replica. */
export function add({ world }: Stage, service: ServiceName): Instance {
  const instance = world.launch(service);
  world.replicas.push({ service, instance });
  return instance;
}

/** Stops a replica for good. */
export function remove({ world }: Stage, instance: Instance): Promise<void> {
  world.replicas.splice(0, Infinity, ...world.replicas.filter((one) => one.instance !== instance));
  return instance.stop();
}

/** The sum of a metric's samples in one process. */
export async function metricOf({ metrics }: Instance, name: string, controller?: string): Promise<number> {
  const { values } = await metrics.getSingleMetric(name)!.get();
  const own = values.filter(({ labels }) => controller === undefined || labels.controller === controller);
  return own.reduce((sum, { value }) => sum + value, 0);
}
