import { describe, expect, test, vi } from "vitest";
import { planController } from "../../libs/core/controller/plan.js";
import type { DecisionBatch } from "../../libs/protocol/decision.js";
import { isResumable, type Retention } from "../../libs/protocol/retention.js";
import type { Checkpoint } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { defineController, kinds } from "../../libs/sdk/index.js";
import { Holds } from "../../services/watcher/compaction/holds.js";
import { play, type Stage } from "./scripted.js";
import { copyValue, eventsOf, itemsIn, membersOf, refuse, sidePlan, statesOf } from "./side-controllers.js";

const maxBytes = 1024 * 1024;
const PADDING = "x".repeat(6000);
const busy = sidePlan("busy", {
  reconcile: (item, ctx) =>
    void ctx.patch(item, { data: { copy: item.data?.value, more: PADDING + item.data?.value } }),
});
const stuck = sidePlan("stuck", { reconcile: copyValue });

const retentionOf = ({ checks }: Stage) => checks.bus.last<Retention>("state", subjects.retention);
const writesOf = ({ checks }: Stage, name: string) =>
  checks.bus.all<DecisionBatch>("decisions", `${name}.r1.write`).length;
const resumable = (stage: Stage, { name, sources }) =>
  stage.checks.bus
    .all<Checkpoint>("state", `checkpoint.${name}.`)
    .map(({ value }) =>
      isResumable(value, { controller: name, sources: sources.map(({ id }) => id) }, retentionOf(stage)),
    );

let value = 0;

/** Edits one object of `busy`, and expects that nobody notices anything meanwhile. */
async function keepBusy(stage: Stage, seconds: number, everyMs: number, look = () => undefined): Promise<void> {
  const ids = () =>
    (["watcher", "reconciler", "writer"] as const).flatMap((one) => membersOf(stage, one).map(({ id }) => id));
  const [items, before] = [itemsIn(stage, "busy"), ids()];
  for (let edits = (seconds * 1000) / everyMs; edits > 0; edits--) {
    items.put("hot", { value: String(++value) });
    await stage.sleep(everyMs);
    expect(items.get("hot").data.copy).toBe(String(value));
    expect(stage.world.replicas.flatMap(({ instance }) => instance.readiness.problems).join()).not.toMatch(/is full/);
    look();
  }
  expect(ids()).toEqual(before);
}

/** Leaves `stuck` with a decision that gets no answer. Returns what mends that. */
async function openDecision(stage: Stage): Promise<() => void> {
  const mend = refuse(stage, ({ verb, resource }) => verb === "patch" && resource.namespace === "stuck");
  itemsIn(stage, "stuck").put("a", { value: "1" });
  await stage.until(() => writesOf(stage, "stuck") > 0);
  return mend;
}

const caughtUp = (stage: Stage) => stage.until(() => itemsIn(stage, "stuck").get("a").data.copy === "1");

describe("a decision that gets no answer", () => {
  test("stays, chunks and all, while another controller fills every log many times over", () => {
    const large = sidePlan("stuck", {
      reconcile: (item, ctx) => void ctx.patch(item, { data: { copy: item.data?.value, more: PADDING } }),
    });
    return play({ maxBytes, maxPayloadBytes: 8192, plans: (usual) => [...usual, busy, large] }, async (stage) => {
      const mend = await openDecision(stage);
      await keepBusy(stage, 90, 500, () => expect(resumable(stage, busy)).not.toContain(false));
      const { floor, held } = retentionOf(stage);
      expect(held.decisions.stuck).toBeLessThan(floor.decisions);
      expect(writesOf(stage, "stuck")).toBeGreaterThan(0);
      expect(stage.first("watcher").process.nowMs() - floor.atMs).toBeGreaterThan(10_000);
      mend();
      await caughtUp(stage);
      await keepBusy(stage, 15, 500);
      expect(retentionOf(stage).held).toBeUndefined();
    });
  });

  test("lets no log fill even in its first seconds", () =>
    play({ maxBytes, historyWindowMs: 60_000, plans: (usual) => [...usual, busy, stuck] }, async (stage) => {
      const mend = await openDecision(stage);
      await keepBusy(stage, 15, 150);
      mend();
      await caughtUp(stage);
    }));

  test("keeps nobody else's records past the window, and its own only for a while", () =>
    play({ historyWindowMs: 8000, plans: (usual) => [...usual, busy, stuck] }, async (stage) => {
      const mend = await openDecision(stage);
      const [{ seq }] = stage.checks.bus.all("decisions", "stuck.r1.write");
      await keepBusy(stage, 2, 500);
      await stage.sleep(20_000);
      expect([writesOf(stage, "busy"), stage.checks.bus.all("results", "busy.")]).toEqual([0, []]);
      expect(stage.world.stream("decisions").get(seq)).toBeDefined();
      await stage.sleep(120_000);
      expect(stage.world.stream("decisions").get(seq)).toBeUndefined();
      mend();
      await caughtUp(stage);
    }));
});

