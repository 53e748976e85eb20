import { isPrimary, sameKind, watchedBy, type Plan } from "../core/controller/plan.js";
import { KeyMachine } from "../core/keys/key-machine.js";
import { Needs } from "../core/keys/needs.js";
import type { NextStep } from "../core/keys/next-step.js";
import { RunQueue, type Work } from "../core/keys/run-queue.js";
import { route } from "../core/keys/routing.js";
import type { Routing } from "../core/keys/triggers.js";
import type { RunHost } from "../core/run/run-host.js";
import { Run } from "../core/run/run.js";
import { inScope } from "../core/view/overlay.js";
import { SourceCache, type CachedEvent } from "../core/view/source-cache.js";
import { Store } from "../core/view/store.js";
import { shardIn } from "../core/view/topics.js";
import { ReceiptStore } from "../core/writes/receipts.js";
import type { Cause } from "../protocol/decision.js";
import { keyOf } from "../protocol/key.js";
import type { Result } from "../protocol/result.js";
import { isPlacedIn, storedKey } from "../protocol/shard.js";
import type { Source } from "../protocol/source.js";
import type { Timer } from "../protocol/timer.js";
import type { Target, Write } from "../protocol/write.js";
import type { Kind } from "../sdk/kind.js";
import { fieldOf, jsonEqual } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";
import type { WatchEvent } from "../sdk/predicate.js";
import type { Outside } from "./outside.js";
import {
  compact,
  recordingLog,
  showEvent,
  showWrite,
  type TestEvent,
  type TestLog,
  type TestRun,
  type TestWrite,
} from "./records.js";

export interface WorkerWorld {
  nowMs(): number;
  random(): number;
  log(line: TestLog): void;
  send(writes: readonly Write[], settle: boolean): Pick<Result, "status" | "message" | "writes">;
  fetch(target: Target): Pick<Result, "status" | "message" | "fetched">;
  readonly outside: Outside;
}

/** The kit keeps no history, so nothing reads why a key was queued. */
const CAUSE: Cause = { type: "manual" };

function showStep(step: NextStep): Pick<TestRun, "outcome" | "delayMs" | "error"> {
  switch (step.type) {
    case "rest":
    case "hand-over":
      return { outcome: "done" };
    case "again":
      return step.cause === "conflict" ? { outcome: "conflict" } : { outcome: "requeue", delayMs: 0 };
    case "sleep":
      return { outcome: "requeue", delayMs: step.delayMs };
    case "retry":
      return { outcome: "retry", delayMs: step.delayMs, error: step.error };
    case "give-up":
      return { outcome: "terminal", error: step.error };
  }
}

/** A reconciler with no bus: it updates its views on each change, and runs one key at a time when it is told to. */
export class MemoryWorker {
  readonly #timers = new Map<string, Timer>();
  readonly #queue = new RunQueue();
  readonly #keys: KeyMachine;
  /** The optional sources whose kinds the cluster lacks. */
  readonly #absent = new Set<string>();
  /** By source. */
  readonly #caches = new Map<string, { readonly source: Source; readonly cache: SourceCache }>();
  readonly #needs = new Needs();
  readonly #tombstones = new Map<string, RunHost["tombstone"]>();
  readonly #receipts = new ReceiptStore();
  #seq = 0;
  #stepping = false;

