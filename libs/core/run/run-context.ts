import type { Read, RunRecord } from "../../protocol/decision.js";
import type { ObjectEvent } from "../../protocol/event.js";
import { parseKey } from "../../protocol/key.js";
import type { Result, ObservedState } from "../../protocol/result.js";
import type { Write } from "../../protocol/write.js";
import type { Context, Log, Recorded } from "../../sdk/context.js";
import type { KubeObject } from "../../sdk/object.js";
import { writableKind, type Plan } from "../controller/plan.js";
import { observe, type KnownState, type Overlay } from "../view/overlay.js";
import { StateReader, type ViewProvider } from "../view/reader.js";
import { Snapshots } from "../view/snapshot.js";
import { InvalidObjectError, typed } from "../view/typed.js";
import { KnownObjects } from "../writes/known-objects.js";
import { Receipts, type ReceiptStore } from "../writes/receipts.js";
import { WRITE_RULES, type WriteRules } from "../writes/write-rules.js";
import { WriteBuilder } from "../writes/writes.js";
import { Effects, type EffectSource } from "./effects.js";
import { Outbox } from "./outbox.js";
import { seededRandom } from "./random.js";

/** Everything that one run takes from outside. A worker, a replay and the test kit each supply their own. */
export interface RunHost {
  readonly key: string;
  readonly attempt: number;
  readonly seed: number;
  readonly startedAtMs: number;
  /** Responses to the key's earlier writes that the log has not caught up with. */
  readonly overlay: Iterable<ObservedState>;
  /** For a key without an object: its delete event, if the log has one. */
  readonly tombstone?: Pick<ObjectEvent, "object" | "unselected">;
  readonly view: ViewProvider;
  readonly log: Log;
  /** Asked for only when the controller wants it. */
  signal(): AbortSignal;
  nowMs(): number;
  /** Applies the writes of one `ctx.flush()`. It is never called with none, nor while another call is under way. */
  flush(writes: Write[]): Promise<Result>;
  /** If given, no effect is executed. */
  readonly recordedEffect?: EffectSource;
  /** Remembers across runs which writes proved needless. A replay passes `recordedNeedless` instead. */
  readonly receipts?: ReceiptStore;
  readonly recordedNeedless?: readonly string[];
  /** Default: those of this release. */
  readonly rules?: WriteRules;
}

/** One run's `ctx`, and what it has recorded. */
export class RunContext {
  readonly reads: Read[] = [];
  readonly clock: number[] = [];
  readonly effects: Effects;
  readonly outbox: Outbox;
  readonly reader: StateReader;
  readonly known: KnownObjects;
  readonly overlay: Overlay;
  readonly receipts: Receipts;
  readonly rules: WriteRules;
  readonly ctx: Context;
  phase: RunRecord["phase"] = "none";
  /** The key's object, once it has been read. */
  own: KubeObject | undefined;
  #closed = false;
  #reenacting = false;

  constructor(
    private readonly plan: Plan,
    private readonly host: RunHost,
  ) {
    const key = parseKey(host.key);
    const snapshots = new Snapshots();
    const overlay = new Map<string, KnownState>();
    for (const observed of host.overlay) observe(overlay, observed);
    this.overlay = overlay;
    const effects = (this.effects = new Effects(snapshots, host.log));
    const rules = (this.rules = host.rules ?? WRITE_RULES);
    const reader = (this.reader = new StateReader({
      plan,
      view: (source, what) => host.view(source, what, this.#reenacting),
      log: host.log,
      namespace: key.namespace,
      ownKey: host.key,
      overlay,
      record: (read) => void (effects.current || this.#closed || this.reads.push(read)),
    }));
    const known = (this.known = new KnownObjects(reader, (object, patch) => {
      const kind = writableKind(plan, patch.target);
      return kind && rules.predictPatch(kind, object, patch);
    }));
    const receipts = (this.receipts = new Receipts({
      plan,
      store: host.receipts,
      recorded: host.recordedNeedless,
      appliedTo: (object) => reader.appliedTo(object),
    }));
    const outbox = (this.outbox = new Outbox(known, receipts, overlay, (writes) => host.flush(writes)));

    // A replay skips what happens inside an effect, so that must not use up the recorded clock or random sequence.
    const [random, nameRandom, effectRandom] = [0, 0x5bd1e995, 0x2545f491].map((salt) =>
      seededRandom(host.seed ^ salt),
    ) as [() => number, () => number, () => number];
    const now = (): Date => {
      const nowMs = host.nowMs();
      if (!effects.current) this.clock.push(nowMs - host.startedAtMs);
      return new Date(nowMs);
    };
    const writes = new WriteBuilder({
      plan,
      key,
      reader,
      known,
      snapshots,
      rules,
      run: this,
      log: host.log,
      now,
      nameRandom: () => (effects.current ? effectRandom() : nameRandom()),
      emit: (write, before, flags) => {
        this.#checkOpen();
        const steps = effects.current?.steps;
        // Conditions set inside and outside an effect stay apart, as they would be in a replay.
        outbox.add(write, before, steps ? { force: flags?.force } : flags);
        steps?.push(write);
      },
    });

    this.ctx = {
      key,
      settings: plan.settings,
      attempt: host.attempt,
      log: host.log,
      get signal() {
        return host.signal();
      },
      now,
      random: () => (effects.current ? effectRandom() : random()),
      effect: <Value>(name: string, fn: (signal: AbortSignal) => Value | Promise<Value>) =>
        this.#effect(name, fn) as Promise<Recorded<Value>>,
      get: (kind, name, namespace) => reader.get(kind, name, namespace),
      list: (kind, query) => reader.list(kind, query),
      apply: (kind, object, options) => writes.apply(kind, object, options),
      create: (kind, object, options) => writes.create(kind, object, options),
      patch: (object, body, options) => writes.patch(object, body, options),
      delete: (object, options) => writes.delete(object, options),
      setCondition: (object, condition) => writes.setCondition(object, condition),
      event: (object, event) => writes.event(object, event),
      flush: () => this.#flush(),
    };
  }

  close(): void {
    this.#closed = true;
  }

  #checkOpen(): void {
    if (this.#closed) throw new Error("This run has ended. Await everything that uses ctx before you return.");
  }

  async #flush(): Promise<KubeObject[]> {
    this.#checkOpen();
    this.effects.current?.steps.push("flush");
    return (await this.outbox.flush()).map((stored) => {
      const kind = writableKind(this.plan, stored);
      const object = kind ? typed(kind, stored) : stored;
      return object instanceof InvalidObjectError ? stored : object;
    });
  }

  async #effect(name: string, fn: (signal: AbortSignal) => unknown): Promise<unknown> {
    this.#checkOpen();
    if (typeof name !== "string" || typeof fn !== "function")
      throw new TypeError("ctx.effect needs a name and a function.");
    const { host, effects, outbox } = this;
    if (effects.current) return fn(host.signal());
    if (!host.recordedEffect) return effects.run(name, () => fn(host.signal()));
    return effects.reenact(host.recordedEffect(name), (step) => {
      if (step === "flush") return outbox.flush().catch(() => undefined);
      this.#reenacting = true;
      try {
        return outbox.add(step, step.verb === "create" || step.verb === "event" ? undefined : this.known.behind(step));
      } finally {
        this.#reenacting = false;
      }
    });
  }
}
