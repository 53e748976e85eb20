// Children that are partitioned with their owners, and change them while services fail.
import { expect, test } from "vitest";
import { planController } from "../../libs/core/controller/plan.js";
import { History } from "../../libs/inspect/history/history.js";
import { replay } from "../../libs/inspect/replay/replay.js";
import { formatSummary } from "../../libs/protocol/event.js";
import { partitionOf } from "../../libs/protocol/key.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { controllerOf, defineController, kinds } from "../../libs/sdk/index.js";
import { randomFor } from "../chaos/random.js";
import { FAULT_KINDS, scenarioFor } from "./scenario.js";
import { play } from "./scripted.js";
import { eventsOf, itemsIn } from "./side-controllers.js";
import { beside, names } from "./stagehands.js";

const NAMESPACE = "brood";
const describeChildren = (children) => children.map(({ metadata, data }) => `${metadata.name}=${data.text}`).join();

/** Writes each owner's children into it, and its name into each of them. */
const plan = planController(
  defineController({
    name: NAMESPACE,
    for: { kind: kinds.ConfigMap, namespace: NAMESPACE, labels: "role=owner" },
    owns: [{ kind: kinds.ConfigMap, namespace: NAMESPACE, labels: "role=child", ownOnly: true }],
    reconcile(owner, ctx) {
      const children = ctx.list(kinds.ConfigMap);
      ctx.patch(owner, { data: { children: describeChildren(children) } });
      for (const child of children) ctx.patch(child, { data: { seenBy: ctx.key.name } });
    },
  }),
  { revision: "r1" },
);
const { source } = plan.inputs[1];
const partitionOfName = (name) => partitionOf(`${NAMESPACE}/${name}`);
/** The last shares the first's partition. */
const OWNERS = [...names(4), names(500).findLast((name) => partitionOfName(name) === partitionOfName("k0"))];

function broodOn(stage) {
  const { store } = stage.world.apiServer;
  const items = itemsIn(stage, NAMESPACE);
  const putOwner = (name) => items.put(name, {}, { role: "owner" });
  OWNERS.forEach(putOwner);
  const childrenOf = (owner) =>
    store
      .all()
      .filter((one) => one.metadata.labels?.role === "child" && controllerOf(one)?.name === owner)
      .sort((a, b) => a.metadata.name.localeCompare(b.metadata.name));
  const isSettled = (owner) =>
    items.get(owner).data.children === describeChildren(childrenOf(owner)) &&
    childrenOf(owner).every(({ data }) => data.seenBy === owner);
  return {
    ...items,
    putOwner,
    settled: () => stage.until(() => OWNERS.every(isSettled)),
    /** Makes the child if there is none. Without an owner, it becomes an orphan. */
    give(name, owner) {
      if (!items.get(name)) items.put(name, { text: "" }, { role: "child" });
      const child = items.get(name);
      const uid = owner && items.get(owner).metadata.uid;
      const ownerReferences = owner
        ? [{ apiVersion: "v1", kind: "ConfigMap", name: owner, uid, controller: true }]
        : [];
      store.edit(child, { ...child, metadata: { ...child.metadata, ownerReferences } });
    },
  };
}

/** The partitions in which the log shows the child. */
function placesOf(stage, name) {
  const last = new Map();
  for (const { object, partition, type } of eventsOf(stage, source))
    if (object.metadata.name === name) last.set(partition, type);
  return [...last].flatMap(([partition, type]) => (type === "delete" ? [] : partition));
}

test("a watcher that dies in the middle of a move is followed by one that ends it, in the same generation", () =>
  play(
    beside(() => plan),
    async (stage) => {
      const brood = broodOn(stage);
      for (const name of ["stays", "c"]) brood.give(name, "k0");
      await brood.settled();
      await stage.sleep(3000);
      const { era } = stage.checks.bus;
      brood.give("c", "k1");
      while (placesOf(stage, "c").length > 0) await stage.sleep(0.05);
      stage.restart("watcher");
      await stage.sleep(1000);
      expect(placesOf(stage, "c")).toEqual([]);
      await brood.settled();
      expect([placesOf(stage, "c"), stage.checks.bus.era]).toEqual([[partitionOfName("k1")], era]);
    },
  ));

test("a deposed watcher's late move is undone, and takes the child from no owner", () =>
  play(
    beside(() => plan),
    async (stage) => {
      const brood = broodOn(stage);
      brood.give("c", "k1");
      await brood.settled();
      await stage.sleep(3000);
      const { seq: _, ...stale } = eventsOf(stage, source).at(-1);
      const bus = await stage.world.connect();
      // A successor that had to list has never heard of this owner, so no compare-and-set stops the event.
      const partition = partitionOfName("k3");
      const ownerReferences = [{ ...controllerOf(stale.object), name: "k3" }];
      const object = { ...stale.object, metadata: { ...stale.object.metadata, ownerReferences } };
      brood.give("c", "k2");
      await brood.settled();
      await stage.sleep(3000);
      const runs = stage.runsOf("k2").length;
      const subject = subjects.event(source.id, `${NAMESPACE}/c`, partition);
      const late = { ...stale, type: "create", prev: 0, partition, object };
      await bus.events.publish(subject, late, { summary: formatSummary(late) });
      bus.close();
      expect(placesOf(stage, "c")).toHaveLength(2);
      await stage.until(() => placesOf(stage, "c").length === 1);
      await brood.settled();
      expect([placesOf(stage, "c"), stage.runsOf("k2").length]).toEqual([[partitionOfName("k2")], runs]);
    },
  ));

/** The others bring a new revision, or are aimed at the usual controllers. */
const FAULTS = FAULT_KINDS.filter((kind) => !/deploy|poison/.test(kind));
const SEEDS = Array.from({ length: Number(process.env.OWN_ONLY_SEEDS ?? 8) }, (_, index) => index + 1);

test.each(SEEDS)("owners end up with exactly their children, and every run replays: seed %i", (seed) => {
  const { settings, steps } = scenarioFor(seed, FAULTS, false);
  const random = randomFor(seed, "brood");
  return play({ ...settings, ...beside(() => plan) }, async (stage) => {
    const brood = broodOn(stage);
    const move = (name) => brood.give(name, random.pick([...OWNERS, undefined]));
    const edits = [
      ...[move, move, move],
      (name) => brood.put(name, { text: String(random.between(0, 1000)) }),
      (name) => brood.put(name, {}, { role: random.pick(["child", "none"]) }),
      (name) => brood.delete(name),
      () => [random.pick(OWNERS)].forEach((owner) => (brood.delete(owner), brood.putOwner(owner))),
    ];
    for (const step of steps) {
      await stage.sleep(step.atMs - stage.world.scheduler.nowMs);
      if (step.type === "fault") stage.faults.cause(step);
      for (const name of [`c${random.between(0, 4)}`, `c${random.between(0, 4)}`])
        (brood.get(name) ? random.pick(edits) : move)(name);
    }
    await stage.sleep(2000);
    await stage.faults.heal();
    await brood.settled();
    // A short history may hold no earlier run.
    brood.give("last", "k0");
    await brood.settled();
    await stage.sleep(1000);

    const bus = await stage.world.connect();
    const { runs, objects } = await replay(History.ofBus(bus), [plan]);
    bus.close();
    expect([runs > 0, objects]).toEqual([true, []]);
  });
});
