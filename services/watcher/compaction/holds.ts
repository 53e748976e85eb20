import { checkpointSchema, type Checkpoint } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { unlessSealed } from "../source-index.js";
import { positionIn, type Lane, type Positions } from "./lane.js";

/** A checkpoint needs what lies after this position of a lane. */
export interface Hold extends Lane {
  readonly controller: string;
  readonly position: number;
}

/** A healthy controller moves its holds every 5 s while a log is filling, and a takeover adds the lease to that. */
export const LAGGING_MS = 12_000;
/** Longer than a restart, a long backlog's checkpoint, and a writer's wait for an answer. */
export const STUCK_MS = 120_000;

function holdsOf(controller: string, checkpoint: Checkpoint): Hold[] {
  const reads = [...Object.entries(checkpoint.positions), ...Object.entries(checkpoint.oldestReads)];
  return [
    { log: "decisions", owner: controller, controller, position: checkpoint.decisionsAfter },
    { log: "results", owner: controller, controller, position: checkpoint.resultsAfter },
    ...reads.map(([owner, position]): Hold => ({ log: "events", owner, controller, position })),
  ];
}

/**
 * What the checkpoints hold back, and for how long they have done so. All times are this compactor's own, so an outage
 * of the whole installation makes no controller look stuck.
 */
export class Holds {
  readonly #byCheckpoint = new Map<string, Hold[]>();
  #readTo = 0;
  /** Where the logs ended at earlier times, oldest first. */
  #ends: { readonly atMs: number; readonly positions: Positions }[] = [];
  readonly #withoutWorkerSinceMs = new Map<string, number>();

  /** Ends are remembered for `longestMs`, and the old ones are thinned out to one in `stepMs`. */
  constructor(
    private readonly membership: Membership,
    private readonly longestMs: number,
    private readonly stepMs: number,
  ) {}

  /**
   * Reads only the checkpoints that have changed. Those of controllers that no service knows any more hold nothing back;
   * if such a controller returns, it finds its checkpoint before the floor and starts afresh.
   */
  async read(): Promise<Hold[]> {
    // A scan can miss a checkpoint that is replaced meanwhile. Later, the version that was read before stands in for it.
    if (this.#readTo === 0) await this.#readChanged();
    await this.#readChanged();
    const known = this.#known();
    return [...this.#byCheckpoint.values()].flat().filter(({ controller }) => known.has(controller));
  }

  noteEnds(positions: Positions): void {
    const nowMs = this.membership.clock.monotonicMs();
    const step = (atMs: number): number => Math.floor(atMs / this.stepMs);
    this.#ends = [...this.#ends, { atMs: nowMs, positions }].filter(({ atMs }, index, all) => {
      const next = all[index + 1];
      if (!next || nowMs - next.atMs < STUCK_MS) return true;
      return nowMs - next.atMs < this.longestMs && step(atMs) !== step(all[index - 1]?.atMs ?? -Infinity);
    });
  }

  /** Call it every few seconds. */
  noteWorkers(): void {
    const { live, clock } = this.membership;
    const running = new Set(live.present("reconciler").flatMap(({ controllers }) => Object.keys(controllers)));
    for (const controller of running) this.#withoutWorkerSinceMs.delete(controller);
    for (const controller of this.#known())
      if (!running.has(controller) && !this.#withoutWorkerSinceMs.has(controller))
        this.#withoutWorkerSinceMs.set(controller, clock.monotonicMs());
  }

  /**
   * How far each hold lets its lane be cut, if nobody is waited for longer than this. A healthy controller has passed
   * all that was stored that long ago, so it loses nothing.
   */
  reachAfter(patienceMs: number): (hold: Hold) => number {
    const thenMs = this.membership.clock.monotonicMs() - patienceMs;
    const ends = this.#ends.findLast(({ atMs }) => atMs <= thenMs)?.positions;
    return (hold) =>
      (this.#withoutWorkerSinceMs.get(hold.controller) ?? Infinity) <= thenMs
        ? Infinity
        : Math.max(hold.position, positionIn(ends, hold));
  }

  async #readChanged(): Promise<void> {
    const { bus, generation } = this.membership;
    for await (const batch of bus.state.scan({ filter: subjects.allCheckpoints, from: { afterSeq: this.#readTo } })) {
      for (const message of batch) {
        const checkpoint = await unlessSealed(bus.state.decode(message, checkpointSchema));
        const controller = message.subject.split(".")[1] ?? "";
        this.#byCheckpoint.set(
          message.subject,
          checkpoint?.generation === generation ? holdsOf(controller, checkpoint) : [],
        );
        this.#readTo = message.seq;
      }
    }
  }

  #known(): Set<string> {
    const members = this.membership.live.present();
    return new Set(members.flatMap(({ controllers, stuck }) => Object.keys({ ...controllers, ...stuck })));
  }
}
