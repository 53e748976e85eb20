import { createHash } from "node:crypto";
import { isPrimary, primaryFor, watchedBy, type Plan } from "../../core/controller/plan.js";
import { DelayQueue } from "../../core/keys/delay-queue.js";
import { KeyMachine } from "../../core/keys/key-machine.js";
import { Needs } from "../../core/keys/needs.js";
import { route, type RoutingHost } from "../../core/keys/routing.js";
import { RunQueue, type Work } from "../../core/keys/run-queue.js";
import { seededRandom } from "../../core/run/random.js";
import { inScope } from "../../core/view/overlay.js";
import { SourceCache } from "../../core/view/source-cache.js";
import { Store } from "../../core/view/store.js";
import type { WriteRules } from "../../core/writes/write-rules.js";
import type { Cause, RunOutcome } from "../../protocol/decision.js";
import type { LogEntry, ObjectEvent } from "../../protocol/event.js";
import { changeId, keyOf, parseKey } from "../../protocol/key.js";
import { isRoster } from "../../protocol/roster.js";
import type { Source } from "../../protocol/source.js";
import type { Timer } from "../../protocol/timer.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import type { KubeObject } from "../../sdk/object.js";
import type { WatchEvent } from "../../sdk/predicate.js";
import type { FieldChange } from "../history/diff.js";
import { concealedIn, maskWrite } from "../history/mask.js";
import { refIn, type ObjectRef } from "../history/object-name.js";
import { diffWrite } from "./compare.js";
import { rosterTranslator } from "./cover.js";
import { imagineRun } from "./imagined-run.js";
import { quietLog } from "./quiet-log.js";
import { hasShapeDigest, WRITE_RULES_1 } from "./write-rules-1.js";

/** What a controller would have done. Its values are masked. */
export interface SimulatedRun {
  readonly controller: string;
  readonly key: string;
  readonly object: ObjectRef;
  /** By the virtual clock. */
  readonly atMs: number;
  readonly cause: Cause["type"];
  readonly writes: readonly { readonly description: string; readonly write: Write; readonly fields: FieldChange[] }[];
  readonly outcome?: RunOutcome;
  readonly unanswerable?: string;
  /** The key's previous run made the same writes. */
  readonly repeat: boolean;
}

interface Feed {
  /** The recorded source that it is taken from. */
  readonly from: string;
  readonly cache: SourceCache;
}

/**
 * Writes do not feed back, so a run that asks to go again at once would see the same state for ever. It waits for the
 * next event, as does one that could not be taken to its end. A conflict backs off like any failure.
 */
function outcomeWithoutFeedback(outcome: RunOutcome | undefined): RunOutcome {
  if (!outcome || (outcome.type === "requeue" && outcome.afterMs <= 0)) return { type: "done" };
  return outcome.type === "conflict" ? { ...outcome, type: "error" } : outcome;
}

/** One controller, driven by recorded events and its own timers on a virtual clock. */
export class ReplayWorker {
  readonly #feeds = new Map<string, Feed>();
  readonly #queue = new RunQueue();
  readonly #dueKeys = new DelayQueue<string>();
  readonly #keys: KeyMachine;
  readonly #tombstones = new Map<string, Pick<ObjectEvent, "object" | "unselected">>();
  readonly #lastWrites = new Map<string, string>();
  readonly #random = seededRandom(1);
  readonly #host: RoutingHost;
  readonly #needs = new Needs();
  readonly #translate: (entry: KubeObject) => KubeObject;

  #nowMs = 0;
  /**
   * The write rules under which the latest object in the log was applied; `undefined` for the current ones. Under other
   * rules the digests would differ, and every child would seem out of date.
   */
  #rules: WriteRules | undefined;

