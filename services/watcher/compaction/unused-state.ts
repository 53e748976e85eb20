import { spilledChunks } from "../../../libs/bus/frame.js";
import { SharedConsumer } from "../../../libs/bus/shared-consumer.js";
import { markerSchema } from "../../../libs/protocol/event.js";
import { RUN_INDEX } from "../../../libs/protocol/run-index.js";
import { memberSchema } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { chunksBySubject } from "./sweep.js";

/** A process that was cut off for less than this still finds its last heartbeat, and so trusts the bus. */
const KEEP_MS = 3_600_000;

/** Removes what departed members, retired revisions and sources that nobody watches have left on the bus. */
export class UnusedState {
  readonly #unusedSinceMs = new Map<string, number>();

  constructor(
    private readonly membership: Membership,
    private readonly historyWindowMs: number,
  ) {}

  async remove(nowMs: number): Promise<void> {
    const { bus, live } = this.membership;
    for await (const batch of bus.state.scan({ filter: subjects.member("*") })) {
      for (const message of batch.filter(({ atMs }) => nowMs - atMs > KEEP_MS)) {
        if (((await bus.state.decode(message, memberSchema))?.state ?? "left") === "left")
          await bus.state.remove(message.seq);
      }
    }

    // STATE keeps one message for each subject, but not for the chunks of a large checkpoint.
    for (const [subject, seqs] of await chunksBySubject(bus.state)) {
      if (subject === RUN_INDEX) continue;
      const last = await bus.state.last(subject);
      const firstInUse = (last && spilledChunks(last.data)?.[0]) ?? last?.seq ?? 0;
      for (const seq of seqs) if (seq < firstInUse) await bus.state.remove(seq);
    }

    const members = live.present();
    const revisions = members.flatMap(({ controllers }) => Object.entries(controllers));
    const used = new Set(
      revisions.map(([name, { revision }]) => new SharedConsumer(bus.decisions, name, revision).name),
    );
    for (const consumer of await SharedConsumer.namesOn(bus.decisions)) {
      if (used.has(consumer)) this.#unusedSinceMs.delete(consumer);
      else if (!this.#unusedSinceMs.has(consumer)) this.#unusedSinceMs.set(consumer, nowMs);
      else if (nowMs - (this.#unusedSinceMs.get(consumer) ?? nowMs) > KEEP_MS)
        await SharedConsumer.delete(bus.decisions, consumer);
    }

    const ofShards = { filter: subjects.shardMarkers("*"), from: "last-per-subject" } as const;
    for await (const batch of bus.events.scan(ofShards)) {
      for (const message of batch.filter(({ atMs }) => nowMs - atMs > this.historyWindowMs + KEEP_MS))
        if ((await bus.events.decode(message, markerSchema))?.dropped)
          await bus.events.purge({ filter: message.subject });
    }

    const watched = new Set(
      members.flatMap(({ sources, reads = [] }) => [...sources.map(({ source }) => source.id), ...reads]),
    );
    for await (const batch of bus.events.scan({
      filter: subjects.allMarkers,
      from: "last-per-subject",
      headersOnly: true,
    })) {
      for (const { subject, atMs } of batch) {
        const source = subject.slice(0, subject.indexOf("."));
        if (watched.has(source) || nowMs - atMs < this.historyWindowMs + KEEP_MS) continue;
        // The marker goes first, so that nobody takes a half-removed source for a listed one.
        await bus.events.purge({ filter: subjects.marker(source) });
        await bus.events.purge({ filter: subjects.source(source) });
        for (const [owner, seqs] of await chunksBySubject(bus.events))
          if (owner.startsWith(`${source}.`)) for (const seq of seqs) await bus.events.remove(seq);
      }
    }
  }
}
