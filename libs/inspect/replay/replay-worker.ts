import { createHash } from "node:crypto";
import type { Input, Plan } from "../../core/controller/plan.js";
import { DelayQueue } from "../../core/keys/delay-queue.js";
import { nextStep } from "../../core/keys/next-step.js";
import { timerAfterRun, withWake } from "../../core/keys/timer-rules.js";
import { route, type TriggerHost } from "../../core/keys/triggers.js";
import { seededRandom } from "../../core/run/random.js";
import { inScope } from "../../core/view/overlay.js";
import { Store } from "../../core/view/store.js";
import type { WriteRules } from "../../core/writes/write-rules.js";
import type { Cause, RunOutcome } from "../../protocol/decision.js";
import type { LogEntry, ObjectEvent } from "../../protocol/event.js";
import { changeId, keyOf, parseKey } from "../../protocol/key.js";
import type { Source } from "../../protocol/source.js";
import type { Timer } from "../../protocol/timer.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import type { WatchEvent } from "../../sdk/predicate.js";
import type { FieldChange } from "../history/diff.js";
import { maskWrite } from "../history/mask.js";
import { refIn, type ObjectRef } from "../history/object-name.js";
import { diffWrite } from "./compare.js";
import { imagineRun } from "./imagined-run.js";
import { quietLog } from "./quiet-log.js";
import { hasShapeDigest, WRITE_RULES_1 } from "./write-rules-1.js";

/** What a controller would have done. Its values are masked. */
export interface SimulatedRun {
  readonly controller: string;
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
  readonly input: Input;
  /** The recorded source that it is taken from. */
  readonly from: string;
  readonly store: Store;
  listed: boolean;
}

/** One controller, driven by recorded events and its own timers on a virtual clock. */
export class ReplayWorker {
  readonly #feeds = new Map<string, Feed>();
  readonly #queue = new Map<string, Cause>();
  readonly #timers = new Map<string, Timer>();
  readonly #agenda = new DelayQueue<string>();
  readonly #tombstones = new Map<string, Pick<ObjectEvent, "object" | "unselected">>();
  readonly #lastWrites = new Map<string, string>();
  readonly #random = seededRandom(1);
  readonly #host: TriggerHost;
  #started = false;
  #nowMs = 0;
  /** Those under which the latest object in the log was applied. Under others, every child would seem out of date. */
  #rules: WriteRules | undefined;

  /** `from` gives the recorded source for each of the plan's. Nothing runs before `sinceMs`. */
  constructor(
    readonly plan: Plan,
    from: (source: Source) => string,
    private readonly options: { readonly sinceMs: number; readonly wantsKey?: (key: string) => boolean },
  ) {
    for (const input of plan.inputs)
      this.#feeds.set(input.source.id, { input, from: from(input.source), store: new Store(), listed: false });
    const view = ({ id }: Source): Store => this.#feeds.get(id)?.store ?? new Store();
    this.#host = { view, log: quietLog, nowMs: () => this.#nowMs, random: this.#random };
  }

  get started(): boolean {
    return this.#started;
  }

  /** Folds an entry of a recorded source, and queues what it triggers. Call `runUntil` with its time before and after. */
  take(source: string, seq: number, entry: LogEntry): void {
    for (const feed of this.#feeds.values()) {
      if (feed.from !== source) continue;
      feed.store.position = seq;
      if (entry.type === "marker") feed.listed = entry.listed;
      else this.#fold(feed, seq, entry);
    }
  }