  /** `from` gives the recorded source for each of the plan's. Nothing runs before `sinceMs`. */
  constructor(
    readonly plan: Plan,
    from: (source: Source) => Source,
    private readonly options: { readonly sinceMs: number; readonly wantsKey?: (key: string) => boolean },
  ) {
    const storeTimer = (key: string, timer: Timer | undefined): void =>
      void (timer?.dueAtMs !== undefined && this.#dueKeys.add(timer.dueAtMs, key));
    this.#keys = new KeyMachine(this.#queue, { storeTimer }, plan.timing);
    for (const input of watchedBy(plan)) {
      const recorded = from(input.source);
      const cache = new SourceCache({ inScope: (object) => inScope(input, object, recorded) });
      this.#feeds.set(input.source.id, { from: recorded.id, cache });
    }
    const borrowed = [...this.#feeds].flatMap(([id, feed]) => (id === feed.from ? [] : [[id, feed.from] as const]));
    this.#translate = rosterTranslator(new Map(borrowed));
    for (const roster of plan.rosters) this.#feeds.set(roster.id, { from: from(roster).id, cache: new SourceCache() });
    const partitions = [{ needs: this.#needs, keys: this.#keys }];
    const view = ({ id }: Source): Store => this.#feeds.get(id)?.cache.store ?? new Store();
    this.#host = { view, log: quietLog, nowMs: () => this.#nowMs, random: this.#random, partitions: () => partitions };
  }

  get started(): boolean {
    return this.#keys.phase === "active";
  }

  /**
   * Applies a log entry to the caches, and queues the keys that it triggers. Call `runUntil` with the entry's time both
   * before and after.
   */
  take(source: string, seq: number, entry: LogEntry): void {
    for (const [id, { from, cache }] of this.#feeds) {
      if (from !== source) continue;
      cache.store.position = seq;
      if (entry.type === "marker" && entry.source.shard !== undefined) cache.markShard(entry);
      else if (entry.type === "marker") {
        const turned = cache.absent !== (entry.absent ?? false);
        cache.marker = entry;
        cache.forgetDeletions();
        if (turned && this.started && this.plan.optional.includes(id))
          this.#runAll({ type: "start", source: id, seq, change: "", served: !cache.absent });
      } else this.#fold(id, cache, seq, entry);
    }
  }

  /** Moves the clock on, and makes every run that is queued or falls due. */
  async *runUntil(atMs: number): AsyncGenerator<SimulatedRun> {
    const isKnown = ([id, { cache }]: [string, Feed]): boolean => cache.isKnown(this.plan.optional.includes(id));
    if (atMs >= this.options.sinceMs && [...this.#feeds].every(isKnown)) {
      if (!this.started) this.#start();
      do {
        for (let work = this.#queue.take(); work; work = this.#queue.take()) yield await this.#run(work);
      } while (this.#wake(atMs));
    }
    this.#nowMs = Math.max(this.#nowMs, atMs);
  }

  #start(): void {
    this.#keys.enter("active");
    this.#nowMs = Math.max(this.#nowMs, this.options.sinceMs);
    for (const [
      source,
      {
        cache: { store },
      },
    ] of this.#feeds) {
      for (const key of store.keys()) {
        const entry = store.get(key);
        if (entry) this.#route("start", source, entry.seq, { type: "create", object: entry.object });
      }
    }
  }

  #runAll(cause: Cause): void {
    for (const { source } of this.plan.primaries)
      for (const key of this.#host.view(source, "").keys())
        if (this.options.wantsKey?.(key) !== false) this.#keys.enqueue(key, cause, this.#nowMs);
  }

  #fold(source: string, cache: SourceCache, seq: number, event: ObjectEvent): void {
    const { type, object, unselected, applied } = event;
    if (hasShapeDigest(object)) this.#rules = WRITE_RULES_1;
    else if (applied) this.#rules = undefined;
    const change = cache.apply(isRoster(object) ? { ...event, object: this.#translate(object) } : event, seq);
    if (!change || !this.started) return;
    this.#route("event", source, seq, change);
    if (!isPrimary(this.plan, source)) return;
    const key = keyOf(object.metadata);
    if (change.type !== "delete") this.#tombstones.delete(key);
    else if (this.#willRun(key))
      this.#tombstones.set(key, { object, unselected: type === "delete" ? unselected : true });
  }

  #route(type: "start" | "event", source: string, seq: number, event: WatchEvent): void {
    const cause = { type, source, seq, change: changeId(event.object) };
    for (const request of route(this.plan, this.#host, source, event).requests)
      if (this.options.wantsKey?.(request.key) !== false) this.#keys.request(request, cause, this.#nowMs);
  }

  #willRun(key: string): boolean {
    return this.#keys.activityOf(key) !== "idle" || this.#keys.timerOf(key)?.dueAtMs !== undefined;
  }

  /** Queues the key of the next timer that is due by then. Entries of timers that were replaced are passed over. */
  #wake(atMs: number): boolean {
    for (let due = this.#dueKeys.takeDue(atMs); due; due = this.#dueKeys.takeDue(atMs)) {
      if (this.#keys.timerOf(due.value)?.dueAtMs !== due.dueAtMs) continue;
      this.#nowMs = Math.max(this.#nowMs, due.dueAtMs);
      this.#keys.due(due.value, this.#nowMs);
      return true;
    }
    return false;
  }

  async #run(work: Work): Promise<SimulatedRun> {
    const { plan } = this;
    const {
      key,
      causes: [cause],
    } = work;
    const [attempt, atMs] = [this.#keys.attemptOf(key), Math.ceil(this.#nowMs)];
    const seed = Math.floor(this.#random() * 2 ** 31);
    const world = {
      key,
      attempt,
      seed,
      startedAtMs: atMs,
      tombstone: this.#tombstones.get(key),
      view: this.#host.view,
      isAbsent: ({ id }: Source) => this.#feeds.get(id)?.cache.absent === true,
      need: (topic: string) => this.#needs.add(key, topic),
      rules: this.#rules,
    };
    const { writes, hidden, outcome, unanswerable } = await imagineRun(plan, world);
    const exists = this.#host.view(primaryFor(plan, key).source, "").get(key) !== undefined;
    const phase = exists ? "reconcile" : "gone";
    this.#keys.finish(work, { run: "", phase, outcome: outcomeWithoutFeedback(outcome) }, atMs);
    this.#needs.finish(key, { phase, outcome: outcome ?? { type: "error", message: "" } }, this.#keys.timerOf(key));
    const concealed = concealedIn(plan.sensitive, hidden);

    const digest = createHash("sha1").update(JSON.stringify(writes)).digest("base64");
    const repeat = this.#lastWrites.get(key) === digest;
    if (!this.#willRun(key)) this.#tombstones.delete(key);
    if (this.#willRun(key) || exists) this.#lastWrites.set(key, digest);
    else this.#lastWrites.delete(key);
    return {
      controller: plan.name,
      key,
      object: refIn(plan.primary.source, parseKey(key)),
      atMs,
      cause: cause.type,
      writes: writes.map((write) => ({
        description: describeWrite(write),
        write: maskWrite(write, concealed),
        fields: diffWrite(undefined, write, concealed),
      })),
      outcome,
      unanswerable,
      repeat,
    };
  }
}
