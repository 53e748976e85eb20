import type { Plan } from "../../libs/core/controller/plan.js";
import { distinctSources, type Source } from "../../libs/protocol/source.js";
import { LEASE_MS } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { Blames } from "./faults/blames.js";
import { Trials } from "./faults/trials.js";
import { EventFollower, type Caches } from "./feeds/event-follower.js";
import { ResultFollower } from "./feeds/result-follower.js";
import { TimerFollower } from "./feeds/timer-follower.js";
import { Limiter } from "./outside/limiter.js";
import { SWEEP_EVERY_MS } from "./partitions/timer-store.js";

/** After a rejoin, the objects of the partitions that the worker held wait this long for it to get them back. */
const KEEP_SPARE_MS = 3 * LEASE_MS;

/** What all controllers of a process share while it is a member: one consumer on each stream, and the source caches. */
export class Worker {
  readonly results: ResultFollower;
  readonly timers: TimerFollower;
  readonly trials: Trials;
  readonly blames = new Blames();
  /** Rises every few seconds, once `results.known` has moved on. Controllers then do their own periodic work. */
  sweeps = 0;
  #runs = 0;
  readonly #runPrefix: string;
  /** By subject. Effects can outlast their controller's scope, and count until they end. */
  readonly #limiters = new Map<string, Limiter>();

  static async join(
    membership: Membership,
    plans: readonly Plan[],
    { kept, historyWindowMs }: { readonly kept: Caches | undefined; readonly historyWindowMs: number },
  ): Promise<Worker> {
    const worker = new Worker(membership, await EventFollower.start(membership, sourcesOf(plans), kept));
    await Promise.all([worker.results.start(), worker.timers.start()]);
    // Compaction can go no further than the checkpoints, so under a short window they must keep up.
    membership.spawn(worker.#keepSweeping(Math.min(SWEEP_EVERY_MS, historyWindowMs / 4)));
    return worker;
  }

  private constructor(
    readonly membership: Membership,
    readonly events: EventFollower,
  ) {
    const { id, platform, live } = membership;
    this.results = new ResultFollower(membership);
    this.timers = new TimerFollower(membership);
    this.trials = new Trials(membership);
    this.#runPrefix = `${id.replace(/^.*-/, "")}${platform.random().toString(36).slice(2, 5)}-`;
    const update = (): void => this.blames.update(live, live.members.get(id)?.atMs ?? 0);
    membership.on("shift", update).on("beat", update);
    update();
  }

  newRunId(): string {
    return this.#runPrefix + (this.#runs++).toString(36);
  }

  limiter({ name: controller, limits }: Plan, name: string): Limiter {
    const subject = subjects.limit(controller, name);
    const limiter = this.#limiters.get(subject) ?? new Limiter(this.membership, subject, limits.get(name) ?? {});
    this.#limiters.set(subject, limiter);
    return limiter;
  }

  async #keepSweeping(everyMs: number): Promise<void> {
    const { clock, signal } = this.membership;
    const trimFromMs = clock.monotonicMs() + KEEP_SPARE_MS;
    for (;;) {
      await clock.pause(everyMs, signal);
      await this.results.refresh();
      this.sweeps++;
      if (clock.monotonicMs() > trimFromMs) for (const feed of this.events.caches.feeds.values()) feed.trim();
    }
  }
}

export function sourcesOf(plans: readonly Plan[]): Source[] {
  return distinctSources(plans.flatMap(({ sources }) => sources));
}
