import type { Fetch, Read, RunRecord } from "../../protocol/decision.js";
import { parseKey } from "../../protocol/key.js";
import type { Result } from "../../protocol/result.js";
import type { ClusterContext, Context, EffectOptions, SettledWrite } from "../../sdk/context.js";
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import { UndeclaredError } from "../controller/errors.js";
import { grantIn } from "../controller/family.js";
import { sameKind, writableKind, type Grant, type Plan } from "../controller/plan.js";
import { Clusters } from "../view/clusters.js";
import { observe, type KnownState, type Overlay } from "../view/overlay.js";
import { StateReader, type Chosen } from "../view/reader.js";
import { Snapshots } from "../view/snapshot.js";
import { InvalidObjectError, typed } from "../view/typed.js";
import { KnownObjects } from "../writes/known-objects.js";
import { Receipts } from "../writes/receipts.js";
import { WRITE_RULES, type WriteRules } from "../writes/write-rules.js";
import { checkObject, WriteBuilder } from "../writes/writes.js";
import { Effects } from "./effects.js";
import { Fetcher } from "./fetcher.js";
import { Outbox } from "./outbox.js";
import { seededRandom, wideRandom } from "./random.js";
import type { RunHost } from "./run-host.js";
import { Secrecy } from "./secrecy.js";

type EffectFunction = (signal: AbortSignal, deps: unknown) => unknown;

const HOST = Symbol("host");
type Hosted = { readonly [HOST]: RunHost };

/** All runs share this getter. V8 puts each getter in the old generation, where one of its own would keep a run alive. */
const SIGNAL = {
  enumerable: true,
  configurable: true,
  get(this: Hosted): AbortSignal {
    return this[HOST].signal();
  },
};

/** One run's `ctx`, and what it has recorded. */
export class RunContext {
  readonly reads: Read[] = [];
  readonly clock: number[] = [];
  readonly effects: Effects;
  readonly outbox: Outbox;
  readonly reader: StateReader;
  readonly clusters: Clusters;
  readonly known: KnownObjects;
  readonly overlay: Overlay;
  readonly receipts: Receipts;
  readonly rules: WriteRules;
  /** For a controller that touches Secrets. */
  readonly secrecy: Secrecy | undefined;
  readonly ctx: Context;
  phase: RunRecord["phase"] = "none";
  /** The key's object, once it has been read. */
  own: KubeObject | undefined;
  /** With a grant for each kind of a family that the run has used. */
  private readonly plan: Plan;
  readonly #writes: WriteBuilder;
  #closed = false;
  #reenacting = false;
  #fetcher: Fetcher | undefined;
  readonly #randoms: Partial<Record<"run" | "effect", () => number>> = {};

