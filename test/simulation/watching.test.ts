import { describe, expect, test } from "vitest";
import { subjects } from "../../libs/protocol/subjects.js";
import { LiveState } from "../../libs/runtime/membership/live-state.js";
import { isUpToDate } from "../../libs/runtime/membership/up-to-date.js";
import { play, type Stage } from "./scripted.js";
import { entriesOf, eventsOf, itemsIn, markerOf, membersOf, sidePlan, statesOf } from "./side-controllers.js";

const side = sidePlan("side", { labels: "tier" });
const { source } = side.primary;
const plans = (usual) => [...usual, side];
const [IN, OUT] = [{ tier: "a" }, { tier: null }];
const namesUpTo = (count: number) => Array.from({ length: count }, (_, index) => `item${index}`);

/** Asks as a worker would whose cache is at this position. */
async function askerOn({ world }: Stage) {
  const { state } = await world.connect();
  const live = new LiveState(state);
  const follow = async () => {
    for await (const batch of state.follow({ filter: subjects.live })) for (const one of batch) await live.fold(one);
  };
  void follow();
  return (position = Infinity) => isUpToDate(live, source, position);
}

describe("a source is up to date", () => {
  test("only once a resumed watch has replayed the past, however late that arrives", () =>
    play({ plans }, async (stage) => {
      const [items, upToDate] = [itemsIn(stage, "side"), await askerOn(stage)];
      for (const name of ["edited", "deleted"]) items.put(name, { value: "1" }, IN);
      await stage.sleep(2000);
      expect(upToDate()).toBe(true);
      const { listedAfter } = markerOf(stage, source);
      await stage.first("watcher").stop();
      for (const value of "234") items.put("edited", { value });
      items.delete("deleted");
      stage.edit("other");

      const { apiServer } = stage.world;
      const handle = apiServer.handle.bind(apiServer);
      apiServer.handle = (call, responder) => {
        const late = (send) => (text?) => void stage.sleep(2500).then(() => send(text));
        const slow = { ...responder, write: late(responder.write), end: late(responder.end) };
        handle(call, call.verb === "watch" && call.resource.namespace === "side" ? slow : responder);
      };
      stage.restart("watcher");
      await stage.until(() => statesOf(stage, source)[0]?.state === "watching");
      expect(upToDate()).toBe(false);
      await stage.until(upToDate);
      apiServer.handle = handle;

      const events = eventsOf(stage, source);
      expect(
        events
          .map(({ type, object }) => `${type} ${object.data.value}`)
          .slice(2)
          .sort(),
      ).toEqual(["delete 1", "update 2", "update 3", "update 4"]);
      expect([upToDate(events.at(-1).seq - 1), upToDate(entriesOf(stage, source).at(-1).seq)]).toEqual([false, true]);
      expect(markerOf(stage, source).listedAfter).toBe(listedAfter);
    }));

  test("about a second after a restart of the watcher, without a list", () =>
    play({ plans }, async (stage) => {
      const upToDate = await askerOn(stage);
      const { listedAfter } = markerOf(stage, source);
      await stage.first("watcher").stop();
      stage.edit("other");
      await stage.sleep(100);
      expect(upToDate()).toBe(false);
      stage.restart("watcher");
      await stage.sleep(1400);
      expect([upToDate(), markerOf(stage, source).listedAfter]).toEqual([true, listedAfter]);
    }));

  test("no longer once its watch has broken, or its watcher has died and is not yet evicted", () =>
    play({ plans }, async (stage) => {
      const upToDate = await askerOn(stage);
      await stage.until(upToDate);
      stage.first("watcher").networks.api.cut(5000);
      await stage.sleep(100);
      expect(upToDate()).toBe(false);
      await stage.until(upToDate);
      stage.first("watcher").process.kill();
      await stage.sleep(1200);
      expect([upToDate(), statesOf(stage, source)[0].state]).toEqual([false, "watching"]);
      stage.restart("watcher");
    }));
});

