// A backlog's keys are not named in the checkpoints, and a successor runs them all the same.
import { expect, test } from "vitest";
import { planController } from "../../libs/core/controller/plan.js";
import type { Checkpoint } from "../../libs/protocol/state.js";
import { defineController, kinds } from "../../libs/sdk/index.js";
import { partitionOf } from "../../libs/protocol/key.js";
import { play } from "./scripted.js";
import { itemsIn } from "./side-controllers.js";
import { add, beside, leasesOf, names, remove } from "./stagehands.js";

/** All in two partitions, which so have a long backlog each. */
const KEYS = names(5000)
  .filter((name) => partitionOf(`many/${name}`) < 2)
  .slice(0, 200)
  .sort();
const CONCURRENCY = 2;

/** Its runs take `site.runMs`, and write nothing. The next worker that starts has `site.revision`. */
function slowController({ when = undefined, watches = [] } = {}) {
  const site = { revision: "r1", runMs: 100, ran: [], fails: () => false };
  const settings = beside((process) => {
    const { revision } = site;
    const run = async (_, ctx) => {
      await process.pause(site.runMs);
      site.ran.push(ctx.key.name);
      if (site.fails(ctx.key.name, revision)) throw new Error("A bug.");
    };
    const input = { kind: kinds.ConfigMap, namespace: "many", when };
    const controller = defineController({ name: "many", for: input, watches, reconcile: run, gone: run });
    return planController(controller, { revision, concurrency: CONCURRENCY });
  });
  return { site, settings };
}

const checkpointsOf = ({ checks }) => checks.bus.all<Checkpoint>("state", "checkpoint.many.").map(({ value }) => value);
const cursorsOf = (stage) => checkpointsOf(stage).flatMap(({ cursors = [] }) => cursors);
const namedIn = (stage) => checkpointsOf(stage).flatMap(({ unfinished }) => unfinished);
const distinct = (list) => [...new Set(list)].sort();

/** The first worker finds what `fill` makes, and has no checkpoint to go on from. */
async function startOn(stage, site, fill) {
  await remove(stage, stage.first("reconciler"));
  fill();
  await stage.sleep(1000);
  site.revision = "r2";
  add(stage, "writer");
  add(stage, "reconciler");
  await stage.until(() => site.ran.length >= 80);
}

/** The watcher learns of what `change` does by a list. */
async function relist(stage, change) {
  await remove(stage, stage.first("watcher"));
  change();
  stage.edit("other");
  stage.world.apiServer.compact();
  add(stage, "watcher");
}

async function replaceWorker(stage, how, meanwhile = () => undefined) {
  const worker = stage.first("reconciler");
  if (how === "kill") worker.process.kill();
  await remove(stage, worker);
  meanwhile();
  await stage.sleep(1000);
  add(stage, "reconciler");
}

async function drained(stage) {
  await stage.sleep(6000);
  await stage.until(() => cursorsOf(stage).length + namedIn(stage).length === 0);
}

/** Those under way, and after a kill those of the half second since the last checkpoint. */
const MOST_RERUNS = { stop: CONCURRENCY, kill: 7 * CONCURRENCY };

test.each(["kill", "stop"])("after a %s amid a start, the rest runs, and no key that a predicate dropped", (how) => {
  const { site, settings } = slowController({ when: ({ object }) => object.data.wanted === "yes" });
  const wanted = KEYS.filter((_, index) => index % 5 > 0);
  return play(settings, async (stage) => {
    const items = itemsIn(stage, "many");
    await startOn(stage, site, () => {
      for (const name of KEYS.toReversed()) items.put(name, { wanted: wanted.includes(name) ? "yes" : "no" });
    });
    expect(cursorsOf(stage)).toMatchObject([{ type: "start" }, { type: "start" }]);
    expect(namedIn(stage).length).toBeLessThanOrEqual(CONCURRENCY);
    await replaceWorker(stage, how);
    await drained(stage);
    expect(distinct(site.ran)).toEqual(wanted);
    expect(site.ran.length - wanted.length).toBeLessThanOrEqual(MOST_RERUNS[how]);
  });
});

