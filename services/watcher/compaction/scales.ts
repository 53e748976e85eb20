import type { Bus } from "../../../libs/bus/bus.js";
import { spilledChunks } from "../../../libs/bus/frame.js";
import { parseSummary } from "../../../libs/protocol/event.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { nameOf, type Lane } from "./lane.js";

/** Estimates how much room a cut of one lane would make. The server tells no sizes, so it reads each message once. */
export class Scales {
  readonly #weighed = new Map<string, { readonly afterSeq: number; readTo: number; bytes: number }>();

  constructor(
    private readonly bus: Bus,
    private readonly signal: AbortSignal,
  ) {}

  /** It stops counting at `enoughBytes`. */
  async weigh(lane: Lane, afterSeq: number, untilSeq: number, enoughBytes: number): Promise<number> {
    const known = this.#weighed.get(nameOf(lane));
    const weighed =
      known?.afterSeq === afterSeq && known.readTo <= untilSeq ? known : { afterSeq, readTo: afterSeq, bytes: 0 };
    this.#weighed.set(nameOf(lane), weighed);
    if (weighed.bytes >= enoughBytes) return weighed.bytes;
    const { bus, signal } = this;
    const filter = lane.log === "events" ? subjects.source(lane.owner) : subjects.controller(lane.owner);
    for await (const batch of bus[lane.log].scan({ filter, from: { afterSeq: weighed.readTo }, untilSeq, signal })) {
      for (const { subject, seq, summary, data } of batch) {
        weighed.readTo = seq;
        // An event makes room only by superseding another, which is taken to be of its size.
        if (lane.log === "events" && !parseSummary(summary)?.prev) continue;
        const chunks = spilledChunks(data)?.length ?? 0;
        weighed.bytes += subject.length + data.length + chunks * bus.connection.transport.maxPayloadBytes;
      }
      if (weighed.bytes >= enoughBytes) break;
    }
    return weighed.bytes;
  }
}
