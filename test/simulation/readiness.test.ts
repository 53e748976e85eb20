import { expect, test } from "vitest";
import { play } from "./scripted.js";
import { add, remove } from "./stagehands.js";

const SERVICES = ["watcher", "reconciler", "writer"] as const;

/** What a probe that never misses a change would have seen. */
const changesOf = (probed) =>
  probed.map((problems) => problems.length === 0).filter((ready, index, all) => ready !== all[index - 1]);

test.each(SERVICES)("a %s becomes ready once when it starts, and once after it has joined anew", (service) =>
  play({}, async (stage) => {
    const { probed, networks } = stage.first(service);
    expect(changesOf(probed)).toEqual([false, true]);
    networks.bus.cut(10_000);
    await stage.sleep(20_000);
    expect(changesOf(probed)).toEqual([false, true, false, true]);
  }),
);

test.each(["watcher", "writer"] as const)("a lone %s is not ready for a moment before its cluster answers", (service) =>
  play({}, async (stage) => {
    await remove(stage, stage.first(service));
    const { probed, networks } = add(stage, service);
    networks.api.cut(10_000);
    await stage.sleep(9000);
    expect(changesOf(probed)).toEqual([false]);
    await stage.sleep(30_000);
    expect(changesOf(probed)).toEqual([false, true]);
  }),
);

test.each([1, 2, 3, 4])("of watchers that race for the sources, each becomes ready once (seed %i)", (seed) =>
  play({ seed, replicas: { watcher: 3, reconciler: 1, writer: 1 } }, async (stage) => {
    add(stage, "watcher");
    await stage.sleep(1000);
    const watchers = stage.world.replicas.filter(({ service }) => service === "watcher");
    expect(watchers.map(({ instance }) => changesOf(instance.probed))).toEqual(Array(4).fill([false, true]));
  }),
);
