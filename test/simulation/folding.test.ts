// What keys that poll, and sources that are busy, cost the history, and what the history still tells of them.
import { expect, test } from "vitest";
import { explanationLines } from "../../cli/history/text/explanation.js";
import { render } from "../../cli/history/text/lines.js";
import { reportLines } from "../../cli/history/text/replay-report.js";
import { timelineLines } from "../../cli/history/text/timeline.js";
import { planController } from "../../libs/core/controller/plan.js";
import { History } from "../../libs/inspect/history/history.js";
import { timelineOf } from "../../libs/inspect/history/timeline.js";
import { explain } from "../../libs/inspect/history/why.js";
import { replay } from "../../libs/inspect/replay/replay.js";
import { historyReach, historyUsers } from "../../libs/inspect/status/reach.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { defineController, kinds, requeueAfter } from "../../libs/sdk/index.js";
import { play } from "./scripted.js";
import { EPOCH_MS } from "./world/process.js";

const refOf = (name) => ({
  cluster: "default",
  apiVersion: "v1",
  kind: "ConfigMap",
  plural: "configmaps",
  namespace: "polls",
  name,
});

/** Plays the script with one more controller, which polls each ConfigMap until `doneAtMs` and then marks it. */
function withPoller(settings, script) {
  let runs = 0;
  const plans = (usual, _, clock) => {
    const poller = defineController({
      name: "poller",
      for: { kind: kinds.ConfigMap, namespace: "polls", when: ({ object }) => !object.data.ignored },
      reconcile(object, ctx) {
        if (clock) runs++;
        const { every, doneAtMs = Infinity } = object.data;
        if (ctx.now().getTime() < Number(doneAtMs)) return requeueAfter(every);
        ctx.patch(object, { data: { done: "yes" } });
      },
    });
    return [...usual, planController(poller, { revision: "r1", concurrency: 32 })];
  };
  return play({ maxBytes: 2 ** 30, plans, ...settings }, async (stage) => {
    const { world } = stage;
    const { store } = world.apiServer;
    const put = (name, data) => {
      const object = { apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace: "polls" }, data };
      const stored = store.get(object);
      return stored ? store.edit(stored, { ...stored, data }) : store.put(object);
    };
    const bus = await world.connect();
    const nowMs = () => EPOCH_MS + Math.ceil(world.scheduler.nowMs);
    const why = async (name) => {
      const explanation = await explain(History.ofBus(bus), refOf(name));
      return { ...explanation, text: render(explanationLines(explanation, nowMs(), {}), false) };
    };
    const replayed = () => replay(History.ofBus(bus), world.plans(1).slice(-1));
    await script({ ...stage, bus, put, nowMs, why, replayed, runs: () => runs });
    for (const object of store.all()) if (object.metadata.namespace === "polls") store.delete(object);
  });
}

test("50 keys that poll every 5 s cost a few records each, and a replay counts the rest", () =>
  withPoller({}, async ({ put, sleep, first, restart, replayed, runs }) => {
    for (let index = 0; index < 50; index++) put(`p${index}`, { every: "5s" });
    await sleep(180_000);
    await first("reconciler").stop();
    const report = await replayed();
    expect(report).toMatchObject({ ok: true, runs: 50 * 5, folded: runs() - 50 * 5 });
    expect(render(reportLines(report, {}), false)).toMatch(/Not replayed: 1,\d\d\d folded runs/);
    restart("reconciler");
  }));

test("why follows a write back through folded runs to the change that began them", () =>
  withPoller({}, async ({ bus, put, sleep, nowMs, why, runs }) => {
    const history = async () =>
      render(timelineLines(await timelineOf(History.ofBus(bus), refOf("a")), new Map(), nowMs(), {}), false);
    put("a", { every: "1s", doneAtMs: String(nowMs() + 100_000) });
    await sleep(50_000);
    // A few milliseconds on the bus decide which runs are recorded, but by now no two in a row are.
    const earlier = await history();
    await sleep(1000);
    expect([earlier, await history()]).toContainEqual(
      expect.stringMatching(/after \d+ runs like it over [\d.]+s, folded[^]*set this timer is not shown/),
    );
    await sleep(54_000);
    const { chain, text } = await why("a");
    expect(chain).toMatchObject({
      origin: "outside",
      // The first run, the run that wrote, and the run after its write are no repeats.
      links: [
        { type: "change" },
        { repeats: runs() - 3 },
        { cause: { type: "event" } },
        { change: { type: "create" } },
      ],
    });
    expect(chain.links[1].uncounted).toBeUndefined();
    expect(text).toMatch(/9\d wrote nothing and got folded/);
  }));