  constructor(
    private readonly plan: Plan,
    private readonly world: WorkerWorld,
  ) {
    const storeTimer = (key: string, timer: Timer | undefined): void =>
      void (timer ? this.#timers.set(key, timer) : this.#timers.delete(key));
    this.#keys = new KeyMachine(this.#queue, { storeTimer }, plan.timing);
    for (const input of watchedBy(plan)) {
      const { source } = input;
      this.#caches.set(source.id, { source, cache: new SourceCache({ inScope: (one) => inScope(input, one) }) });
    }
    for (const source of plan.rosters) this.#caches.set(source.id, { source, cache: new SourceCache() });
    this.#keys.enter("active");
  }

  /**
   * The keys' timers. A requeue that is already due is left out, since its key is simply waiting for the next `step`.
   */
  get timers(): Timer[] {
    const nowMs = this.world.nowMs();
    return [...this.#timers.values()].filter(
      ({ cause, dueAtMs = Infinity }) => cause.type !== "requeue" || dueAtMs > nowMs,
    );
  }

  /** Updates the views, and gives the change as each source that shows the object would report it. */
  fold(event: CachedEvent): [Source, WatchEvent][] {
    return [...this.#caches.values()].flatMap(({ source, cache }): [Source, WatchEvent][] => {
      if (!isPlacedIn(source, event.object)) return [];
      const key = storedKey(source, event.object, event.object.metadata);
      const change = cache.apply({ ...event, key }, (cache.store.position = ++this.#seq));
      if (!change) return [];
      if (change.type === "delete" && isPrimary(this.plan, source.id)) {
        const { object, type } = event;
        this.#tombstones.set(keyOf(object.metadata), type === "delete" ? { object } : { object, unselected: true });
      }
      return [[source, change]];
    });
  }

  /** Makes a roster's view hold these entries, and gives the changes. */
  foldRoster(roster: Source, entries: readonly KubeObject[]): [Source, WatchEvent][] {
    const store = this.#view(roster);
    const old = [...store.keys()].flatMap((name) => store.get(name)?.object ?? []);
    const isSame = (a: KubeObject, b: KubeObject): boolean =>
      jsonEqual(
        [a.metadata.name, a.metadata.labels, fieldOf(a, "status")],
        [b.metadata.name, b.metadata.labels, fieldOf(b, "status")],
      );
    const left = old.filter((one) => entries.every(({ metadata }) => metadata.name !== one.metadata.name));
    const events: CachedEvent[] = [
      ...left.map((object) => ({ type: "delete" as const, object })),
      ...entries.flatMap((object) =>
        old.some((one) => isSame(one, object)) ? [] : { type: "update" as const, object },
      ),
    ];
    return events.flatMap((event): [Source, WatchEvent][] => {
      const change = this.#caches.get(roster.id)?.cache.apply(event, (store.position = ++this.#seq));
      return change ? [[roster, change]] : [];
    });
  }

  /** The shards of families that its keys use. */
  get wanted(): (readonly [family: string, shard: string])[] {
    return [...this.#needs.shards].map(shardIn).filter((shard) => shard !== undefined);
  }

  isAbsent({ id }: Source): boolean {
    return this.#absent.has(id);
  }

  trigger(source: Source, event: WatchEvent): Routing {
    const { nowMs, random, log } = this.world;
    const partitions = [{ needs: this.#needs, keys: this.#keys }];
    const host = { view: this.#view, log: recordingLog(log), nowMs, random, partitions: () => partitions };
    const routing = route(this.plan, host, source.id, event);
    for (const request of routing.requests) this.#keys.request(request, CAUSE, nowMs());
    return routing;
  }

  enqueue(key: string): void {
    this.#keys.enqueue(key, CAUSE, this.world.nowMs());
  }

  setServed(kind: Kind, served: boolean): void {
    const { name, sources, optional, primaries } = this.plan;
    const ids = sources.filter((source) => sameKind(source, kind)).map(({ id }) => id);
    if (ids.length === 0 || ids.some((id) => !optional.includes(id)))
      throw new Error(`${name} does not run without ${kind.kind}. Give each of its inputs \`optional: true\`.`);
    if (ids.every((id) => this.#absent.has(id) !== served)) return;
    for (const id of ids) this.#absent[served ? "delete" : "add"](id);
    for (const { source } of primaries) for (const key of this.#view(source).keys()) this.enqueue(key);
  }

  /** Runs the next key that is queued or due. */
  async step(): Promise<TestRun | undefined> {
    if (this.#stepping) throw new Error("A run is still going. Await step, settle and advance.");
    if (this.world.outside.needsSetup) {
      this.#stepping = true;
      await this.world.outside.setUp().finally(() => (this.#stepping = false));
    }
    const nowMs = this.world.nowMs();
    for (const { key, dueAtMs = Infinity } of this.#timers.values()) if (dueAtMs <= nowMs) this.#keys.due(key, nowMs);
    const work = this.#queue.take();
    if (!work) return undefined;
    this.#stepping = true;
    try {
      return await this.#run(work);
    } catch (error) {
      // The test's own code threw, as a `failWrite` filter can. The key must still be able to run again.
      this.#keys.finish(work, { run: "", outcome: { type: "done" } }, nowMs);
      throw error;
    } finally {
      this.#stepping = false;
    }
  }

  readonly #view = ({ id }: Source): Store => this.#caches.get(id)?.cache.store ?? new Store();

  async #run(work: Work): Promise<TestRun> {
    const { key } = work;
    const { world } = this;
    const [writes, events, logs]: [TestWrite[], TestEvent[], TestLog[]] = [[], [], []];
    const fetches: Target[] = [];
    const send = (batch: readonly Write[], settle = false): Result => {
      const result = world.send(batch, settle);
      for (const [index, write] of batch.entries()) {
        if (write.verb !== "event") writes.push(showWrite(write, result.writes[index]));
        else if (result.writes[index]?.status === "applied") events.push(showEvent(write));
      }
      return { ...result, run: "", part: 0, key };
    };
    const [startedAtMs, attempt] = [world.nowMs(), this.#keys.attemptOf(key)];
    const { signal } = new AbortController();
    const run = new Run(this.plan, {
      key,
      attempt,
      startedAtMs,
      seed: Math.floor(world.random() * 2 ** 31),
      overlay: [],
      tombstone: this.#tombstones.get(key),
      view: this.#view,
      receipts: this.#receipts,
      log: recordingLog((line) => (logs.push(line), world.log(line))),
      signal: () => signal,
      nowMs: world.nowMs,
      isAbsent: (source) => !source.across && this.isAbsent(source),
      need: (topic) => this.#needs.add(key, topic),
      flush: async (batch, mode) => send(batch, mode === "settle"),
      fetch: async ({ target }) => (
        fetches.push(target),
        { ...world.fetch(target), run: "", part: 0, key, writes: [] }
      ),
      deps: world.outside.deps,
      withinLimit: (limit, call) => world.outside.withinLimit(limit, call),
    });
    const report = await run.start().report;

    const result = report.writes.length > 0 ? send(report.writes) : undefined;
    if (result) run.answered(result);
    const { phase, outcome, stopped } = report;
    const step = this.#keys.finish(work, { run: "", phase, outcome, result: result ?? stopped }, world.nowMs());
    this.#needs.finish(key, report, this.#keys.timerOf(key));
    const effects = report.effects.flatMap(({ name, input }) => (input === undefined ? [] : [{ name, input }]));
    const calls = {
      ...(fetches.length > 0 && {
        fetches: fetches.map(({ kind, name, namespace }) => compact({ kind, name, namespace })),
      }),
      ...(effects.length > 0 && { effects }),
      ...("putOff" in outcome && { putOff: outcome.putOff }),
    };
    return { key, startedAt: new Date(startedAtMs), phase, attempt, ...showStep(step), writes, events, ...calls, logs };
  }
}
