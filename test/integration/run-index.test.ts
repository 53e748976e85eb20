// What `why` and an object's page read of a large history, and that they answer as a scan of all of it does.
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Bus } from "../../libs/bus/bus.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { MemoryBus } from "../../libs/bus/memory/memory-bus.js";
import { natsEndpoint } from "../../libs/bus/nats.js";
import { provision } from "../../libs/bus/provision.js";
import { storeOnce } from "../../libs/bus/store-once.js";
import { History } from "../../libs/inspect/history/history.js";
import { recordedSources } from "../../libs/inspect/history/catalog.js";
import { findObject } from "../../libs/inspect/history/object-name.js";
import { timelineOf } from "../../libs/inspect/history/timeline.js";
import { explain } from "../../libs/inspect/history/why.js";
import { systemClock } from "../../libs/platform/clock.js";
import { systemPlatform } from "../../libs/platform/platform.js";
import { faultlessNetwork } from "../../libs/platform/wire.js";
import { objectEventSchema } from "../../libs/protocol/event.js";
import { RUN_INDEX, runIndexSchema } from "../../libs/protocol/run-index.js";
import { startNats, waitFor } from "../../libs/tooling/stack/index.js";
import { RunIndexer } from "../../services/watcher/compaction/run-indexer.js";
import { SourceLister } from "../../services/watcher/compaction/source-lister.js";
import { chunksBySubject } from "../../services/watcher/compaction/sweep.js";
import { countedHistory } from "../support/counted-history.js";
import { fixture } from "../support/history-fixture.js";
import { plantedHistory } from "../support/planted-history.js";

const keyring = new Keyring(readFileSync(fixture("test.key"), "utf8"));
const SERVERS = {
  async "nats-server"() {
    const nats = await startNats();
    return { endpoint: natsEndpoint({ url: nats.url }), stop: nats.stop };
  },
  async memory() {
    const bus = new MemoryBus({ clock: systemClock });
    return { endpoint: bus.endpoint(faultlessNetwork(systemClock)), stop: () => bus.kill() };
  },
};

/** The site `web` changes three times, far apart among the runs of so many others. Each time its ConfigMap follows. */
function siteAmong(others) {
  const log = plantedHistory();
  const edit = (name, html) => {
    const cause = log.change(`site/${name}`, { spec: { html } });
    const made = log.run("sites", `site/${name}`, [cause], { writes: { [`cm/${name}-page`]: { data: { html } } } });
    log.run("sites", `site/${name}`, made);
  };
  for (let n = 0; n < others; n++) {
    if (n % (others / 3) === 0) edit("web", `version ${n}`);
    edit(`other${n}`, "hello");
  }
  return log;
}

const batchOf = (more) => ({
  ...{ v: 1, controller: "extra", revision: "r1", cluster: "default", primary: "p", worker: "w2", generation: "g" },
  ...{ resultsAfter: 0, decisions: [], notes: [], ...more },
});
const part = (run, key, more = {}) => ({ run, part: 0, key, token: "t", writes: [], ...more });
const recordOf = (causes) => ({
  ...{ startedAtMs: Date.now(), durationMs: 1, phase: "reconcile", causes, attempt: 0, seed: 1, positions: {} },
  ...{ overlay: [], reads: [], clock: [], effects: [], outcome: { type: "done" } },
});
const patchOf = (name) => ({
  ...{ verb: "patch", type: "merge", body: {}, uid: "u" },
  target: { apiVersion: "v1", kind: "ConfigMap", plural: "configmaps", namespace: "shop", name },
});