test("why says so where a killed worker took its count of folded runs with it", () =>
  withPoller({}, async ({ put, sleep, nowMs, why, restart }) => {
    put("a", { every: "1s", doneAtMs: String(nowMs() + 60_000) });
    await sleep(40_000);
    restart("reconciler");
    await sleep(25_000);
    const { chain, text } = await why("a");
    expect(chain).toMatchObject({ origin: "outside", links: [{}, { uncounted: true }, {}, {}] });
    expect(text).toContain("no record and no count");
  }));

test("why ends its chain at a run that ended its worker", () =>
  withPoller({}, async ({ bus, put, sleep, nowMs, why, first, restart }) => {
    put("a", { every: "1s", doneAtMs: String(nowMs() + 20_000) });
    await sleep(5500);
    await first("reconciler").stop();
    const crash = { cause: { type: "retry", run: "" }, error: "It exited.", quarantined: "r1" };
    const timer = { v: 1, key: "polls/a", attempt: 1, dueAtMs: nowMs() + 5000, ...crash };
    await bus.timers.publish(subjects.timer("poller", "polls/a"), timer);
    restart("reconciler");
    await sleep(20_000);
    const { chain, text } = await why("a");
    expect(chain).toMatchObject({ origin: "quarantine", links: [{}, {}, { cause: crash.cause, repeats: 0 }] });
    expect(text).toContain("The run before that ended its worker");
  }));

test("history that a full stream cuts short is told from a young one, and its largest user is named", () =>
  withPoller({ maxBytes: 200_000 }, async ({ bus, put, edit, sleep, nowMs }) => {
    const startedAtMs = nowMs();
    expect(await historyReach(bus, nowMs())).toMatchObject({ cutShort: false });
    for (let round = 0; round < 30; round++) {
      for (let index = 0; index < 20; index++) put(`p${index}`, { every: "1h", round: String(round) });
      if (round % 3 === 0) edit("w");
      await sleep(1000);
    }
    const reach = await historyReach(bus, nowMs());
    expect([reach.cutShort, reach.windowMs, reach.sinceMs > startedAtMs]).toEqual([true, 86_400_000, true]);
    expect((await historyUsers(bus))[0]).toEqual({
      controller: "poller",
      share: expect.toSatisfy((share) => share > 0.6),
    });
  }));

test("no run goes uncounted when partitions move to another worker", () =>
  withPoller({}, async ({ world, put, sleep, nowMs, replayed, runs }) => {
    for (let index = 0; index < 20; index++) put(`p${index}`, { every: "1s", doneAtMs: String(nowMs() + 50_000) });
    await sleep(30_000);
    world.replicas.push({ service: "reconciler", instance: world.launch("reconciler") });
    await sleep(60_000);
    const report = await replayed();
    expect([report.ok, report.runs + report.folded]).toEqual([true, runs()]);
  }));

test("a record that was held back until compaction had passed what it read shows no false difference", () =>
  withPoller({ historyWindowMs: 4000 }, async ({ put, sleep, first, restart, replayed }) => {
    put("a", { every: "20s" });
    await sleep(41_000);
    put("a", { every: "20s", doneAtMs: "0", ignored: "yes" });
    await sleep(17_000);
    await first("reconciler").stop();
    expect(await replayed()).toMatchObject({ runs: 0, skipped: { expired: 1 } });
    restart("reconciler");
  }));

test("of a change in a flood of dropped ones, why says that it was not noted", () =>
  withPoller({}, async ({ checks, put, sleep, why }) => {
    const names = Array.from({ length: 600 }, (_, index) => ({ 0: "early", 550: "late" })[index] ?? `noisy${index}`);
    for (const [index, name] of names.entries()) {
      put(name, { ignored: String(index) });
      if (name === "late") put("wanted", { every: "1h" });
      await sleep(1);
    }
    await sleep(15_000);
    expect(checks.bus.all("decisions", "poller").flatMap(({ value }) => value.notes)).toHaveLength(501);
    expect((await why("early")).text).toContain("no run of poller: dropped by for.when");
    const late = await why("late");
    expect([late.dropped, late.text]).toEqual([[], expect.stringContaining("not noted whether poller dropped")]);
    expect((await why("wanted")).text).not.toContain("not noted");
  }));
