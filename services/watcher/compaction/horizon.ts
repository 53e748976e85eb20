import type { Stream } from "../../../libs/bus/stream.js";
import type { Horizon } from "../../../libs/protocol/retention.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { LAGGING_MS, type Holds } from "./holds.js";
import type { Positions } from "./lane.js";

async function lastOfEachSource(events: Stream): Promise<Record<string, number>> {
  const sources = new Set<string>();
  for await (const batch of events.scan({ filter: subjects.allMarkers, from: "last-per-subject", headersOnly: true }))
    for (const { subject } of batch) sources.add(subject.slice(0, subject.indexOf(".")));
  const ends: [string, number][] = [];
  for (const source of sources) ends.push([source, (await events.last(subjects.source(source)))?.seq ?? 0]);
  return Object.fromEntries(ends);
}

/** Notes the positions at which history could be cut right now. */
export class Horizons {
  #sources: { readonly lastSeq: number; readonly ends: Record<string, number> } | undefined;

  constructor(
    private readonly membership: Membership,
    private readonly holds: Holds,
  ) {}

  /** Where the logs end. A checkpoint that has not got there some time later is lagging. */
  async noteEnds(): Promise<Positions> {
    const { bus } = this.membership;
    const [{ lastSeq }, decided, answered] = await Promise.all([
      bus.events.info(),
      bus.decisions.info(),
      bus.results.info(),
    ]);
    if (this.#sources?.lastSeq !== lastSeq) this.#sources = { lastSeq, ends: await lastOfEachSource(bus.events) };
    const ends = { events: this.#sources.ends, decisions: decided.lastSeq, results: answered.lastSeq };
    this.holds.noteEnds(ends);
    return ends;
  }

  /**
   * It keeps what runs under way have read, so that they can be replayed. A lagging checkpoint is left out: if it still
   * lags when history is cut here, it holds back its own lanes then. So are all checkpoints for a horizon that is
   * cut `atOnce`, or one that has only just got stuck would keep every controller's results in a crowded log.
   */
  async current(atOnce: boolean): Promise<Horizon> {
    const { bus, clock } = this.membership;
    const atMs = clock.nowMs();
    const ends = await this.noteEnds();
    const horizon = { ...ends, events: { ...ends.events } };
    const reach = this.holds.reachAfter(LAGGING_MS);
    for (const hold of atOnce ? [] : await this.holds.read()) {
      const { log, owner, position } = hold;
      if (reach(hold) > position) continue;
      if (log !== "events") horizon[log] = Math.min(horizon[log], position);
      else if (Object.hasOwn(horizon.events, owner))
        horizon.events[owner] = Math.min(horizon.events[owner] ?? 0, position);
    }
    // Read last: a decision stored after this was made after all of the above, so it reads nothing earlier.
    return { atMs, replayableAfter: (await bus.decisions.info()).lastSeq, ...horizon };
  }
}

/** A floor never moves back, since what was before it is gone. */
export function laterOf(floor: Horizon | undefined, next: Horizon): Horizon {
  if (!floor) return next;
  return {
    atMs: next.atMs,
    replayableAfter: Math.max(floor.replayableAfter, next.replayableAfter),
    decisions: Math.max(floor.decisions, next.decisions),
    results: Math.max(floor.results, next.results),
    events: Object.fromEntries(
      Object.entries(next.events).map(([source, seq]) => [source, Math.max(seq, floor.events[source] ?? 0)]),
    ),
  };
}