  /** Moves the clock on, and makes every run that is queued or falls due. */
  async *runUntil(atMs: number): AsyncGenerator<SimulatedRun> {
    if (atMs >= this.options.sinceMs && [...this.#feeds.values()].every(({ listed }) => listed)) {
      if (!this.#started) this.#start();
      do {
        for (const [key, cause] of this.#queue) {
          this.#queue.delete(key);
          yield await this.#run(key, cause);
        }
      } while (this.#wake(atMs));
    }
    this.#nowMs = Math.max(this.#nowMs, atMs);
  }

  #start(): void {
    this.#started = true;
    this.#nowMs = Math.max(this.#nowMs, this.options.sinceMs);
    for (const [source, { store }] of this.#feeds) {
      for (const key of store.keys()) {
        const entry = store.get(key);
        if (entry) this.#route("start", source, entry.seq, { type: "create", object: entry.object });
      }
    }
  }

  #fold({ input, store }: Feed, seq: number, { type, object, unselected, applied }: ObjectEvent): void {
    const [key, source] = [keyOf(object.metadata), input.source.id];
    const old = store.get(key)?.object;
    const present = type !== "delete" && inScope(input, object);
    if (hasShapeDigest(object)) this.#rules = WRITE_RULES_1;
    else if (applied) this.#rules = undefined;
    if (present) store.set(key, { object, seq, applied });
    else store.delete(key);
    if (!this.#started || (present ? old?.metadata.resourceVersion === object.metadata.resourceVersion : !old)) return;
    this.#route(
      "event",
      source,
      seq,
      !present ? { type: "delete", object } : old ? { type: "update", old, object } : { type: "create", object },
    );
    if (source !== this.plan.primary.source.id) return;
    if (present) this.#tombstones.delete(key);
    else if (this.#queue.has(key) || this.#timers.has(key))
      this.#tombstones.set(key, { object, unselected: type === "delete" ? unselected : true });
  }

  #route(type: "start" | "event", source: string, seq: number, event: WatchEvent): void {
    const cause = { type, source, seq, change: changeId(event.object) };
    for (const request of route(this.plan, this.#host, source, event).requests) {
      const { key } = request;
      const timer = this.#timers.get(key);
      if (this.options.wantsKey?.(key) === false) continue;
      if (request.type === "after")
        this.#setTimer(key, withWake(key, timer, { dueAtMs: this.#nowMs + request.delayMs, cause }));
      else if (request.type === "now") this.#queue.set(key, this.#queue.get(key) ?? cause);
      else if (timer) this.#timers.set(key, { ...timer, attempt: 0 });
    }
  }

  #setTimer(key: string, timer: Timer | undefined): void {
    if (timer?.dueAtMs !== undefined && timer !== this.#timers.get(key)) this.#agenda.add(timer.dueAtMs, key);
    if (timer?.dueAtMs === undefined) this.#timers.delete(key);
    else this.#timers.set(key, timer);
  }

  /** Queues the key of the next timer that is due by then. Entries of timers that were replaced are passed over. */
  #wake(atMs: number): boolean {
    for (let due = this.#agenda.takeDue(atMs); due; due = this.#agenda.takeDue(atMs)) {
      const timer = this.#timers.get(due.value);
      if (timer?.dueAtMs !== due.dueAtMs) continue;
      this.#nowMs = Math.max(this.#nowMs, due.dueAtMs);
      this.#queue.set(due.value, timer.cause);
      return true;
    }
    return false;
  }

  async #run(key: string, cause: Cause): Promise<SimulatedRun> {
    const { plan } = this;
    const [timer, atMs] = [this.#timers.get(key), Math.ceil(this.#nowMs)];
    const attempt = timer?.attempt ?? 0;
    const seed = Math.floor(this.#random() * 2 ** 31);
    const world = {
      key,
      attempt,
      seed,
      startedAtMs: atMs,
      tombstone: this.#tombstones.get(key),
      view: this.#host.view,
      rules: this.#rules,
    };
    const { writes, outcome, unanswerable } = await imagineRun(plan, world);
    // A run that asks to go again at once would see the same state for ever, so it waits for the next event.
    const step = outcome && nextStep(outcome, undefined, { attempt, conflicts: Infinity });
    this.#setTimer(key, step && timerAfterRun(key, timer, step, "", atMs));

    const digest = createHash("sha1").update(JSON.stringify(writes)).digest("base64");
    const repeat = this.#lastWrites.get(key) === digest;
    if (!this.#timers.has(key)) this.#tombstones.delete(key);
    if (this.#timers.has(key) || this.#host.view(plan.primary.source, "").get(key)) this.#lastWrites.set(key, digest);
    else this.#lastWrites.delete(key);
    return {
      controller: plan.name,
      object: refIn(plan.primary.source, parseKey(key)),
      atMs,
      cause: cause.type,
      writes: writes.map((write) => ({
        description: describeWrite(write),
        write: maskWrite(write, plan.sensitive),
        fields: diffWrite(undefined, write, plan.sensitive),
      })),
      outcome,
      unanswerable,
      repeat,
    };
  }
}
