// G11: a key's fault costs that key.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { requeue } from "../../../libs/inspect/history/requeue.js";
import { decisionBatchSchema } from "../../../libs/protocol/decision.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { Chore } from "../kinds.js";
import { numbered } from "./chores.js";
import { Broken, type Drill } from "./drill.js";

const POLL_FOR_MS = 8000;
/** Unfolded, even a busy machine makes thousands in that time. */
const MOST_POLL_RECORDS = 200;

/** Runs that compute after an `await` all finish, and starve no heartbeat. */
export async function computingKeys(drill: Drill): Promise<void> {
  const names = numbered("computing", 128);
  await drill.keepingLeases(async () => {
    await drill.chores.put(names, { does: "compute" });
    await Promise.all([drill.served(drill.chores, names), drill.othersServed()]);
  });
  await drill.chores.delete(names);
}

/** A new revision presents every object to a slow filter, which must not cost its workers their leases. */
export async function slowFilter(drill: Drill): Promise<void> {
  const { fleet } = drill.options;
  const names = numbered("filtered", 300);
  await drill.chores.put(names, { does: "slow-filter" });
  await drill.served(drill.chores, names);
  fleet.release++;
  await drill.roll("writer", "reconciler", "watcher");
  await drill.othersServed();
  for (const { name, process } of fleet.of("reconciler"))
    if ((await process?.metric("reckon_bus_joins_total")) !== 1)
      throw new Broken("shared fate", `${name} had to join again`);
  await drill.chores.delete(names);
}

/** Only a process that is killed is started again. After the other faults the worker must recover by itself. */
export const fatalKey = (does: "exit" | "spin" | "exhaust" | "kill") =>
  async function (drill: Drill): Promise<void> {
    const { fleet, bus, choice } = drill.options;
    const name = `${does}-${choice}`;
    fleet.restarts = does === "kill";
    await drill.chores.put([name], { does });
    const isNamed = async (): Promise<boolean> => ((await drill.statusesOf("failing", [name]))[0]?.attempt ?? 0) > 0;
    await Promise.all([drill.othersServed(), drill.expect("not named", `${name} to be listed as failing`, isNamed)]);
    await drill.othersServed();

    await drill.chores.put([name]);
    // Every other time, the edit alone must end the quarantine.
    if (choice % 2 === 0) {
      await sleep(2000);
      await requeue(bus, { ...Chore, cluster: "default", namespace: "chore", name }, "chore");
    }
    await drill.served(drill.chores, [name]);
    fleet.restarts = false;
    await drill.chores.delete([name]);
  };

/** A key that always asks to run again at once holds up no other, and does not fill the history. */
export async function pollingKey(drill: Drill): Promise<void> {
  const { bus, say } = drill.options;
  const over = new AbortController();
  let records = 0;
  const count = async (): Promise<void> => {
    const from = { afterSeq: (await bus.decisions.info()).lastSeq };
    const filter = subjects.decisions("chore", "*", "record");
    for await (const messages of bus.decisions.follow({ filter, from, signal: over.signal })) {
      for (const message of messages) {
        const { decisions = [] } = (await bus.decisions.decode(message, decisionBatchSchema)) ?? {};
        records += decisions.filter(({ key }) => key === "chore/polling").length;
      }
    }
  };
  const poll = async (): Promise<void> => {
    await drill.chores.put(["polling"], { does: "poll" });
    await drill.served(drill.chores, ["polling"]);
    await Promise.all([sleep(POLL_FOR_MS), drill.othersServed()]);
    await drill.chores.delete(["polling"]);
  };
  await Promise.all([count(), poll().finally(() => over.abort())]);
  say(`  it left ${records} records`);
  if (records > MOST_POLL_RECORDS) throw new Broken("shared fate", `one polling key left ${records} records`);
}

/** Pauses that are shorter than a lease, and about as long as a run may block, leave no key stuck. */
export async function shortPauses(drill: Drill): Promise<void> {
  const names = numbered("paused", 96);
  for (const { process } of drill.options.fleet.of("reconciler")) {
    const editing = drill.chores.put(names);
    await sleep(150);
    process?.signal("SIGSTOP");
    await sleep(2100);
    process?.signal("SIGCONT");
    await editing;
    await drill.served(drill.chores, names);
  }
  await drill.chores.delete(names);
}

/** A worker joins while effects run. It gets its share at once, and no effect is aborted or begun again. */
export async function longEffects(drill: Drill): Promise<void> {
  const { stack, fleet, choice } = drill.options;
  const names = numbered("effect", 24);
  const journal = join(stack.dir, `effects-${choice}`);
  const begun = (): string[] => readFileSync(journal, "utf8").split("\n").slice(0, -1);
  await drill.chores.put(names, { does: "effect", journal });
  await drill.expect("not converged", "every effect to begin", () => new Set(begun()).size === names.length);

  const extra = fleet.launchBeside(fleet.of("reconciler")[0]!);
  const owned = (): Promise<number> => extra.metric("reckon_owned_partitions", { controller: "chore" });
  await drill.expect("shared fate", "a fourth worker to have its share", async () => (await owned()) === 8);
  await Promise.all([sleep(2000), drill.othersServed()]);
  writeFileSync(`${journal}.open`, "");
  await drill.served(drill.chores, names);
  if (begun().length > names.length)
    throw new Broken("effect aborted", `${names.length} effects were begun ${begun().length} times`);
  await fleet.end(extra, "stop");
  await drill.chores.delete(names);
}
