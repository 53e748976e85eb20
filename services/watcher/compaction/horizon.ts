import { type Horizon } from "../../../libs/protocol/retention.js";
import { checkpointSchema } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";

/**
 * The furthest that history could be cut right now. Checkpoints of controllers that no service knows any more hold
 * nothing back; if such a controller returns, it finds its checkpoint before the floor and starts afresh.
 */
export async function currentHorizon({ bus, clock, live, generation }: Membership): Promise<Horizon> {
  const atMs = clock.nowMs();
  const events: Record<string, number> = {};
  for await (const batch of bus.events.scan({
    filter: subjects.allMarkers,
    from: "last-per-subject",
    headersOnly: true,
  })) {
    for (const { subject } of batch) events[subject.slice(0, subject.indexOf("."))] = 0;
  }
  for (const source of Object.keys(events)) events[source] = (await bus.events.last(subjects.source(source)))?.seq ?? 0;

  let results = (await bus.results.info()).lastSeq;
  let decisions = Infinity;
  const known = new Set(live.present().flatMap(({ controllers }) => Object.keys(controllers)));
  for await (const batch of bus.state.scan({ filter: subjects.allCheckpoints })) {
    for (const message of batch) {
      const checkpoint = known.has(message.subject.split(".")[1] ?? "")
        ? await bus.state.decode(message, checkpointSchema)
        : undefined;
      if (checkpoint?.generation !== generation) continue;
      decisions = Math.min(decisions, checkpoint.decisionsAfter);
      results = Math.min(results, checkpoint.resultsAfter);
      for (const [source, position] of [
        ...Object.entries(checkpoint.positions),
        ...Object.entries(checkpoint.oldestReads),
      ]) {
        if (source in events) events[source] = Math.min(events[source] ?? 0, position);
      }
    }
  }
  // Read last: a decision stored after this was made after all of the above, so it reads nothing earlier.
  const replayableAfter = (await bus.decisions.info()).lastSeq;
  return { atMs, replayableAfter, decisions: Math.min(decisions, replayableAfter), results, events };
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
