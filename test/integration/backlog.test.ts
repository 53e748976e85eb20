import { join } from "node:path";
import { expect, test } from "vitest";
import { PARTITIONS, partitionOf } from "../../libs/protocol/key.js";
import { checkpointSchema } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { useStack } from "../support/installation.js";
import { WIDGET_CRD, atRest, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

const NAMES = Array.from({ length: 1000 }, (_, index) => `w${String(index).padStart(4, "0")}`);
const [STUCK_IN, CONCURRENCY] = [10, 4];

test("a checkpoint amid a backlog is small, and after a kill the successor runs the rest and no more", async () => {
  const widgets = await widgetsOn(stack, { entry: { concurrency: CONCURRENCY } });
  const gate = join(widgets.dir, "gate");
  const partitionFor = (name) => partitionOf(`${widgets.namespace}/${name}`);
  // The keys run partition by partition, and within each by name.
  const waits = (name) => partitionFor(name) > STUCK_IN || (partitionFor(name) === STUCK_IN && name >= "w0500");
  const put = (name) => widgets.put(name, { value: 1, child: "none", ...(waits(name) && { gate }) });
  for (let at = 0; at < NAMES.length; at += 50) await Promise.all(NAMES.slice(at, at + 50).map(put));
  const [, , first] = await widgets.start("watcher", "writer", "reconciler");
  const { state } = await widgets.bus();
  const checkpoints = () =>
    Promise.all(
      Array.from({ length: PARTITIONS }, async (_, number) => {
        const { value } = await state.read(subjects.checkpoint("widget", number), checkpointSchema);
        return value;
      }),
    );
  const named = async () => (await checkpoints()).flatMap((one) => one?.unfinished.map(({ key }) => key) ?? []).sort();
  const stuck = NAMES.filter((name) => waits(name) && partitionFor(name) === STUCK_IN).slice(0, CONCURRENCY);
  await expect.poll(named).toEqual(stuck.map((name) => `${widgets.namespace}/${name}`));
  await expect
    .poll(async () => (await checkpoints()).filter(({ cursors }) => cursors))
    .toHaveLength(PARTITIONS - STUCK_IN);
  expect(Math.max(...(await checkpoints()).map((one) => JSON.stringify(one).length))).toBeLessThan(1000);

  await first.kill();
  widgets.file("gate", "");
  const [second] = await widgets.start("reconciler");
  const served = async () => {
    const all = await stack.kube.api.list("test.example.com/v1", "Widget", widgets.namespace);
    return all.filter(({ status }) => status?.value === 1).length;
  };
  await expect.poll(served, { interval: 500 }).toBe(NAMES.length);
  await atRest(widgets);
  const ranAgain = (name) => widgets.seen("run", name).some(({ pid }) => pid === second.pid);
  expect(NAMES.filter((name) => !waits(name) && ranAgain(name))).toEqual([]);
});
