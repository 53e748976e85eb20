// G12: services roll in any order, forwards or back, and work goes on.
import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "../../../libs/sdk/index.js";
import { HistoryCheck } from "../history-check.js";
import { Recorder } from "../recorder.js";
import { SERVICES, type ServiceName } from "../schedule.js";
import { numbered } from "./chores.js";
import { Broken, type Drill } from "./drill.js";

const ORDERS = SERVICES.flatMap((first) => {
  const rest = SERVICES.filter((service) => service !== first);
  return [
    [first, ...rest],
    [first, ...rest.toReversed()],
  ];
});

/** Six numbers in a row give every order of the three services. */
export const orderFor = (choice: number): readonly ServiceName[] => ORDERS[choice % ORDERS.length]!;

/** A new release in one order, and back in the next. Work must go on after each service. */
export async function orderedDeploys(drill: Drill): Promise<void> {
  const { fleet, choice, say } = drill.options;
  for (const [index, step] of [1, -1].entries()) {
    const order = orderFor(2 * choice + index + Math.floor(choice / 3));
    fleet.release += step;
    say(`  ${step > 0 ? "forwards" : "back"}: ${order.join(", ")}`);
    for (const service of order) {
      await drill.roll(service);
      await drill.othersServed("unsafe rollout");
    }
  }
}

/** Each Deployment gets as far as readiness lets it: the watchers and the writers all the way, the workers to one. */
export async function badRevision(drill: Drill): Promise<void> {
  const { fleet, view } = drill.options;
  await drill.othersServed("not converged");
  fleet.chore = { broken: true };
  await drill.roll("watcher", "writer");
  const bad = fleet.launchBeside(fleet.of("reconciler")[0]!);
  const isHalted = async (): Promise<boolean> => {
    const halted = view.live.partitions.get("chore")?.value?.rollout?.halted;
    if ((await bad.problems()).length === 0) throw new Broken("unsafe rollout", "the new worker is ready");
    return halted !== undefined;
  };
  await drill.expect("unsafe rollout", "the rollout to halt", isHalted);
  await drill.othersServed("unsafe rollout");
  await isHalted();
  fleet.chore = {};
  await fleet.end(bad, "stop");
  await drill.roll("writer", "watcher");
  await drill.othersServed("unsafe rollout");
}

/** The first selector's source is still in the log when the workers return to it, with objects as they were. */
export async function selectorRollback(drill: Drill): Promise<void> {
  const { stack, fleet, choice } = drill.options;
  const { chores } = drill;
  const [edited, deleted] = [numbered(`edited-${choice}`, 20), numbered(`deleted-${choice}`, 10)];
  const deleteWithChildren = async (names: readonly string[]): Promise<void> => {
    await chores.delete(names);
    for (const name of names)
      await stack.kube.api.delete({ ...chores.refOf(name), apiVersion: "v1", kind: "ConfigMap" });
  };
  await chores.put([...edited, ...deleted], { child: true });
  await drill.served(chores, [...edited, ...deleted]);
  fleet.chore = { selector: "!retired,!other" };
  await drill.roll("watcher", "writer", "reconciler");
  await chores.put(edited, { child: true });
  await deleteWithChildren(deleted);
  await drill.served(chores, edited);

  const [history, over, seen] = [new HistoryCheck(), new AbortController(), new Set<string>()];
  const recorder = new Recorder(
    stack.kube.kubeconfig,
    (version) => (history.see(version), seen.add(version.object.metadata.name)),
    over.signal,
    { namespace: chores.controller, kinds: [kinds.ConfigMap] },
  );
  const isRecorded = async (): Promise<boolean> => (await recorder.snapshot()).recorded;
  try {
    await drill.quietly().expect("not converged", "the children to be listed", isRecorded);
    fleet.chore = {};
    await drill.recreate([...fleet.of("writer"), ...fleet.of("reconciler")]);
    await drill.othersServed("unsafe rollout", ["bystander"]);
    await sleep(3000);
    await drill.roll("watcher");
    await drill.othersServed("unsafe rollout");
    await drill.quietly().expect("not converged", "the children's versions to be seen", isRecorded);
  } finally {
    over.abort();
  }
  const wrong = [
    ...history.violations.map(({ detail }) => detail),
    ...deleted.filter((name) => seen.has(name)).map((name) => `the child ${name} was made again`),
  ];
  if (wrong.length > 0) throw new Broken("unsafe rollout", wrong.join("; "));
  await deleteWithChildren(edited);
}
