import type { Member } from "../../libs/protocol/state.js";

/** Each is for one second. */
export interface Rate {
  readonly events: number;
  readonly runs: number;
  readonly writes: number;
}

const KEPT_SAMPLES = 120;

/** Turns the log's position and the members' counters into rates. */
export class Rates {
  /** Oldest first. */
  readonly samples: Rate[] = [];
  #last: { atMs: number; eventSeq: number; counts: Map<string, { runs?: number; writes?: number }> } | undefined;

  sample(atMs: number, eventSeq: number, members: readonly Member[]): void {
    const counts = new Map(
      members.flatMap(({ id, controllers }) =>
        Object.entries(controllers).map(([name, state]) => [`${id} ${name}`, state] as const),
      ),
    );
    const last = this.#last;
    this.#last = { atMs, eventSeq, counts };
    if (!last || atMs <= last.atMs) return;
    const perSecond = (count: number): number => Math.round((Math.max(0, count) * 10_000) / (atMs - last.atMs)) / 10;
    // Growth is taken per member and then summed. A difference of totals would drop whenever a member left.
    const grown = (field: "runs" | "writes"): number =>
      [...counts].reduce((sum, [id, now]) => sum + (now[field] ?? 0) - (last.counts.get(id)?.[field] ?? 0), 0);
    const rate = {
      events: perSecond(eventSeq - last.eventSeq),
      runs: perSecond(grown("runs")),
      writes: perSecond(grown("writes")),
    };
    if (this.samples.push(rate) > KEPT_SAMPLES) this.samples.shift();
  }
}