test("a key behind a cursor runs although its object has since changed so that no trigger accepts it", () => {
  const when = ({ type, object }) => type === "create" && object.data.wanted === "yes";
  const { site, settings } = slowController({ when });
  return play(settings, async (stage) => {
    const items = itemsIn(stage, "many");
    await startOn(stage, site, () => KEYS.forEach((name) => items.put(name, { wanted: "yes" })));
    for (const name of KEYS) items.put(name, { note: "an edit that leaves the key behind the cursor" });
    items.put(KEYS.at(-1), { wanted: "no" });
    items.delete(KEYS.at(-2));
    await stage.sleep(1000);
    expect(namedIn(stage).length).toBeLessThanOrEqual(CONCURRENCY + 2);
    await replaceWorker(stage, "kill", () => {
      items.put(KEYS.at(-3), { wanted: "no" });
      items.delete(KEYS.at(-4));
    });
    await drained(stage);
    expect(distinct(site.ran)).toEqual(KEYS);
  });
});

test("keys that only a watched kind gives, and that have no object, are behind a cursor too", () => {
  const map = ({ data }) => ({ namespace: "many", name: data.user });
  const { site, settings } = slowController({ watches: [{ kind: kinds.ConfigMap, namespace: "used", map }] });
  return play(settings, async (stage) => {
    const used = itemsIn(stage, "used");
    await startOn(stage, site, () => KEYS.forEach((user) => used.put(`of-${user}`, { user })));
    expect(cursorsOf(stage).map(({ from }) => from.slice(0, 8))).toEqual(["used/of-", "used/of-"]);
    expect(namedIn(stage).length).toBeLessThanOrEqual(CONCURRENCY);
    await replaceWorker(stage, "kill");
    await drained(stage);
    expect(distinct(site.ran)).toEqual(KEYS);
    expect(site.ran.length - KEYS.length).toBeLessThanOrEqual(MOST_RERUNS.kill);
  });
});

/** A list finds a third of the objects changed, a third deleted, and a third with a change that is dropped. */
async function relistBacklog(stage, site, runMs) {
  const items = itemsIn(stage, "many");
  for (const name of KEYS) items.put(name, { value: "1" });
  await stage.until(() => site.ran.length === KEYS.length);
  await stage.sleep(1000);
  Object.assign(site, { ran: [], runMs });
  await relist(stage, () => {
    for (const [index, name] of KEYS.entries())
      if (index % 3 === 0) items.delete(name);
      else items.put(name, index % 3 === 1 ? { value: "2" } : { note: "dropped" });
  });
  await stage.until(() => site.ran.length >= 10);
  expect(cursorsOf(stage)).toMatchObject([{ type: "event" }, { type: "event" }]);
  expect(namedIn(stage).length).toBeLessThanOrEqual(CONCURRENCY);
  return KEYS.filter((_, index) => index % 3 < 2);
}

const valueChanged = ({ type, old, object }) => type !== "update" || old.data.value !== object.data.value;

test.each(["kill", "stop"])("after a %s amid a relist, its updates and deletions run, and nothing else", (how) => {
  const { site, settings } = slowController({ when: valueChanged });
  return play(settings, async (stage) => {
    const owed = await relistBacklog(stage, site, 100);
    await stage.until(() => site.ran.length >= 50);
    await replaceWorker(stage, how);
    await drained(stage);
    expect(distinct(site.ran)).toEqual(owed);
    expect(site.ran.length - owed.length).toBeLessThanOrEqual(MOST_RERUNS[how]);
  });
});

test("compaction keeps the events behind a cursor, and once it overtakes one, the keys are named", () => {
  const { site, settings } = slowController({ when: valueChanged });
  return play({ ...settings, historyWindowMs: 10_000 }, async (stage) => {
    const owed = await relistBacklog(stage, site, 4000);
    await stage.sleep(40_000);
    await replaceWorker(stage, "kill");
    await stage.sleep(10_000);
    expect(cursorsOf(stage)).toMatchObject([{ type: "event" }, { type: "event" }]);
    await stage.until(() => cursorsOf(stage).length === 0);
    expect(namedIn(stage).length).toBeGreaterThan(40);
    site.runMs = 10;
    await replaceWorker(stage, "kill");
    await drained(stage);
    expect(distinct(site.ran)).toEqual(owed);
  });
});

test("a halt over a key behind the old revision's cursor is in doubt", () => {
  const { site, settings } = slowController();
  return play(settings, async (stage) => {
    const everywhere = names(1000);
    await startOn(stage, site, () => everywhere.forEach((name) => itemsIn(stage, "many").put(name, {})));
    await stage.until(() => leasesOf(stage, "many").serving === "r2");
    Object.assign(site, { revision: "r3", fails: (name, revision) => revision === "r3" && name.startsWith("k9") });
    const worker = add(stage, "reconciler");
    await stage.until(() => leasesOf(stage, "many").rollout?.halted);
    expect(leasesOf(stage, "many").rollout.halted.doubted).toMatch(/^many\/k9/);
    await remove(stage, worker);
  });
});