describe.each(Object.keys(SERVERS))("%s", (kind) => {
  let [server, installations] = [undefined, 0];
  beforeAll(async () => void (server = await SERVERS[kind]()));
  afterAll(() => server.stop());

  /** Stores a planted history in its order, and indexes it in steps as it grows. */
  async function stored(planted) {
    const options = { installation: `index-${++installations}`, keyring, clientName: "test" };
    const bus = await Bus.connect(server.endpoint, systemPlatform, options);
    onTestFinished(() => bus.close());
    await provision(bus, { replicas: 1, maxBytes: 64 * 1024 * 1024 });
    const { log } = await planted.open();
    const messages = [];
    for (const stream of ["events", "decisions", "results"])
      for await (const batch of log[stream].scan()) messages.push(...batch.map((one) => ({ ...one, stream })));
    const indexer = new RunIndexer(bus, bus.signal);
    for (const [at, { stream, subject, data }] of messages.sort((a, b) => a.atMs - b.atMs).entries()) {
      await storeOnce(bus[stream], subject, data, {});
      if (at % 1000 === 999) await indexer.catchUp();
    }
    await indexer.catchUp();
    const record = (more, options?) => bus.decisions.publish("extra.r1.record", batchOf(more), options);
    const segments = async () => (await bus.state.read(RUN_INDEX, runIndexSchema)).value.segments;
    return { bus, indexer, record, segments };
  }

  /** Asks with the index and without, and expects the same answers. */
  async function ask(bus, object = "cm/web-page", range = {}) {
    const [indexed, scanned] = await Promise.all(
      [true, false].map(async (indexed) => {
        const { history, read } = countedHistory(bus, { indexed });
        const ref = await findObject(history, { object, namespace: "shop" });
        return { why: await explain(history, ref, range), timeline: await timelineOf(history, ref, range), read };
      }),
    );
    expect(indexed.why).toEqual(scanned.why);
    expect(indexed.timeline).toEqual(scanned.timeline);
    const runs = indexed.timeline.entries.flatMap(({ run }) => run ?? []);
    return { ...indexed, runs, scanned: scanned.read };
  }

  test("ten times the history costs no more reads, but for a few pages of the index", async () => {
    const small = await ask((await stored(siteAmong(300))).bus);
    const { bus, segments } = await stored(siteAmong(3000));
    const large = await ask(bus);
    expect(large.why.chain).toMatchObject({ origin: "outside", links: [{}, { run: { key: "shop/web" } }, {}] });
    expect(large.runs.flatMap(({ writes }) => writes.map(({ status }) => status))).toEqual(Array(3).fill("applied"));
    expect(large.runs).toHaveLength(6);
    expect(large.scanned.decisions).toBeGreaterThan(18_000);
    expect(large.read.decisions).toBeLessThan(30);
    expect(large.read).toEqual({ ...small.read, state: expect.any(Number), results: expect.any(Number) });
    expect(large.read.results).toBeLessThanOrEqual(3 * 3 * 64);
    expect(large.read.state).toBeLessThan(50);
    expect((await segments()).length).toBeGreaterThan(1);
    for (const object of ["site/web", "site/other0", "cm/other1700-page", "cm/other2999-page"])
      expect((await ask(bus, object)).runs.length).toBeGreaterThanOrEqual(2);
    const { atMs } = large.timeline.entries.filter(({ type }) => type === "change")[1];
    for (const range of [{ untilMs: atMs }, { sinceMs: atMs }])
      expect((await ask(bus, undefined, range)).runs.length).toBeLessThan(6);
  });

  test("it finds notes, other keys' runs, all parts, late results and many runs, before and after indexing", async () => {
    const { bus, indexer, record } = await stored(siteAmong(90));
    const [first, second, third] = (await ask(bus)).timeline.entries.flatMap(({ change }) => change?.seqs ?? []);
    const { source } = JSON.parse((await bus.events.get(first)).data);
    const note = { source, verdict: "dropped", detail: "for.when" };
    await record({ notes: [{ ...note, seq: first }] });
    await record({ notes: [{ ...note, seq: 9999, unnoted: { count: 9, firstSeq: second, lastSeq: second + 600 } }] });
    const cause = { type: "event", source, seq: third, change: "c" };
    await record({ decisions: [part("woken", "shop/x")] });
    await record({ decisions: [part("woken", "shop/x", { part: 1, record: recordOf([cause]) })] });
    await record({ decisions: [part("late", "shop/y", { writes: [patchOf("web-page")] })] });
    await record({ decisions: [part("late", "shop/y", { part: 1, writes: [patchOf("z")], record: recordOf([]) })] });
    for (const status of ["conflict", "applied"]) {
      const results = [{ run: "late", part: 0, key: "shop/y", status, writes: [{ status }] }];
      await bus.results.publish("extra.w2", { v: 1, controller: "extra", writer: "w", atMs: 0, results });
    }
    for (let n = 0; n < 150; n++)
      await record({ decisions: [part(`many${n}`, "shop/x", { record: recordOf([cause]) })] });

    const before = await ask(bus);
    await indexer.catchUp();
    const { timeline, runs } = await ask(bus);
    expect(timeline).toEqual(before.timeline);
    expect(runs).toHaveLength(6 + 2 + 150);
    expect(runs.find(({ id }) => id === "late").writes).toMatchObject([{ status: "conflict" }, { status: "pending" }]);
    expect(timeline.entries.flatMap(({ change }) => change ?? [])).toMatchObject([
      { notes: [{ detail: "for.when" }] },
      { unnoted: ["extra"] },
      { caused: { length: 152 } },
    ]);
  });

  test("a message that the watcher could not read is still reported as left out", async () => {
    const { bus, indexer, record } = await stored(siteAmong(30));
    await record({ v: 99, decisions: [part("later", "shop/web-page")] });
    await indexer.catchUp();
    expect((await ask(bus)).why.leftOut).toMatchObject([{ stream: "decisions", name: "extra", why: "unreadable" }]);
  });

  test("an encrypted run is found with the key, and is reported as left out without it", async () => {
    const { bus, indexer, record } = await stored(siteAmong(30));
    await record({ decisions: [part("sealed", "shop/y", { writes: [patchOf("web-page")] })] }, { encrypt: true });
    await indexer.catchUp();
    const { runs, why } = await ask(bus);
    expect(runs.map(({ id }) => id)).toContain("sealed");
    const keyless = new History({ ...History.ofBus(bus).log, keyring: new Keyring() });
    expect((await explain(keyless, why.object)).leftOut).toMatchObject([{ name: "extra", why: "encrypted" }]);
  });

  test("sources are found from the list and the markers since, with no search of all subjects", async () => {
    const { bus } = await stored(siteAmong(2100));
    const searched = [...(await recordedSources(History.ofBus(bus))).values()];
    const marker = JSON.parse((await bus.events.last(`${searched[0].id}.marker`)).data);
    await new SourceLister(bus, bus.signal).catchUp();
    const added = { ...searched[0], id: "added" };
    await bus.events.publish("added.marker", { ...marker, source: added });
    await bus.events.purge({ filter: `${searched[1].id}.marker` });
    const { history, searches } = countedHistory(bus);
    expect([...(await recordedSources(history)).values()]).toEqual([...searched.toSpliced(1, 1), added]);
    expect(searches).toMatchObject([{ from: { sinceMs: expect.any(Number) } }]);
  });

  test("an object in an unknown partition takes a search only if it has been in several", async () => {
    const { bus } = await stored(siteAmong(3));
    const event = JSON.parse((await bus.events.last(">")).data);
    const { history, searches } = countedHistory(bus);
    async function found() {
      const seqs = [];
      for await (const { seq } of history.read("events", objectEventSchema, { filter: "s.*.shop.a" })) seqs.push(seq);
      return seqs;
    }
    expect(await found()).toEqual([]);
    const seqs = [await bus.events.publish("s.31.shop.a", event), await bus.events.publish("s.31.shop.a", event)];
    expect([await found(), searches]).toEqual([seqs, []]);
    seqs.push(await bus.events.publish("s.0.shop.a", event));
    expect(await found()).toEqual(seqs);
  });

  test("the index of runs that compaction has removed goes too, even if they filled several of the server's files", async () => {
    const { bus, indexer, record, segments } = await stored(siteAmong(3));
    for (let count = 0; count < 45; count++) await storeOnce(bus.decisions, "filler", Buffer.alloc(900_000), {});
    const { lastSeq } = await bus.decisions.info();
    // It ends when the bus is closed.
    indexer.run().catch(() => {});
    await waitFor("the index to reach the end", async () => (await segments()).at(-1).throughSeq === lastSeq);
    const kept = await record({});
    await bus.decisions.purge({ throughSeq: lastSeq });
    await waitFor("the index to be empty", async () => (await segments()).length === 0, { timeoutMs: 15_000 });
    expect((await bus.decisions.first()).seq).toBe(kept);
  });

  test("pages that an earlier watcher has removed cost only time, and are made again", async () => {
    const { bus, segments } = await stored(siteAmong(90));
    for (const seq of (await segments()).flatMap(({ pages }) => pages)) await bus.state.remove(seq);
    const { runs, read } = await ask(bus);
    expect([runs.length, read.decisions > 180]).toEqual([6, true]);
    const successor = new RunIndexer(bus, bus.signal);
    await successor.load();
    await successor.catchUp();
    expect((await ask(bus)).read.decisions).toBeLessThan(30);
  });

  test("an index of messages that have been lost is not trusted for those in their places", async () => {
    const [lost, { bus }] = [await stored(siteAmong(30)), await stored(siteAmong(90))];
    const [segment] = await lost.segments();
    const page = JSON.parse((await lost.bus.state.get(segment.pages[0])).data);
    const pages = [await bus.state.publish("~chunk.copy", page, { summary: `1 ${RUN_INDEX}` })];
    await bus.state.publish(RUN_INDEX, { v: 1, segments: [{ ...segment, pages }] });
    expect((await ask(bus)).runs).toHaveLength(6);

    const successor = new RunIndexer(bus, bus.signal);
    await successor.load();
    expect((await chunksBySubject(bus.state)).get(RUN_INDEX)).toHaveLength(1);
    await successor.catchUp();
    expect((await ask(bus)).read.decisions).toBeLessThan(30);
  });
});
