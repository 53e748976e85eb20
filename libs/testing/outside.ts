import { Registry } from "prom-client";
import type { Plan } from "../core/controller/plan.js";
import { checkedKey } from "../core/keys/triggers.js";
import { authorMetrics } from "../platform/author-metrics.js";
import type { Log } from "../sdk/context.js";

export interface OutsideOptions {
  /** Stands in for `setup`. */
  readonly given?: { readonly deps: unknown };
  readonly log: Log;
  enqueue(key: string): void;
  nowMs(): number;
  moveClockTo(atMs: number): void;
}

interface Use {
  nextStartMs: number;
  readonly underWay: Set<Promise<unknown>>;
}

/** A controller's `setup` and `limits`, in the kit. */
export class Outside {
  readonly registry = new Registry();
  #ready: { readonly deps: unknown } | undefined;
  #open: AbortController | undefined;
  readonly #uses = new Map<string, Use>();

  constructor(
    private readonly plan: Plan,
    private readonly options: OutsideOptions,
  ) {
    this.#ready = options.given;
  }

  get deps(): unknown {
    return this.#ready?.deps;
  }

  get needsSetup(): boolean {
    return !this.#ready && this.plan.definition.setup !== undefined;
  }

  /** Throws what `setup` throws. */
  async setUp(): Promise<void> {
    const { plan, options } = this;
    const { signal } = (this.#open = new AbortController());
    const enqueue = async (key: Parameters<typeof checkedKey>[1]): Promise<void> => {
      signal.throwIfAborted();
      options.enqueue(checkedKey(plan, key));
    };
    const context = { settings: plan.settings, log: options.log, metrics: authorMetrics(this.registry, plan.name) };
    try {
      this.#ready = { deps: await plan.definition.setup?.({ ...context, enqueue, signal }) };
    } catch (error) {
      this.stop();
      throw error;
    }
  }

  stop(): void {
    this.#open?.abort();
    this.#ready = this.options.given;
  }

  /** Waiting for a turn takes virtual time. */
  async withinLimit(name: string, call: () => unknown): Promise<unknown> {
    const { perSecond = Infinity, concurrency = Infinity } = this.plan.limits.get(name) ?? {};
    const use = this.#uses.get(name) ?? { nextStartMs: -Infinity, underWay: new Set() };
    this.#uses.set(name, use);
    while (use.underWay.size >= concurrency) await Promise.race(use.underWay);
    this.options.moveClockTo(Math.max(this.options.nowMs(), Math.ceil(use.nextStartMs)));
    use.nextStartMs = this.options.nowMs() + 1000 / perSecond;
    const result = (async () => call())();
    const ended: Promise<unknown> = result.catch(() => undefined).then(() => use.underWay.delete(ended));
    use.underWay.add(ended);
    return result;
  }
}
