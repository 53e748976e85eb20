import { setTimeout as sleep } from "node:timers/promises";
import { waitFor, type LocalProxy, type LocalStack } from "../../libs/tooling/stack/index.js";
import { fill, loseStore, plantGarbage } from "./bus-faults.js";
import type { Fleet, Replica } from "./fleet.js";
import type { Fault } from "./schedule.js";

const STORE_AGE_MS = 2500;

function replicaOf({ lane, choice }: Fault, fleet: Fleet): Replica | undefined {
  const replicas = fleet.replicas.filter(({ service }) => service === lane);
  return replicas[choice % replicas.length];
}

const streamOf = ({ choice }: Fault): "events" | "decisions" | "results" =>
  (["events", "decisions", "results"] as const)[choice % 3]!;

export function describeFault(fault: Fault, fleet: Fleet): string {
  const target = fault.kind === "nats-full" ? streamOf(fault) : replicaOf(fault, fleet)?.name;
  const length = ["garbage", "deploy"].includes(fault.kind) ? undefined : `for ${fault.lastsMs} ms`;
  return [fault.kind, target, length].filter(Boolean).join(" ");
}

async function disturb(
  proxies: readonly LocalProxy[],
  how: "pause" | "refuse",
  during: () => Promise<unknown>,
): Promise<void> {
  for (const proxy of proxies) proxy[how]();
  await during();
  for (const proxy of proxies) proxy.resume();
}

/** Replaces the replicas with a new release, a few at a time and in no helpful order, each new one beside the old. */
async function deploy(fleet: Fleet, choice: number): Promise<void> {
  fleet.release++;
  const order = [...fleet.replicas.slice(choice), ...fleet.replicas.slice(0, choice)];
  while (order.length > 0) {
    const replace = async (replica: Replica): Promise<void> => {
      const old = replica.process;
      await fleet.launch(replica).url();
      await fleet.end(old, "stop");
    };
    await Promise.all(order.splice(0, 2).map(replace));
  }
}

/** Causes a fault, and undoes it when its time is up. It may return a remark on how that went. */
export async function inflict(fault: Fault, stack: LocalStack, fleet: Fleet): Promise<string | void> {
  const { kube, nats } = stack;
  const lasting = (): Promise<void> => sleep(fault.lastsMs);
  const replica = replicaOf(fault, fleet)!;
  // Workers have no link to the API server, so there the fault hits every service that does.
  const toApi = (): LocalProxy[] => (fault.lane === "reconciler" ? fleet.replicas : [replica]).map((one) => one.toApi);
  switch (fault.kind) {
    case "kill":
    case "term":
      await fleet.end(replica.process, fault.kind === "kill" ? "kill" : "stop");
      await lasting();
      return void fleet.launch(replica);
    case "freeze":
      replica.process?.signal("SIGSTOP");
      await lasting();
      return replica.process?.signal("SIGCONT");
    case "api-silence":
      return disturb(toApi(), "pause", lasting);
    case "api-cut":
      return disturb(toApi(), "refuse", lasting);
    case "nats-silence":
      return disturb([replica.toNats], "pause", lasting);
    case "nats-cut":
      return disturb([replica.toNats], "refuse", lasting);
    case "api-restart":
      await kube.stopApiServer();
      await lasting();
      return kube.startApiServer();
    case "api-compact":
      // The watchers miss some edits, and then find that their version has expired.
      return disturb(
        fleet.of("watcher").map((one) => one.toApi),
        "refuse",
        () => lasting().then(kube.compact),
      );
    case "nats-kill":
      await nats.kill();
      await lasting();
      return nats.start();
    case "nats-full":
      return fill(stack, streamOf(fault), fault.lastsMs);
    case "garbage":
      return plantGarbage(stack);
    case "nats-empty":
    case "nats-older":
      await loseStore(stack, fault.lastsMs, fault.kind === "nats-older" ? STORE_AGE_MS : undefined);
      // Only a service that lived through it can tell that a store is older, so none is ended before all are back.
      return void (await waitFor("the services to rejoin", async () => (await fleet.problems()).length === 0).catch(
        () => undefined,
      ));
    case "deploy":
      return deploy(fleet, fault.choice);
  }
}
