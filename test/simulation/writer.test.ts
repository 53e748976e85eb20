// The writer stands in for other revisions, and keeps each controller's faults apart.
import { describe, expect, test } from "vitest";
import { encodeFrame } from "../../libs/bus/frame.js";
import { generateKey, Keyring } from "../../libs/bus/keyring.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { play } from "./scripted.js";

const widget = ({ world }, name) =>
  world.apiServer.store.all().find(({ kind, metadata }) => kind === "Widget" && metadata.name === name);
const isServed = (stage, name) => widget(stage, name).status?.value === widget(stage, name).spec.value;
const heartbeatsOf = ({ checks }, { process }) =>
  checks.bus
    .all("state", subjects.member(""))
    .map(({ value }) => value)
    .filter(({ pid }) => pid === process.pid);
const idsOf = (stage, instance) => [...new Set(heartbeatsOf(stage, instance).map(({ id }) => id))];
const resultsOf = ({ checks }) => checks.bus.all("results", "").flatMap(({ value }) => value.results);

/** Edits a Widget, and gives the time until its status has followed. */
async function timeToServe(stage, name) {
  const startedAtMs = stage.world.scheduler.nowMs;
  stage.edit(name);
  await stage.until(() => isServed(stage, name));
  return stage.world.scheduler.nowMs - startedAtMs;
}

async function roll({ world, sleep }, service) {
  for (const replica of world.replicas.filter((one) => one.service === service)) {
    const old = replica.instance;
    replica.instance = world.launch(service);
    await sleep(1000);
    await old.stop();
  }
}

/** Lets `intercept` see each request to JetStream. If it gives an answer, the server does not get the request. */
function interceptRequests({ world }, intercept) {
  const { jetStream } = world.bus;
  const handle = jetStream.handle.bind(jetStream);
  jetStream.handle = (subject, ...rest) => (intercept(subject) ?? (() => handle(subject, ...rest)))();
  return () => void (jetStream.handle = handle);
}

const changedIn2 = (change) => (usual, release) =>
  usual.map((plan) => (release === 2 && plan.name === "widget" ? { ...plan, ...change(plan) } : plan));

describe("a writer of another revision", () => {
  test.each([
    ["writer", "reconciler"],
    ["reconciler", "writer"],
  ])("keeps writes going when the %s rolls before the %s", (...order) =>
    play({}, async (stage) => {
      stage.world.release++;
      for (const service of order) {
        await roll(stage, service);
        await stage.sleep(2000);
        expect(await timeToServe(stage, "a")).toBeLessThan(1000);
      }
    }),
  );

  test("leaves the decisions to a writer of their own revision, once there is one again", () =>
    play({ plans: changedIn2(() => ({ grants: [] })) }, async (stage) => {
      const { world, sleep } = stage;
      world.release = 2;
      const other = world.launch("writer");
      await stage.first("writer").stop();
      await sleep(1000);
      world.release = 1;
      stage.restart("writer");
      await sleep(1000);
      for (const name of "abcdef") await timeToServe(stage, name);
      expect(resultsOf(stage).filter(({ status }) => status === "failed")).toEqual([]);
      await other.stop();
    }));

  test.each([
    [
      "a write that it does not declare",
      { grants: [] },
      /revision r1 on the reconciler and r2 on the writer.*same conf/,
    ],
    [
      "a decision for another cluster",
      { cluster: "east" },
      /cluster "east" on the reconciler and "default" on the writer/,
    ],
  ])("refuses %s, and says why", (_, change, message) => {
    // The simulator's writer has only the default cluster, so it is the worker that gets the other.
    const odd = "cluster" in change ? "reconciler" : "writer";
    return play({ plans: changedIn2(() => change) }, async (stage) => {
      stage.world.release = 2;
      await roll(stage, odd);
      stage.edit("a");
      await stage.sleep(2000);
      expect(resultsOf(stage).at(-1)).toMatchObject({ status: "failed", message: expect.stringMatching(message) });
      expect(widget(stage, "a").metadata.finalizers).toBeUndefined();
      stage.world.release = 3;
      stage.restart("writer", "reconciler");
    });
  });

  test("answers the open decisions of a revision that has no worker left", () =>
    play({}, async (stage) => {
      await stage.first("writer").stop();
      stage.edit("a");
      await stage.sleep(1000);
      const [{ value: open }] = stage.checks.bus.all("decisions", "widget.r1.write").slice(-1);
      stage.world.release++;
      stage.restart("reconciler");
      await stage.sleep(5000);
      stage.restart("writer");
      await stage.sleep(2000);
      expect(resultsOf(stage)).toContainEqual(
        expect.objectContaining({ run: open.decisions[0].run, status: "fenced" }),
      );
      expect(isServed(stage, "a")).toBe(true);
    }));
});