  /** `putOff` ends the run, and throws. */
  constructor(
    declared: Plan,
    private readonly host: RunHost,
    putOff: (reason: string) => never,
  ) {
    const grants: Grant[] | undefined = declared.families.length > 0 ? [...declared.grants] : undefined;
    const plan = (this.plan = grants ? { ...declared, grants } : declared);
    const key = parseKey(host.key);
    const snapshots = new Snapshots();
    const overlay = new Map<string, KnownState>();
    for (const observed of host.overlay) observe(overlay, observed);
    this.overlay = overlay;
    const effects = (this.effects = new Effects(snapshots, host.log));
    const rules = (this.rules = host.rules ?? WRITE_RULES);
    const secrecy = (this.secrecy = plan.sensitive ? new Secrecy(declared) : undefined);
    const isRecorded = (): boolean => !effects.current && !this.#closed && !this.#reenacting;
    const record = (read: Read): void => void (effects.current || this.#closed || this.reads.push(read));
    const need = host.need && ((topic: string): void => void (this.#closed || host.need?.(topic)));
    const clusters = (this.clusters = new Clusters({
      ...{ plan, view: host.view, near: key.cluster, isRecorded, record, need, putOff },
      onKind(family, kind) {
        const { remote, source } = family;
        const isIt = (one: Grant): boolean =>
          sameKind(one.kind, kind) && one.remote === remote && one.namespace === source.namespace;
        if (!grants?.some(isIt)) grants?.push(grantIn(family, kind));
      },
    }));
    const reader = (this.reader = new StateReader({
      plan,
      view: (source, what) => host.view(source, what, this.#reenacting),
      log: host.log,
      namespace: key.namespace,
      ownKey: host.key,
      overlay,
      record,
      clusters,
      need,
      isAbsent: (source) => host.isAbsent(source),
      onFound: secrecy && ((object) => secrecy.saw(object)),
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
    const outbox = (this.outbox = new Outbox(known, receipts, overlay, (writes, mode) => {
      secrecy?.wrote(writes);
      return host.flush(writes, mode);
    }));

    // A replay skips what happens inside an effect, so that must not use up the recorded clock or random sequence.
    const [nameRandom, effectRandom] = [seededRandom(host.seed ^ 0x5bd1e995), seededRandom(host.seed ^ 0x2545f491)];
    const random = (): number => {
      const stream = effects.current ? "effect" : "run";
      if (secrecy) secrecy.drewLots = true;
      const seed = host.wideSeed?.();
      const narrow = (): (() => number) => (stream === "run" ? seededRandom(host.seed) : effectRandom);
      return (this.#randoms[stream] ??= seed === undefined ? narrow() : wideRandom(seed, stream))();
    };
    const now = (): Date => {
      const nowMs = host.nowMs();
      if (!effects.current) this.clock.push(nowMs - host.startedAtMs);
      return new Date(nowMs);
    };
    this.#writes = new WriteBuilder({
      plan,
      key,
      reader,
      clusters,
      known,
      snapshots,
      rules,
      run: this,
      log: host.log,
      now,
      doubts: host.doubts,
      nameRandom: () => (effects.current ? effectRandom() : nameRandom()),
      emit: (write, before, flags) => {
        this.#checkOpen();
        const steps = effects.current?.steps;
        // Conditions set inside and outside an effect stay apart, as they would be in a replay.
        outbox.add(write, before, steps ? { force: flags?.force } : flags);
        steps?.push(write);
      },
      drop: (write, why) => outbox.drop(write, why, effects.current !== undefined),
    });

    const ctx: Omit<Context, "signal"> & Hosted = {
      [HOST]: host,
      key,
      settings: plan.settings,
      attempt: host.attempt,
      log: host.log,
      now,
      random,
      effect: ((name: string, fn: EffectFunction, options?: EffectOptions) =>
        this.#effect(name, fn, options)) as Context["effect"],
      ...this.#callsIn(undefined),
      clusters: (fleet) => clusters.list(fleet),
      in: (name) => this.#callsIn({ cluster: clusters.named(name) }),
      flush: ((options?: { settle?: boolean }) =>
        options?.settle ? this.#settle() : this.#flush()) as Context["flush"],
    };
    this.ctx = Object.defineProperty(ctx, "signal", SIGNAL) as Context & Hosted;
  }

  get closed(): boolean {
    return this.#closed;
  }

  close(): void {
    this.#closed = true;
  }

  #callsIn(chosen: Chosen | undefined): ClusterContext {
    const [{ reader }, writes] = [this, this.#writes];
    const placed = <T extends KubeObject>(call: string, object: T): T => this.#placed(call, object, chosen);
    return {
      has: (kind) => reader.has(kind, chosen),
      watch: ((type) => reader.watch(type, chosen)) as Context["watch"],
      fetch: ((kind, name, namespace) => this.#fetch(kind, name, namespace, chosen)) as Context["fetch"],
      get: (kind, name, namespace) => reader.get(kind, name, namespace, chosen),
      list: (kind, query) => reader.list(kind, query, chosen),
      apply: (kind, object, options) => writes.apply(kind, object, options, chosen),
      create: (kind, object, options) => writes.create(kind, object, options, chosen),
      patch: (object, body, options) => writes.patch(placed("patch", object), body, options),
      delete: (object, options) => writes.delete(placed("delete", object), options),
      setCondition: (object, condition) => writes.setCondition(placed("setCondition", object), condition),
      event: (object, event) => writes.event(placed("event", object), event),
    };
  }

  /** An object that was read says where it is. One that the author has made up is where the call goes. */
  #placed<T extends KubeObject>(call: string, object: T, chosen: Chosen | undefined): T {
    if (this.plan.rosters.length === 0) return object;
    checkObject(call, object);
    const { cluster: own, uid, name } = object.metadata;
    const cluster = chosen ? chosen.cluster : (own ?? (uid ? undefined : this.clusters.usualFor(object)));
    if (own === cluster) return object;
    if (own === undefined) return { ...object, metadata: { ...object.metadata, cluster } };
    throw new TypeError(
      `ctx.in("${cluster ?? this.plan.cluster}").${call} got ${object.kind} ${name} of cluster "${own}". Read it there first.`,
    );
  }

  #checkOpen(): void {
    if (this.#closed) throw new Error("This run has ended. Await everything that uses ctx before you return.");
  }

  async #flush(): Promise<KubeObject[]> {
    this.#checkOpen();
    this.effects.current?.steps.push("flush");
    return (await this.outbox.flush()).map((stored) => this.#show(stored));
  }

  async #settle(): Promise<SettledWrite[]> {
    this.#checkOpen();
    const { current } = this.effects;
    current?.steps.push("settle");
    const settled = await this.outbox.settle(current !== undefined);
    return settled.map((one) => (one.object ? { ...one, object: this.#show(one.object) } : one));
  }

  #show(stored: KubeObject): KubeObject {
    this.secrecy?.saw(stored);
    const kind = writableKind(this.plan, stored);
    const object = kind ? typed(kind, stored) : stored;
    return object instanceof InvalidObjectError ? stored : object;
  }

  async #fetch(
    kind: Kind,
    name: string,
    namespace: string | undefined,
    chosen?: Chosen,
  ): Promise<KubeObject | undefined> {
    this.#checkOpen();
    const { plan, host, reader, clusters, outbox, effects } = this;
    const send = async (fetch: Fetch): Promise<Result> => {
      await outbox.flushing;
      this.#checkOpen();
      const result = await host.fetch(fetch);
      if (result.fetched?.object) this.secrecy?.saw(result.fetched.object);
      return result;
    };
    this.#fetcher ??= new Fetcher({ plan, namespace: this.ctx.key.namespace, reader, clusters, send });
    return this.#fetcher.fetch(kind, name, namespace, effects.current !== undefined, chosen);
  }

  async #effect(name: string, fn: EffectFunction, options: EffectOptions = {}): Promise<unknown> {
    this.#checkOpen();
    if (typeof name !== "string" || typeof fn !== "function")
      throw new TypeError("ctx.effect needs a name and a function.");
    const { plan, host, effects, outbox } = this;
    const { limit } = options;
    if (limit !== undefined && !plan.limits.has(limit))
      throw new UndeclaredError(`${plan.name} has no limit ${JSON.stringify(limit)}. Declare it in its \`limits\`.`);
    // An effect that waited inside another could wait for the very place that the outer one holds.
    if (limit !== undefined && effects.current)
      throw new UndeclaredError(`The effect "${name}" is inside another, so it can have no limit. Call it outside.`);
    const call = (): unknown => fn(host.signal(), host.deps);
    if (effects.current) return call();
    const described = effects.describeCall(name, options);
    const limited = (): unknown => (limit !== undefined && host.withinLimit ? host.withinLimit(limit, call) : call());
    if (!host.recordedEffect) return effects.run(described, limited);
    const recorded = host.recordedEffect(described);
    return effects.reenact(described, recorded instanceof Promise ? await recorded : recorded, (step) => {
      if (step === "flush") return outbox.flush().catch(() => undefined);
      if (step === "settle") return outbox.settle(true).catch(() => undefined);
      this.#reenacting = true;
      try {
        return outbox.add(step, step.verb === "create" || step.verb === "event" ? undefined : this.known.behind(step));
      } finally {
        this.#reenacting = false;
      }
    });
  }
}