describe("a controller whose CRD is missing, and which has old checkpoints", () => {
  const seen: string[] = [];
  const waiting = (namespace: string) =>
    planController(
      defineController({
        name: "waiting",
        for: { kind: kinds.ConfigMap, namespace },
        reads: [{ kind: kinds.ConfigMap, namespace: "missing" }],
        reconcile: (item) => void seen.push(item.data.value),
        gone: () => void seen.push("gone"),
      }),
      { revision: "r1", concurrency: 1 },
    );

  async function removeCrd(stage: Stage): Promise<() => void> {
    await stage.sleep(2000);
    const mend = refuse(stage, ({ resource }) => resource?.namespace === "missing", 404);
    stage.first("watcher").networks.api.cut(0);
    await stage.sleep(2000);
    stage.restart("reconciler");
    await stage.sleep(6000);
    seen.length = 0;
    return mend;
  }

  test("loses them before the source that it shares fills the log, and starts afresh", () => {
    const plan = waiting("busy");
    return play({ maxBytes, plans: (usual) => [...usual, busy, plan] }, async (stage) => {
      const mend = await removeCrd(stage);
      await keepBusy(stage, 100, 500, () => expect(resumable(stage, busy)).not.toContain(false));
      expect([seen, resumable(stage, plan)]).toEqual([[], Array(32).fill(false)]);
      mend();
      await stage.until(() => seen.includes(String(value)));
    });
  });

  test("keeps them while only other sources crowd the log, and then hears of a deletion", () => {
    const plan = waiting("quiet");
    return play({ maxBytes, plans: (usual) => [...usual, busy, plan] }, async (stage) => {
      const items = itemsIn(stage, "quiet");
      items.put("a", { value: "1" });
      const mend = await removeCrd(stage);
      items.delete("a");
      await keepBusy(stage, 150, 500);
      expect(resumable(stage, plan)).toEqual(Array(32).fill(true));
      mend();
      await stage.until(() => seen.includes("gone"));
    });
  });
});

test("what a stuck controller hoards is given up before the others' history is", () => {
  const hoarder = sidePlan("stuck", {
    reconcile: (item, ctx) =>
      void ctx.patch(item, { data: { copy: item.data?.value, more: PADDING + item.data?.value } }),
  });
  return play({ maxBytes, plans: (usual) => [...usual, hoarder] }, async (stage) => {
    const items = itemsIn(stage, "stuck");
    const mend = refuse(stage, ({ verb, resource }) => verb === "patch" && resource.name === "a");
    items.put("a", { value: "1" });
    for (let edits = 1; edits <= 130; edits++) {
      items.put("hot", { value: String(edits) });
      await stage.sleep(3000);
      const beginsAtMs = retentionOf(stage).floor?.atMs ?? 0;
      expect(stage.first("watcher").process.nowMs() - beginsAtMs).toBeGreaterThan(30_000);
      expect(stage.world.stream("decisions").bytes).toBeLessThan(0.8 * maxBytes);
    }
    mend();
    await caughtUp(stage);
  });
});

test("a DECISIONS that is too full for the records that checkpoints wait for empties again", () => {
  const chatty = sidePlan("busy", {
    async reconcile(item, ctx) {
      if (item.metadata.name === "quiet") copyValue(item, ctx);
      else await ctx.effect("fetch", () => PADDING);
    },
  });
  return play({ maxBytes: maxBytes / 4, plans: (usual) => [...usual, chatty] }, async (stage) => {
    const items = itemsIn(stage, "busy");
    const isFull = () => /DECISIONS is full/.test(stage.first("reconciler").readiness.problems.join());
    for (let edits = 1; edits <= 200 && !isFull(); edits++) {
      items.put("hot", { value: String(edits) });
      await stage.sleep(10);
    }
    expect(isFull()).toBe(true);
    items.put("quiet", { value: "1" });
    await stage.sleep(20_000);
    expect(items.get("quiet").data.copy).toBe("1");
  });
});

test("a checkpoint is read again only once it has changed", () =>
  play({}, async (stage) => {
    const bus = await stage.world.connect();
    const { generation } = retentionOf(stage);
    const holds = new Holds({ bus, generation, live: { present: () => membersOf(stage, "watcher") } }, 1, 1);
    await stage.sleep(6000);
    const decode = vi.spyOn(bus.state, "decode");
    const first = await holds.read();
    expect([await holds.read(), decode.mock.calls.length]).toEqual([first, 64]);
    stage.edit("a");
    await stage.sleep(2000);
    expect(await holds.read()).not.toEqual(first);
  }));

describe("one source's fault does not cost the watcher its membership:", () => {
  const settings = { historyWindowMs: 4000, plans: (usual) => [...usual, stuck] };
  const { source } = stuck.primary;

  test("a marker that is encrypted with an unknown key", () =>
    play(settings, async (stage) => {
      const sealed = Buffer.concat([Buffer.from([0x52, 0x4b, 1, 2]), Buffer.alloc(60)]);
      await stage.first("reconciler").stop();
      await stage.first("watcher").stop();
      const subject = `reckon.sim.events.${subjects.marker(source.id)}`;
      stage.checks.foreign(() => stage.world.bus.publish(subject, sealed));
      stage.restart("watcher");
      await stage.sleep(10_000);
      expect(statesOf(stage, source)).toMatchObject([{ state: "watching" }]);
      stage.restart("reconciler");
    }));

  test("an object that cannot be published", () =>
    play(settings, async (stage) => {
      const [{ id }] = membersOf(stage, "watcher");
      const { apiServer } = stage.world;
      const handle = apiServer.handle.bind(apiServer);
      // Half of a surrogate pair cannot be put in a header.
      const spoil = (text: string) => text.replace(/"uid":"/g, '"uid":"\\ud800');
      apiServer.handle = (call, responder) =>
        handle(
          call,
          call.resource?.namespace === "stuck"
            ? { ...responder, write: (text) => responder.write(spoil(text)) }
            : responder,
        );
      stage.first("watcher").networks.api.cut(0);
      await stage.sleep(3000);
      itemsIn(stage, "stuck").put("a", { value: "1" });
      await stage.until(() => statesOf(stage, source)[0]?.problem === "URI malformed");
      expect(eventsOf(stage, source)).toEqual([]);
      apiServer.handle = handle;
      await caughtUp(stage);
      expect(membersOf(stage, "watcher")).toMatchObject([{ id }]);
    }));
});
