import type { Plan } from "../../libs/core/controller/plan.js";
import { FORMAT } from "../../libs/protocol/format.js";
import type { Result, ResultBatch } from "../../libs/protocol/result.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Readiness } from "../../libs/runtime/host/readiness.js";
import { publishWithBackpressure } from "../../libs/runtime/membership/backpressure.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";

/** The longest that a result waits for others to share its message. */
const LINGER_MS = 10;

interface Gathering {
  readonly results: Result[];
  readonly stored: Promise<unknown>;
  readonly publish: () => void;
}

/**
 * Publishes one worker's results in batches, since a message costs about the same whatever it holds. A batch leaves
 * once it has as many results as there are decisions still being applied, or after `LINGER_MS`. So a lone result leaves
 * at once, and under load the API server works on one half of the runs while the other half's results go back.
 */
export class ResultOutbox {
  #awaited = 0;
  #gathering: Gathering | undefined;

  constructor(
    private readonly membership: Membership,
    private readonly plan: Plan,
    private readonly readiness: Readiness,
    private readonly worker: string,
  ) {}

  get idle(): boolean {
    return this.#awaited === 0 && !this.#gathering;
  }

  /** Resolves once the result is stored. `applying` gives nothing if there is none to send. */
  async send(applying: Promise<Result | undefined>): Promise<Result | undefined> {
    this.#awaited++;
    const result = await applying;
    this.#awaited--;
    if (!result) return undefined;
    const { results, stored, publish } = (this.#gathering ??= this.#gather());
    if (results.push(result) >= this.#awaited) publish();
    await stored;
    return result;
  }

  #gather(): Gathering {
    const { membership, plan, readiness, worker } = this;
    const results: Result[] = [];
    let publish!: () => void;
    const stored = new Promise<void>((resolve) => (publish = resolve)).then(() => {
      stopLingering();
      this.#gathering = undefined;
      const batch: ResultBatch = {
        v: FORMAT,
        controller: plan.name,
        writer: membership.id,
        atMs: membership.clock.nowMs(),
        results,
      };
      const subject = subjects.results(plan.name, worker);
      return publishWithBackpressure(membership.bus.results, readiness, subject, batch, { encrypt: plan.sensitive });
    });
    const stopLingering = membership.clock.after(LINGER_MS, publish);
    return { results, stored, publish };
  }
}
