import { describeError } from "../../../libs/core/controller/errors.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import { linkedAbort } from "../../../libs/platform/abort.js";
import { authorMetrics } from "../../../libs/platform/author-metrics.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { enqueuer } from "./enqueue.js";

const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [250, 30_000];

/** Runs one controller's `setup` until it succeeds. What it opens lasts as long as the process, across rejoins. */
export class Setup {
  deps: unknown;
  /** Why the controller cannot start yet. */
  obstacle: string | undefined;
  #joined: { readonly membership: Membership; readonly onChange: () => void } | undefined;
  readonly #ended = new AbortController();

  constructor(
    private readonly plan: Plan,
    private readonly context: ServiceContext,
  ) {
    this.obstacle = plan.definition.setup && `${plan.name} is waiting for its \`setup\` to return`;
  }

  /** Call it whenever the controller is about to start. Only the first call runs `setup`. */
  use(membership: Membership, onChange: () => void): void {
    const isFirst = this.#joined === undefined;
    this.#joined = { membership, onChange };
    if (isFirst && this.obstacle !== undefined) void this.#keepTrying();
  }

  end(): void {
    this.#attributed(() => this.#ended.abort());
  }

  #attributed<T>(code: () => T): T {
    return this.context.platform.attribute({ controller: this.plan.name }, code);
  }

  async #keepTrying(): Promise<void> {
    const { plan, context } = this;
    const { name, settings, definition } = plan;
    const { clock } = context.platform;
    const log = context.log.child({ controller: name });
    const metrics = authorMetrics(context.metrics, name);
    for (let retryMs = FIRST_RETRY_MS; !this.#ended.signal.aborted; retryMs = Math.min(2 * retryMs, LONGEST_RETRY_MS)) {
      const attempt = linkedAbort(this.#ended.signal);
      const { signal } = attempt;
      const enqueue = enqueuer({ plan, clock, log, signal, membership: () => this.#joined?.membership });
      try {
        this.deps = await this.#attributed(() => definition.setup?.({ settings, log, metrics, enqueue, signal }));
        this.obstacle = undefined;
        return this.#joined?.onChange();
      } catch (error) {
        this.#attributed(() => attempt.abort());
        if (this.#ended.signal.aborted) return;
        this.obstacle = `The \`setup\` of ${name} threw, and is tried again: ${describeError(error).slice(0, 1000)}`;
        log.error({ stack: error instanceof Error ? error.stack : undefined }, this.obstacle);
        this.#joined?.onChange();
      }
      await clock.pause(retryMs, this.#ended.signal);
    }
  }
}
