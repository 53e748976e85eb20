// A rolling upgrade from the first release, and back. Each step works, or a service says why it waits.
import type { ReckonProcess } from "../../../libs/tooling/stack/index.js";
import type { Replica } from "../fleet.js";
import { numbered } from "./chores.js";
import { Broken, STANDING, type Drill } from "./drill.js";
import { orderFor } from "./rollouts.js";

const [SLEEPING, FAILING] = [numbered("sleeping", 8), numbered("failing", 8)];
/** A service that has given a reason for this long is taken to wait for the rest of the rollout. */
const WAITS_AFTER_MS = 15_000;
/** A run's timer is due a little after the time that it asked for. */
const DUE_SLACK_MS = 10_000;

/** Waits until the work is done, and gives nothing; or until `problems` have lasted, and gives those. */
async function doneOrExplained(
  drill: Drill,
  what: string,
  isDone: () => Promise<boolean>,
  problems: () => Promise<string[]>,
): Promise<string | undefined> {
  let sinceMs = Date.now();
  const outcome = await drill.expect("unsafe rollout", `${what}, or a reason`, async () => {
    if (await isDone().catch(() => false)) return true;
    const reasons = await problems();
    if (reasons.length === 0) sinceMs = Date.now();
    return Date.now() - sinceMs > WAITS_AFTER_MS && reasons[0];
  });
  if (typeof outcome !== "string") return undefined;
  drill.options.say(`  it waits: ${outcome}`);
  return outcome;
}

/** A Deployment whose new Pod is not ready stands still, with the old Pods in place, and goes on later. */
async function rollAll(drill: Drill, order: readonly Replica["service"][], check: () => Promise<void>): Promise<void> {
  const { fleet } = drill.options;
  const later: { replica: Replica; fresh?: ReckonProcess }[] = [];
  const replace = async (replica: Replica, fresh: ReckonProcess): Promise<void> => {
    const old = replica.process;
    replica.process = fresh;
    await fleet.end(old, "stop");
  };
  for (const service of order) {
    const replicas = fleet.of(service);
    for (const [index, replica] of replicas.entries()) {
      const fresh = fleet.launchBeside(replica);
      await fresh.url();
      const isReady = async (): Promise<boolean> => (await fresh.problems()).length === 0;
      if (await doneOrExplained(drill, `a new ${replica.name} to be ready`, isReady, fresh.problems)) {
        later.push({ replica, fresh }, ...replicas.slice(index + 1).map((replica) => ({ replica })));
        break;
      }
      await replace(replica, fresh);
    }
    await drill.chores.put(STANDING);
    const isServed = (): Promise<boolean> => drill.chores.requireServed(STANDING);
    await doneOrExplained(drill, "the keys to be served", isServed, () => fleet.problems());
    await check();
  }
  for (const { replica, fresh = fleet.launchBeside(replica) } of later) {
    await drill.ready("unsafe rollout", replica, fresh);
    await replace(replica, fresh);
  }
  await drill.othersServed("unsafe rollout");
  await check();
}

/** Six choices in a row give every order. The next six change the controllers' revisions as well. */
export async function upgrade(drill: Drill): Promise<void> {
  const { fleet, view, choice, say } = drill.options;
  const { generation } = view.live.installation.value ?? {};
  const wakeAtMs = Date.now() + 3_600_000;
  const attempts = new Map<string, number>();
  const check = async (): Promise<void> => {
    const lost = (detail: string): Broken => new Broken("lost in an upgrade", detail);
    if (view.live.installation.value?.generation !== generation) throw lost("the installation has a new generation");
    for (const [index, timer] of (await drill.statusesOf("sleeping", SLEEPING)).entries())
      if (!(Math.abs((timer?.dueAtMs ?? 0) - wakeAtMs) < DUE_SLACK_MS))
        throw lost(`${SLEEPING[index]} is due at ${timer?.dueAtMs}, not ${wakeAtMs}`);
    for (const [index, { attempt = 0 } = {}] of (await drill.statusesOf("failing", FAILING)).entries()) {
      const [name, before] = [FAILING[index]!, attempts.get(FAILING[index]!) ?? 1];
      if (attempt < before) throw lost(`the attempts of ${name} went from ${before} to ${attempt}`);
      attempts.set(name, attempt);
    }
    for (const { name, process } of fleet.replicas)
      if (await process?.metric("reckon_unreadable_messages_total")) throw lost(`${name} has set a message aside`);
  };
  await drill.chores.put(SLEEPING, { wakeAtMs });
  await drill.chores.put(FAILING, { does: "fail" });
  await drill.expect("not converged", "keys to sleep and to fail", () =>
    check().then(
      () => true,
      () => false,
    ),
  );

  const [order, revises] = [orderFor(choice), choice % 12 >= 6];
  for (const main of [undefined, fleet.options.main]) {
    fleet.main = main;
    if (revises) fleet.release += main ? -1 : 1;
    say(`  ${main ? "back" : "forwards"}, with ${revises ? "other" : "the same"} revisions: ${order.join(", ")}`);
    await rollAll(drill, order, check);
  }
  await drill.chores.delete([...SLEEPING, ...FAILING]);
}