describe("without joining again, a writer outlasts", () => {
  test("a decision that it cannot decrypt, which it names until its worker has left", () =>
    play({}, async (stage) => {
      const writer = stage.first("writer");
      const subject = subjects.decisions("alarm", "r1", "write");
      const sealed = encodeFrame({}, subject, new Keyring(generateKey()));
      stage.checks.foreign(() => stage.world.bus.publish(`reckon.sim.decisions.${subject}`, sealed));
      await stage.sleep(20_000);
      expect(heartbeatsOf(stage, writer).at(-1).stuck).toEqual({ alarm: expect.stringContaining("RECKON_KEY") });
      expect(writer.readiness.problems).toEqual([expect.stringContaining("decisions of alarm")]);
      expect(await timeToServe(stage, "a")).toBeLessThan(1000);
      stage.restart("reconciler");
      await stage.sleep(15_000);
      expect(writer.readiness.problems).toEqual([]);
      expect(idsOf(stage, writer)).toHaveLength(1);
    }));

  test("the deletion of a consumer", () =>
    play({}, async (stage) => {
      stage.world.bus.jetStream.removeConsumers(({ durable_name: name }) => name?.startsWith("writers_widget"));
      await stage.sleep(15_000);
      expect(await timeToServe(stage, "a")).toBeLessThan(1000);
      expect(idsOf(stage, stage.first("writer"))).toHaveLength(1);
    }));

  test("a consumer that stays silent, which it names", () =>
    play({}, async (stage) => {
      const writer = stage.first("writer");
      const restore = interceptRequests(stage, (subject) =>
        /NEXT.*writers_alarm/.test(subject) ? () => null : undefined,
      );
      await stage.sleep(30_000);
      expect(heartbeatsOf(stage, writer).at(-1).stuck).toEqual({ alarm: expect.stringContaining("does not answer") });
      expect(await timeToServe(stage, "a")).toBeLessThan(1000);
      restore();
      await stage.sleep(15_000);
      expect(heartbeatsOf(stage, writer).at(-1).stuck).toBeUndefined();
      expect(idsOf(stage, writer)).toHaveLength(1);
    }));

  test.each([false, true])("a stall that is too short for an eviction (with a write under way: %s)", (busy) =>
    play({}, async (stage) => {
      const writer = stage.first("writer");
      await timeToServe(stage, "a");
      await stage.sleep(1100 - (stage.world.scheduler.nowMs % 500));
      if (busy) writer.process.setTrap("api", 0, () => writer.process.freeze(2600));
      else writer.process.freeze(2700);
      await timeToServe(stage, "a");
      await stage.sleep(2000);
      expect(idsOf(stage, writer)).toHaveLength(1);
    }),
  );
});

describe("pulls", () => {
  const countPulls = async (stage, forMs) => {
    let pulls = 0;
    const restore = interceptRequests(stage, (subject) => void (pulls += Number(/NEXT.*writers_/.test(subject))));
    await stage.sleep(forMs);
    restore();
    return pulls;
  };

  test("an idle controller costs about one in ten seconds, and a decision still finds one waiting", () =>
    play({}, async (stage) => {
      await timeToServe(stage, "a");
      await stage.sleep(5000);
      expect(await countPulls(stage, 60_000)).toBeLessThanOrEqual(2 * 7);
      for (let waitMs = 9000; waitMs < 12_000; waitMs += 370) {
        await stage.sleep(waitMs);
        expect(await timeToServe(stage, "a")).toBeLessThan(200);
      }
    }));

  test("a standing pull that the server has lost holds a decision up for a second or two", () =>
    play({}, async (stage) => {
      await timeToServe(stage, "a");
      await stage.sleep(3000);
      let lost = false;
      const restore = interceptRequests(stage, (subject) =>
        /NEXT.*writers_widget/.test(subject) ? () => ((lost = true), null) : undefined,
      );
      await stage.until(() => lost);
      restore();
      expect(await timeToServe(stage, "a")).toBeLessThan(2000);
    }));

  test("a frozen writer holds up one decision of an idle controller, for one deadline", () =>
    play({ replicas: { watcher: 1, reconciler: 1, writer: 2 } }, async (stage) => {
      for (const name of "abcd") await timeToServe(stage, name);
      await stage.sleep(3000);
      stage.first("writer").process.freeze(20_000);
      const timesMs = [];
      for (const name of "abcd") timesMs.push(await timeToServe(stage, name));
      expect(timesMs.filter((ms) => ms > 500)).toEqual([expect.toSatisfy((ms) => ms < 3500)]);
    }));

  test("there are none for a cluster that cannot be reached, however many decisions wait", () =>
    play({ concurrency: 64 }, async (stage) => {
      const writer = stage.first("writer");
      writer.networks.api.cut(30_000);
      for (let index = 0; index < 64; index++) {
        stage.edit(`w${index}`);
        await stage.sleep(50);
      }
      await stage.sleep(7000);
      expect(await countPulls(stage, 10_000)).toBe(0);
      expect(heartbeatsOf(stage, writer).at(-1).stuck.widget).toContain("the API server of cluster default");
    }));
});
