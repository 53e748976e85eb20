import { describe, expect, test } from "vitest";
import { plantedHistory } from "../../support/planted-history.js";

const times = (count, action) => Array.from({ length: count }, (_, index) => action(index));
const annotated = (value) => ({ metadata: { annotations: { "gardener.cloud/operation": value } } });

/** The log after the rounds, each of which gets functions for an edit from outside and for a controller's answer. */
function played(count, round) {
  const log = plantedHistory();
  let last = log.change("cm/a", { data: { v: "first" } });
  const outside = (patch) => (last = log.change("cm/a", patch));
  const answer = (controller, patch, more = {}) => {
    const writes = patch === undefined ? {} : { "cm/a": patch, ...more };
    [last = last] = log.run(controller, "cm/a", [last], { writes });
  };
  times(count, (index) => round({ outside, answer, index, log }));
  return log;
}
const fightsIn = async (count, round) => (await played(count, round).why("cm/a")).fights;

describe("no fight", () => {
  test.each([2, 4])("an annotation that asks for a run, set %d times and removed each time", async (count) => {
    const round = ({ outside, answer }) => (outside(annotated("reconcile")), answer("shoot", annotated(null)));
    expect(await fightsIn(count, round)).toEqual([]);
  });

  test("the same any number of times, if the controller does the work too", async () => {
    const round = ({ outside, answer, index }) => {
      outside(annotated("reconcile"));
      answer("shoot", annotated(null), { "site/a": { status: { operations: index } } });
    };
    expect(await fightsIn(12, round)).toEqual([]);
  });

  test("a value that a person sets now and then, and a controller completes", async () => {
    const round = ({ outside, answer, index, log }) => {
      log.wait(600_000);
      outside({ data: { v: `web:${index}` } });
      answer("pinner", { data: { v: `web:${index}@sha256` } });
    };
    expect(await fightsIn(8, round)).toEqual([]);
  });

  test("two controllers that pass an object through phases, and come to rest", async () => {
    const round = ({ answer, index }) => answer(index % 2 ? "b" : "a", index < 10 ? { data: { v: index } } : undefined);
    expect(await fightsIn(11, round)).toEqual([]);
  });

  test("a child that comes and goes with its owner", async () => {
    const log = plantedHistory();
    times(6, () => {
      log.run("website", "site/a", [log.change("site/a", {})], { writes: { "cm/a": {} } });
      for (const name of ["site/a", "cm/a"]) log.change(name, null);
    });
    expect((await log.why("cm/a")).fights).toEqual([]);
  });
});

describe("a fight", () => {
  test("between controllers over values that keep changing", async () => {
    const log = played(10, ({ answer, index }) => answer(index % 2 ? "b" : "a", { data: { v: `at ${index}` } }));
    const { fights, text } = await log.why("cm/a", { field: "data.v" });
    expect(fights).toMatchObject([{ field: "data.v", reversals: 9 }]);
    expect(text).toMatch(/overwritten 9 times[^]*a last wrote "at 8"\n +b last wrote "at 9"/);
  });

  test("that an edit from outside has stopped", async () => {
    const log = played(13, ({ answer, outside, index }) => {
      if (index === 10) outside({ data: { v: "stop" } });
      else answer(index % 2 ? "b" : "a", index < 10 ? { data: { v: `at ${index}` } } : undefined);
    });
    expect((await log.why("cm/a")).fights).toMatchObject([{ sides: [{ name: "a" }, { name: "b" }], reversals: 9 }]);
  });

  test("with a program outside over values that keep changing", async () => {
    const round = ({ outside, answer, index }) => (
      outside({ data: { v: `x${index}` } }),
      answer("a", { data: { v: `a${index}` } })
    );
    expect(await fightsIn(5, round)).toMatchObject([{ field: "data.v" }]);
  });

  test("of create against delete, between controllers", async () => {
    const log = played(6, ({ answer, index }) => (index % 2 ? answer("maker", {}) : answer("sweeper", null)));
    const { fights, text } = await log.why("cm/a");
    expect(fights).toMatchObject([{ existence: true }]);
    expect(text).toMatch(/A fight over whether it exists[^]*sweeper deletes it\n +maker creates it/);
  });

  test.each([
    ["deletes what a controller creates", 2, ({ outside, answer }) => (outside(null), answer("maker", {}))],
    ["creates what a controller deletes", 5, ({ outside, answer }) => (answer("sweeper", null), outside({}))],
    [
      "adds what a controller strips",
      5,
      ({ outside, answer }) => (outside(annotated("x")), answer("a", annotated(null))),
    ],
  ])("with someone outside who %s", async (_, count, round) => {
    expect(await fightsIn(1, round)).toEqual([]);
    expect(await fightsIn(count, round)).toHaveLength(1);
  });

  test("between two keys of one controller", async () => {
    const log = plantedHistory();
    let last = log.change("cm/a", { data: { v: "none" } });
    for (const owner of "xyxyx")
      [last] = log.run("website", `site/${owner}`, [last], { writes: { "cm/a": { data: { v: owner } } } });
    const [{ sides }] = (await log.why("cm/a")).fights;
    expect(sides.map(({ name }) => name).sort()).toEqual(["website (shop/x)", "website (shop/y)"]);
  });
});

describe("loops", () => {
  const loopsIn = async (count, round) => (await played(count, round).why("cm/a")).loops;
  const steps =
    (count) =>
    ({ answer, index }) =>
      answer("roller", index < count ? { data: { v: index } } : undefined);

  test.each([6, 40])("a rollout that finished in %d steps is none", async (count) => {
    expect(await loopsIn(count + 1, steps(count))).toEqual([]);
  });

  test("nor is one at its sixth step", async () => expect(await loopsIn(6, steps(10))).toEqual([]));

  test("a controller that has not come to rest is one", async () => {
    expect(await loopsIn(30, steps(Infinity))).toMatchObject([{ controller: "roller", runs: 30 }]);
  });

  test("so is one that an edit from outside stopped", async () => {
    const round = (play) => (play.index === 30 && play.outside({ data: { stop: "yes" } }), steps(30)(play));
    expect(await loopsIn(31, round)).toMatchObject([{ runs: 30 }]);
  });

  test("and one that creates and deletes by turns", async () => {
    expect(await loopsIn(30, ({ answer, index }) => answer("a", index % 2 ? {} : null))).toMatchObject([{ runs: 30 }]);
  });
});
