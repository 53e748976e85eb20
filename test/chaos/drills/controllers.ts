// G11: a controller's or a cluster's fault costs that controller, and so does the size of its input.
import { encodeFrame } from "../../../libs/bus/frame.js";
import { generateKey, Keyring } from "../../../libs/bus/keyring.js";
import type { Stream } from "../../../libs/bus/stream.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { fetchJson } from "../../../libs/tooling/stack/server.js";
import { MAX_BYTES } from "../fleet.js";
import { crdOf, Errand } from "../kinds.js";
import { numbered } from "./chores.js";
import { Broken, STANDING, type Drill } from "./drill.js";

const CHURN_BYTES = 300_000;
/** One lookup after another would take over 20 s. */
const BEHIND_DELETIONS_MS = 8000;

/** Sends more through EVENTS and RESULTS than they hold, which only compaction makes possible. */
async function churn(drill: Drill): Promise<void> {
  const [bystanders, names] = [drill.of("bystander"), numbered("churn", 4)];
  const { limitMs, say } = drill.options;
  const quiet = drill.quietly();
  const startedAtMs = Date.now();
  await bystanders.put(names);
  for (let bytes = 0; bytes < 1.25 * MAX_BYTES; bytes += names.length * CHURN_BYTES) {
    await bystanders.pad(names, CHURN_BYTES);
    await quiet.served(bystanders, names, "shared fate", limitMs);
  }
  say(`  ${Date.now() - startedAtMs} ms for more churn than the logs hold`);
  await bystanders.delete(names);
  await drill.othersServed();
}

/** Decisions wait for a cluster that the writers, and every other time the watchers too, cannot reach. */
export async function unreachableCluster(drill: Drill): Promise<void> {
  const { fleet, choice, view } = drill.options;
  const faraway = drill.of("faraway");
  await drill.othersServed("not converged", ["faraway"]);
  for (const { toRemote } of fleet.of("writer")) toRemote.refuse();
  await faraway.put(STANDING);
  await drill.expect("not converged", "decisions to wait", () =>
    view.live.present("reconciler").some(({ controllers }) => controllers.faraway?.running),
  );
  if (choice % 2 === 0) for (const { toRemote } of fleet.of("watcher")) toRemote.refuse();
  await drill.namedAsStuck("writer", "faraway");
  await churn(drill);
  for (const { toRemote } of fleet.replicas) toRemote.resume();
  await drill.served(faraway, STANDING);
}

/** A controller's CRD goes, and every other time the workers start anew without it. Then it comes back. */
export async function missingCrd(drill: Drill): Promise<void> {
  const { stack, fleet, choice } = drill.options;
  const crd = crdOf(Errand);
  await drill.othersServed("not converged", ["errand"]);
  await stack.kube.api.delete(crd);
  await drill.expect("not converged", "the CRD to go", async () => !(await stack.kube.api.get(crd)));
  if (choice % 2 === 0) await drill.recreate(fleet.of("reconciler"));
  await drill.namedAsStuck("reconciler", "errand");
  await churn(drill);
  await stack.kube.installCrds([crd]);
  await drill.othersServed("not converged", ["errand"]);
}

/** Stores a message under a key that no service has, as after a rotation that dropped the old key too soon. */
async function plantSealed({ connection, prefix }: Stream, subject: string): Promise<number> {
  const data = encodeFrame({}, subject, new Keyring(generateKey()));
  return (await connection.request<{ seq: number }>("Planting a sealed message", prefix + subject, data)).seq;
}

/** Running workers are sent the timer, and then a new one loads it. */
export async function undecryptableTimer(drill: Drill): Promise<void> {
  const { bus, fleet } = drill.options;
  let seq = 0;
  await drill.chores.put(["sealed"]);
  await drill.served(drill.chores, ["sealed"]);
  await drill.keepingLeases(async () => {
    seq = await plantSealed(bus.timers, subjects.timer("chore", "chore/sealed"));
    await drill.othersServed();
  });
  await drill.recreate(fleet.of("reconciler"));
  await drill.othersServed();
  await bus.timers.remove(seq);
  await drill.chores.put(["sealed"]);
  await drill.served(drill.chores, ["sealed"]);
  await drill.chores.delete(["sealed"]);
}

export async function undecryptableDecision(drill: Drill): Promise<void> {
  const { bus, view } = drill.options;
  const writers = view.live.present("writer");
  const revision = writers[0]?.controllers.chore?.revision ?? "";
  const seq = await plantSealed(bus.decisions, subjects.decisions("chore", revision, "write"));
  await drill.namedAsStuck("writer", "chore");
  await drill.othersServed();
  if (!writers.every(({ id }) => view.live.isPresent(id)))
    throw new Broken("shared fate", "a writer had to join again");
  await bus.decisions.remove(seq);
}

/** Under a selector, the watcher asks the API server about each deletion. Other events must not wait for that. */
export async function massDeletion(drill: Drill): Promise<void> {
  const { slowLink } = drill.options.fleet;
  const names = numbered("doomed", 400);
  await drill.chores.put(names);
  await drill.served(drill.chores, names);
  slowLink!.delayMs = 50;
  await drill.chores.delete(names);
  await drill.chores.put(STANDING);
  await drill.served(drill.chores, STANDING, "shared fate", BEHIND_DELETIONS_MS);
  slowLink!.delayMs = 0;
}

/** Large objects change as fast as the API server takes them, and a worker has to load them meanwhile. */
export async function largeObjects(drill: Drill): Promise<void> {
  const { stack, fleet } = drill.options;
  const names = numbered("large", 10);
  const dropped = async (): Promise<number> =>
    (await fetchJson<{ slow_consumers: number }>(`${stack.nats.monitorUrl}/varz`)).slow_consumers;
  const before = await dropped();
  const burst = async (): Promise<void> => {
    await drill.chores.put(names);
    for (let round = 0; round < 4; round++) await drill.chores.pad(names, 600_000);
  };
  await Promise.all([burst(), drill.recreate(fleet.of("reconciler").slice(0, 1))]);
  await drill.othersServed("shared fate", ["bystander"]);
  for (const name of names) await drill.quietly().served(drill.chores, [name]);
  if ((await dropped()) > before) throw new Broken("shared fate", "NATS dropped a connection as a slow consumer");
  await drill.chores.delete(names);
}
