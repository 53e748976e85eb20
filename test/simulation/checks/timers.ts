import type { DecisionBatch, RunRecord } from "../../../libs/protocol/decision.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Timer } from "../../../libs/protocol/timer.js";
import { LONGEST_BACKOFF_MS } from "../fleet/controllers.js";
import type { BusView, Report } from "./bus-view.js";

interface Progress {
  successes: number;
  /** The lease under which it last ran, and the attempt that its next run under the same lease must have. */
  last?: { readonly token: string | undefined; readonly nextAttempt: number };
}

/** G5: attempt counts, and that no timer fires early. That none is lost shows at rest. */
export class TimerCheck {
  readonly #scripts = new Map<string, Progress>();
  /** By key: the attempts that have been stored since its partition last changed hands. A new owner loads one of them. */
  readonly #stored = new Map<string, { token: string | undefined; attempts: Set<number> }>();
  readonly #records = new Map<string, RunRecord & { readonly key: string; readonly longestMs: number }>();
  /** By the run that set it: when a stored timer is due. It stands in for the record of a run that was folded. */
  readonly #dueAtMs = new Map<string, number>();

  constructor(
    private readonly bus: BusView,
    private readonly report: Report,
  ) {}

  successesOf(key: string): number {
    return this.#scripts.get(key)?.successes ?? 0;
  }

  /** Call it when the leases or the store have changed. */
  leasesChanged(): void {
    for (const key of this.#scripts.keys()) this.#noteStored(key);
  }

  timerStored({ key, attempt, error, cause, dueAtMs }: Timer): void {
    if ("run" in cause && cause.run !== "" && dueAtMs !== undefined) this.#dueAtMs.set(cause.run, dueAtMs);
    const failedAt = Number(/^Failed at attempt (\d+)/.exec(error ?? "")?.[1] ?? NaN);
    if (failedAt >= 0 && attempt !== failedAt + 1)
      this.report("G5", "wrong attempt stored", `${key} failed at attempt ${failedAt}, and its timer has ${attempt}`);
    this.#noteStored(key);
  }

  scriptRan(key: string, attempt: number, pid: number, fails: boolean): void {
    const script = this.#scripts.get(key) ?? { successes: 0 };
    this.#scripts.set(key, script);
    if (!fails) script.successes++;
    const { token, pid: holder } = this.bus.leaseOf("alarm", key);
    if (holder !== pid) return;
    const allowed = script.last && script.last.token === token ? [script.last.nextAttempt] : [...this.#noteStored(key)];
    if (!allowed.includes(attempt))
      this.report("G5", "wrong attempt", `${key} ran with attempt ${attempt}, not ${allowed.join(" or ")}`);
    script.last = { token, nextAttempt: fails ? attempt + 1 : 0 };
  }

  recorded({ controller, decisions }: DecisionBatch): void {
    const longestMs = LONGEST_BACKOFF_MS[controller] ?? 1_000_000;
    for (const { run, key, record } of decisions) if (record) this.#records.set(run, { ...record, key, longestMs });
  }

  /** A run's record can be stored before that of the run that set its timer, so this looks at all of them at the end. */
  checkNoneEarly(slackMs: number): void {
    for (const [run, { key, causes, startedAtMs }] of this.#records) {
      const dueAtMs = Math.min(
        ...causes.map((cause) => (cause.type === "requeue" || cause.type === "retry" ? this.#dueAfter(cause.run) : 0)),
      );
      if (startedAtMs < dueAtMs - slackMs)
        this.report("G5", "timer early", `${key}: run ${run} began ${dueAtMs - startedAtMs} ms early`);
    }
  }

  #dueAfter(run: string): number {
    const record = this.#records.get(run);
    if (!record) return this.#dueAtMs.get(run) ?? 0;
    if (record.outcome.type === "error")
      return record.startedAtMs + Math.min(5 * 2 ** record.attempt, record.longestMs);
    // A requeue whose writes failed is retried sooner, so only runs without writes tell.
    return record.outcome.type === "requeue" && this.#scripts.has(record.key)
      ? record.startedAtMs + record.outcome.afterMs
      : 0;
  }

  #noteStored(key: string): Set<number> {
    const { token } = this.bus.leaseOf("alarm", key);
    const known = this.#stored.get(key);
    const attempts = known && known.token === token ? known.attempts : new Set<number>();
    this.#stored.set(key, { token, attempts });
    return attempts.add(this.bus.last<Timer>("timers", subjects.timer("alarm", key))?.attempt ?? 0);
  }
}
