// Plain sources spread over the watchers that can watch them.
import { expect, test } from "vitest";
import { distinctSources } from "../../libs/protocol/source.js";
import type { Lease, Member } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { play } from "./scripted.js";
import { copyValue, itemsIn, markerOf, membersOf, sidePlan } from "./side-controllers.js";
import { add, names, remove } from "./stagehands.js";

/** With the three usual sources, there are nine. */
const SIDES = names(6).map((name) => sidePlan(name, { reconcile: copyValue }));
const plans = (usual) => [...usual, ...SIDES];

const leasesIn = ({ checks, world }) =>
  distinctSources(world.plans(1).flatMap(({ sources }) => sources)).map(({ id }): Lease =>
    checks.bus.last("state", subjects.lease(id)),
  );
const epochsIn = (stage) => leasesIn(stage).reduce((sum, { epoch }) => sum + epoch, 0);
/** In the order in which the watchers started. */
const sharesIn = (stage) =>
  membersOf(stage, "watcher")
    .sort((a, b) => a.pid - b.pid)
    .map(({ id }) => leasesIn(stage).filter(({ holder }) => holder === id).length);

test("a joining watcher gets its share with no list and no gap, and nothing moves after that", () =>
  play({ plans }, async (stage) => {
    const lists = () => SIDES.map(({ primary }) => markerOf(stage, primary.source).listedAfter);
    const listed = lists();
    expect(sharesIn(stage)).toEqual([9]);
    const joined = [add(stage, "watcher"), add(stage, "watcher")];
    for (let value = 0; value < 30; value++) {
      for (const { name } of SIDES) itemsIn(stage, name).put("a", { value: String(value) });
      await stage.sleep(250);
      expect(SIDES.map(({ name }) => Number(itemsIn(stage, name).get("a").data.copy))).toEqual(SIDES.map(() => value));
    }
    expect(sharesIn(stage)).toEqual([3, 3, 3]);
    const epochs = epochsIn(stage);
    await stage.sleep(30_000);
    expect([epochsIn(stage), lists()]).toEqual([epochs, listed]);
    for (const { probed } of joined) expect(probed.slice(probed.findIndex((one) => !one.length)).flat()).toEqual([]);
  }));

test("the sources of a watcher that dies are spread over the rest", () =>
  play({ plans, replicas: { watcher: 3, reconciler: 1, writer: 1 } }, async (stage) => {
    await stage.sleep(5000);
    expect(sharesIn(stage)).toEqual([3, 3, 3]);
    stage.first("watcher").process.kill();
    await remove(stage, stage.first("watcher"));
    await stage.sleep(10_000);
    expect(sharesIn(stage).sort()).toEqual([4, 5]);
  }));

test("a watcher that cannot reach the cluster gets no source until it can, and the others share them", () =>
  play({ plans }, async (stage) => {
    add(stage, "watcher").networks.api.cut(20_000);
    add(stage, "watcher");
    for (let second = 1; second < 20; second++) {
      await stage.sleep(1000);
      expect(sharesIn(stage)).toEqual([5, 0, 4]);
    }
    await stage.sleep(30_000);
    expect(sharesIn(stage)).toEqual([3, 3, 3]);
  }));

test("a watcher asks only for the sources of its own configuration", () => {
  let narrow = false;
  return play({ plans: (usual) => (narrow ? SIDES.slice(0, 2) : plans(usual)) }, async (stage) => {
    narrow = true;
    add(stage, "watcher");
    narrow = false;
    await stage.sleep(10_000);
    expect(sharesIn(stage)).toEqual([7, 2]);
  });
});

test("a watcher that dies as it is handed a source loses it again", () =>
  play({ plans }, async (stage) => {
    const joiner = add(stage, "watcher");
    const asks = ({ value }: { value: Member }) => value.sources.some((one) => one.asks);
    await stage.until(() => stage.checks.bus.all("state", subjects.member("")).some(asks));
    joiner.process.kill();
    await remove(stage, joiner);
    await stage.sleep(1000);
    expect(sharesIn(stage)).toEqual([8, 1]);
    await stage.sleep(4000);
    expect(sharesIn(stage)).toEqual([9]);
  }));
