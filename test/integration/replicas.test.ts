import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { describe, expect, test } from "vitest";
import { useStack } from "../support/installation.js";
import { expectProblem } from "../support/readiness.js";
import { WIDGET_CRD, WIDGET_MODULE, atRest, expectShares, sharedBetween, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

/** Edits every widget again and again. The returned function stops that, and waits until all have converged. */
function keepEditing(widgets) {
  let [value, editing] = [0, true];
  const done = (async () => {
    while (editing) await widgets.settle(widgets.spread, ++value);
  })();
  done.catch(() => undefined);
  return () => ((editing = false), done);
}

function expectNoValueWentBack(widgets) {
  for (const name of widgets.spread) {
    const values = widgets.seen("run", name).map(({ value }) => value);
    expect(values).toEqual(values.toSorted((a, b) => a - b));
  }
}

test("partitions spread evenly while workers join, leave and are killed, and work flows throughout", async () => {
  const widgets = await widgetsOn(stack);
  const [, , first] = await widgets.start("watcher", "writer", "reconciler");
  const finish = keepEditing(widgets);
  const [second, third] = await widgets.start("reconciler", "reconciler");
  await expectShares(widgets, [first, second, third], [11, 11, 10]);
  for (const { pid } of [first, second, third])
    await expect.poll(() => widgets.seen("run").some((run) => run.pid === pid)).toBe(true);

  expect(await first.stop()).toEqual({ code: 0, signal: null });
  await expectShares(widgets, [second, third], [16, 16]);
  await second.kill();
  await expectShares(widgets, [third], [32]);
  await finish();
  expectNoValueWentBack(widgets);
});

test.each(["stop", "kill"])("after a %s of the working watcher and writer, their stand-ins carry on", async (end) => {
  const widgets = await widgetsOn(stack);
  const [watcher, writer] = await widgets.start("watcher", "writer", "reconciler");
  const finish = keepEditing(widgets);
  const lists = await widgets.recorded.lastLists();
  const [other] = await widgets.start("watcher", "writer");
  await sharedBetween(widgets, [watcher, other]);
  await Promise.all([watcher[end](), writer[end]()]);
  const watched = async () =>
    (await widgets.recorded.members()).find(({ pid }) => pid === other.pid).sources.map(({ state }) => state);
  await expect.poll(watched).toEqual(["watching", "watching"]);
  await finish();
  expectNoValueWentBack(widgets);
  expect(await widgets.recorded.lastLists()).toEqual(lists);
});

test("a second watcher is handed one of two sources, with no list, and work flows throughout", async () => {
  const widgets = await widgetsOn(stack);
  const [first] = await widgets.start("watcher", "writer", "reconciler");
  const finish = keepEditing(widgets);
  const lists = await widgets.recorded.lastLists();
  const [second] = await widgets.start("watcher");
  await sharedBetween(widgets, [first, second]);
  await expect.poll(() => second.metric("reckon_events_total")).toBeGreaterThan(0);
  await finish();
  expectNoValueWentBack(widgets);
  expect(await widgets.recorded.lastLists()).toEqual(lists);
});

test("a successor gets an update as an update, with the real state before it", async () => {
  const widgets = await widgetsOn(stack);
  const [, , first] = await widgets.start("watcher", "writer", "reconciler");
  await widgets.settle(["labelled", "edited"], 1);
  await atRest(widgets);
  await first.kill();
  await stack.kube.api.patch(widgets.ref("labelled"), { metadata: { labels: { dropped: "by-the-predicate" } } });
  const { metadata } = await widgets.put("edited", { value: 2 });
  const versions = async () =>
    (await widgets.recorded.events("edited")).map(({ object }) => object.metadata.resourceVersion);
  await expect.poll(versions).toContain(metadata.resourceVersion);

  const [second] = await widgets.start("reconciler");
  await widgets.converged(["edited"], 2);
  await atRest(widgets);
  expect(widgets.seen("run", "labelled").filter(({ pid }) => pid === second.pid)).toEqual([]);
});

describe("a rolling deploy", () => {
  /** A configuration whose copy of the controller has this change. */
  function revised(widgets, from, to, more = {}) {
    const source = readFileSync(WIDGET_MODULE, "utf8")
      .replace(from, to)
      .replace("./journal.js", `${dirname(WIDGET_MODULE)}/journal.ts`);
    const entry = { ...widgets.controller(), use: widgets.file("new.ts", source), ...more };
    return widgets.configure({ controllers: [entry] }, "new.yaml");
  }

  test("with changed code reruns every object, and the old revision wins nothing back", async () => {
    const widgets = await widgetsOn(stack);
    const config = revised(widgets, 'default("")', 'default("-new")', { rollout: "together" });
    const [, oldWriter, oldWorker] = await widgets.start("watcher", "writer", "reconciler");
    await widgets.settle(widgets.spread, 1);

    // No writer knows the new revision yet, so the old one keeps serving.
    const newWorker = widgets.launch("reconciler", { config });
    await newWorker.ready();
    await widgets.settle(widgets.spread, 2);
    await expectShares(widgets, [oldWorker], [32]);
    await expectShares(widgets, [newWorker], [0]);

    widgets.launch("writer", { config });
    await widgets.converged(widgets.spread, "2-new");
    await oldWorker.stop();
    const [restarted] = await widgets.start("reconciler");
    await Promise.all(widgets.spread.map((name) => widgets.put(name, { value: 3 })));
    await widgets.converged(widgets.spread, "3-new");
    await expectShares(widgets, [newWorker], [32]);
    await expectShares(widgets, [restarted], [0]);

    // A rollback is the newer revision's workers going away.
    await newWorker.stop();
    await widgets.converged(widgets.spread, 3);
    await oldWriter.stop();
    expect(oldWriter.logs.filter(({ level }) => level >= 40)).toEqual([]);
  });

  test("of code that throws is halted on its share, and one with changed settings then takes over", async () => {
    const widgets = await widgetsOn(stack);
    const [old] = await widgets.start("run");
    await widgets.settle(widgets.spread, 1);
    const config = revised(widgets, "if (bad) return misbehave(bad, ctx);", 'misbehave("throw", ctx);');
    const bad = widgets.launch("reconciler", { config });
    await expectProblem(bad, /The rollout of widget is halted.*boom/);
    await expectShares(widgets, [old, bad], [32, 0]);
    await widgets.settle(widgets.spread, 2);
    const tried = widgets.seen("run").filter(({ pid }) => pid === bad.pid);
    expect(new Set(tried.map(({ name }) => name)).size).toBe(4);
    expect([await old.problems(), await old.metric("reckon_rollout_halted")]).toEqual([[], 1]);
    expect((await widgets.run("status")).stdout).toMatch(/halted.*boom/s);

    const fixed = widgets.configure({ controllers: [widgets.controller({ suffix: "-new" })] }, "fixed.yaml");
    const good = widgets.launch("reconciler", { config: fixed });
    await good.ready();
    expect(await good.metric("reckon_owned_partitions")).toBe(32);
    await widgets.converged(widgets.spread, "2-new");
  });

  test("with another list of controllers starts the added one and ends the removed one", async () => {
    const widgets = await widgetsOn(stack);
    const selecting = (name) => ({ ...widgets.controller({ labels: `for=${name}`, suffix: `-${name}` }), name });
    const put = (name, value) =>
      stack.kube.api.apply({
        ...widgets.ref(name),
        metadata: { ...widgets.ref(name).metadata, labels: { for: name } },
        spec: { value },
      });
    widgets.configure({ controllers: [selecting("kept"), selecting("removed")] });
    const config = widgets.configure({ controllers: [selecting("kept"), selecting("added")] }, "new.yaml");
    const [old] = await widgets.start("run");
    await widgets.launch("run", { config }).ready();
    const names = ["kept", "added", "removed"];
    for (const name of names) await put(name, 1);
    for (const name of names) await widgets.converged([name], `1-${name}`);

    await old.stop();
    for (const name of names.toReversed()) await put(name, 2);
    for (const name of ["kept", "added"]) await widgets.converged([name], `2-${name}`);
    await widgets.converged(["removed"], "1-removed");
  });
});

test("a rebalance lets running effects finish where they began, while their partitions move", async () => {
  const widgets = await widgetsOn(stack, { entry: { concurrency: 64 } });
  const [first] = await widgets.start("run");
  await Promise.all(widgets.spread.map((name) => widgets.put(name, { value: 1, gate: `${widgets.dir}/open` })));
  await expect.poll(() => widgets.seen("run")).toHaveLength(32);
  const [second] = await widgets.start("reconciler");
  await expectShares(widgets, [first, second], [16, 16]);
  const others = Array.from({ length: 16 }, (_, index) => `other${index}`);
  await widgets.settle(others, 1);
  expect(widgets.seen("run").some(({ pid }) => pid === second.pid)).toBe(true);

  widgets.file("open", "");
  await widgets.converged(widgets.spread, 1);
  await atRest(widgets);
  const childless = widgets.seen("run").filter(({ name, children }) => children === 0 && !others.includes(name));
  expect([widgets.seen("abort"), childless.length]).toEqual([[], 32]);
});

test("SIGTERM lets a run finish within the drain timeout, and hands a longer one over", async () => {
  const widgets = await widgetsOn(stack, { drainTimeout: "3s" });
  const [, , first] = await widgets.start("watcher", "writer", "reconciler");
  for (const name of ["short", "long"]) await widgets.put(name, { value: 1, gate: `${widgets.dir}/${name}` });
  await expect.poll(() => widgets.seen("run")).toHaveLength(2);
  first.signal("SIGTERM");
  await expectProblem(first, /^Draining$/);
  widgets.file("short", "");
  expect(await first.exited).toEqual({ code: 0, signal: null });
  await widgets.converged(["short"], 1);
  expect(widgets.seen("abort").map(({ name }) => name)).toEqual(["long"]);

  widgets.file("long", "");
  await widgets.start("reconciler");
  await widgets.converged(["long"], 1);
});