describe("with 50 ms to the API server, 400 deletions of a source with a selector hold up no other event", () => {
  const names = namesUpTo(400);

  /** Every tenth leaves the selector and still exists. The first comes back at once. */
  async function deleteMany(stage: Stage, whileAway: boolean) {
    const { apiServer, scheduler } = stage.world;
    const items = itemsIn(stage, "side");
    for (const name of [...names, "other"]) items.put(name, { value: "1" }, IN);
    await stage.sleep(3000);
    const handle = apiServer.handle.bind(apiServer);
    const lookups = { now: 0, most: 0, firstAtMs: Infinity };
    apiServer.handle = (call, responder) => {
      if (!call.query?.fieldSelector || call.query.labelSelector || call.resource.namespace !== "side")
        return handle(call, responder);
      lookups.most = Math.max(lookups.most, ++lookups.now);
      lookups.firstAtMs = Math.min(lookups.firstAtMs, scheduler.nowMs);
      void stage.sleep(50).then(() => (lookups.now--, handle(call, responder)));
    };

    if (whileAway) await stage.first("watcher").stop();
    for (const [index, name] of names.entries())
      if (index % 10 === 0) items.put(name, {}, OUT);
      else items.delete(name);
    const deletedBy = apiServer.store.version;
    if (whileAway) {
      apiServer.compact();
      stage.restart("watcher");
    }
    await stage.until(() => lookups.most > 0);
    items.put("item0", { value: "3" }, IN);
    items.put("item399", { value: "3" }, IN);
    items.put("other", { value: "2" });
    await stage.until(() => eventsOf(stage, source).some(({ object }) => object.data.value === "2"));
    expect(scheduler.nowMs - lookups.firstAtMs).toBeLessThan(200);
    await stage.sleep(3000);

    const events = eventsOf(stage, source);
    const deletes = events.filter(({ type }) => type === "delete");
    const typesOf = (name) => events.filter(({ object }) => object.metadata.name === name).map(({ type }) => type);
    expect(deletes).toHaveLength(400);
    expect(deletes.flatMap(({ unselected, object }) => (unselected ? object.metadata.name : [])).sort()).toEqual(
      names.filter((_, index) => index % 10 === 0).sort(),
    );
    for (const name of ["item0", "item399"]) expect(typesOf(name)).toEqual(["create", "delete", "create"]);
    const passed = entriesOf(stage, source).find(
      (entry) => entry.type === "marker" && Number(entry.resourceVersion) >= Number(deletedBy),
    );
    expect(passed.seq).toBeGreaterThan(deletes.at(-1).seq);
    expect(lookups.most).toBeLessThanOrEqual(32);
  }

  test("in a watch", () => play({ plans }, (stage) => deleteMany(stage, false)));
  test("in a list", () => play({ plans }, (stage) => deleteMany(stage, true)));

  test("and a lookup that fails loses no deletion", () =>
    play({ plans }, async (stage) => {
      const items = itemsIn(stage, "side");
      for (const name of ["deleted", "other"]) items.put(name, { value: "1" }, IN);
      await stage.sleep(2000);
      const { apiServer } = stage.world;
      const handle = apiServer.handle.bind(apiServer);
      apiServer.handle = (call, responder) => {
        if (call.query?.fieldSelector !== "metadata.name=deleted") return handle(call, responder);
        apiServer.handle = handle;
        void stage.sleep(3000).then(responder.reset);
      };
      items.delete("deleted");
      await stage.sleep(100);
      items.put("other", { value: "2" });
      await stage.sleep(6000);
      expect(eventsOf(stage, source).map(({ type }) => type)).toEqual(["create", "create", "update", "delete"]);
    }));
});

test("a watcher loads 100 sources side by side, and then stores nothing for them", () => {
  const many = namesUpTo(100).map((name) => sidePlan(name));
  const forWatchers = (usual, _, process) => (process?.name.startsWith("watcher") ? [...usual, ...many] : usual);
  return play({ plans: forWatchers, latencyMs: 10 }, async (stage) => {
    await stage.first("watcher").stop();
    stage.edit("other");
    stage.restart("watcher");
    await stage.sleep(4000);
    const [{ sources }] = membersOf(stage, "watcher");
    expect(sources.filter(({ upToDateAt }) => upToDateAt === undefined)).toEqual([]);
    const { lastSeq } = stage.world.stream("events");
    await stage.sleep(30_000);
    expect(stage.world.stream("events").lastSeq).toBe(lastSeq);
  });
});
