import { copyFileSync } from "node:fs";
import { resolve } from "node:path";
import { expect, test } from "vitest";
import { LEASE_MS, memberSchema } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { useStack } from "../support/installation.js";
import { WIDGET_CRD, expectShares, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });
const fixture = (name) => resolve(import.meta.dirname, "../fixtures", name);
const UNRULY = fixture("unruly.ts");
const names = (count) => Array.from({ length: count }, (_, index) => `k${index}`);

/** The records of the members that have left. */
async function departed(bus) {
  const found = [];
  for await (const batch of bus.state.scan({ filter: subjects.member("*") }))
    for (const message of batch) found.push(await bus.state.decode(message, memberSchema));
  return found.filter(({ state }) => state === "left");
}

test("128 keys that compute after an await, and a slow map, cost no lease and stop no probe", async () => {
  const widgets = await widgetsOn(stack, { entry: { use: UNRULY, concurrency: 128 } });
  const { namespace } = widgets;
  // Each of the two holds the thread for longer than a lease.
  const [keys, accounts, eachMs] = [names(128), names(16), (1.4 * LEASE_MS) / 128];
  const annotations = { mapMs: String(8 * eachMs) };
  await Promise.all([
    ...keys.map((name) => widgets.put(name, { value: 1, computeMs: eachMs })),
    ...accounts.map((name) =>
      stack.kube.api.create({ apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace, annotations } }),
    ),
  ]);
  const reckon = widgets.launch("run");

  await expect.poll(() => widgets.seen("run").length).toBeGreaterThan(0);
  expect(await reckon.metric("controller_runtime_reconcile_total", { controller: "widget" })).toBeLessThan(128);
  await widgets.converged(keys, 1);
  expect(await departed(await widgets.bus())).toEqual([]);
  expect(await reckon.metric("reckon_bus_joins_total")).toBe(3);
});

test("a key that exits, spins or exhausts memory is blamed, and three workers serve all other keys", async () => {
  const widgets = await widgetsOn(stack, { env: { NODE_OPTIONS: "--max-old-space-size=128" } });
  const { namespace, recorded } = widgets;
  const bystanders = await widgetsOn(stack);
  const use = widgets.file("unruly.ts", "");
  for (const name of ["unruly.ts", "journal.ts"]) copyFileSync(fixture(name), `${widgets.dir}/${name}`);
  widgets.configure({
    controllers: [
      { use, settings: { namespace } },
      { ...bystanders.controller(), name: "other" },
    ],
  });
  const workers = await widgets.start("run", "reconciler", "reconciler");
  await expectShares(widgets, workers, [10, 11, 11]);
  const revisions = async () => (await recorded.partitionLeases("widget")).revisions;
  const [before, { generation }] = [await revisions(), await recorded.installation()];
  // A thread that starts again must not read these.
  widgets.file("unruly.ts", "not code");
  widgets.file("reckon.yaml", "not: a configuration");

  const habits = {
    exit: ["exit", "The run called process.exit(3). Throw an error instead."],
    spin: ["spin in a timer", "The run blocked the process for over 2s."],
    loop: ["await for ever", "The run blocked the process for over 2s."],
    memory: ["memory", "The run ran out of memory"],
  };
  for (const [name, [habit]] of Object.entries(habits)) await widgets.put(name, { habit });
  const bus = await widgets.bus();
  const blamed = async () =>
    Object.fromEntries((await departed(bus)).map(({ blame }) => [blame?.key, [blame?.controller, blame?.message]]));
  await expect
    .poll(blamed, { interval: 250 })
    .toEqual(
      Object.fromEntries(
        Object.entries(habits).map(([name, [, text]]) => [
          `${namespace}/${name}`,
          ["widget", expect.stringContaining(text)],
        ]),
      ),
    );
  await Promise.all([widgets.settle(widgets.spread, 1), bystanders.settle(bystanders.spread, 1)]);

  for (const name of Object.keys(habits)) {
    await expect.poll(() => widgets.timer(name)).toMatchObject({ attempt: 1, quarantined: expect.any(String) });
    // An earlier run may have been cut short when another key ended its thread.
    const { pid } = widgets.seen("run", name).at(-1);
    const worker = workers.find((one) => one.pid === pid);
    const ending = () => {
      const own = worker.logs.filter(({ service, key }) => service === "reconciler" && key === `${namespace}/${name}`);
      const lines = own.map(({ msg }) => msg);
      const last = lines.lastIndexOf(`Last words: ${habits[name][0]}`);
      return lines.slice(last, last + 2);
    };
    await expect.poll(ending).toEqual([expect.stringMatching(/^Last words/), expect.stringContaining(habits[name][1])]);
  }
  await Promise.all(workers.map((worker) => worker.ready()));
  const total = async (name, labels?) =>
    (await Promise.all(workers.map((one) => one.metric(name, labels)))).reduce((sum, count) => sum + count);
  // A key ends a second thread if another ends its successor in the middle of the takeover.
  expect(await total("reckon_thread_restarts_total")).toBeGreaterThanOrEqual(4);
  expect(await total("reckon_bus_joins_total", { service: "reconciler" })).toBeGreaterThan(3);
  expect([await revisions(), (await recorded.installation()).generation]).toEqual([before, generation]);
  expect(await Promise.all(workers.slice(1).map(async (worker) => (await worker.stop()).code))).toEqual([0, 0]);
});

test("a key that kills its whole process is found by a trial, and the other keys are served", async () => {
  const widgets = await widgetsOn(stack, { entry: { use: UNRULY } });
  await widgets.start("watcher", "writer");
  let [starts, over] = [0, false];
  const keepRunning = async () => {
    for (; !over; starts++) await widgets.launch("reconciler").exited;
  };
  void keepRunning();
  try {
    await widgets.put("killer", { habit: "kill" });
    await widgets.settle(widgets.spread, 1);
    await expect.poll(() => widgets.timer("killer")).toMatchObject({ quarantined: expect.any(String) });
    expect(starts).toBeLessThanOrEqual(3);
  } finally {
    over = true;
  }
});

test("keys that each end a lone worker's thread at once are quarantined one after another", async () => {
  const widgets = await widgetsOn(stack, { entry: { use: UNRULY } });
  const reckon = widgets.launch("run");
  await widgets.settle(["calm"], 1);
  const keys = names(3);
  await Promise.all(keys.map((name) => widgets.put(name, { habit: "exit" })));
  for (const name of keys) await expect.poll(() => widgets.timer(name)).toMatchObject({ attempt: 1 });
  await widgets.settle(["calm"], 2);
  expect(await reckon.metric("reckon_thread_restarts_total")).toBe(keys.length);
});
