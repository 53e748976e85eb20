import type { ConsumeOptions, ScanEnd } from "./consume.js";
import { Delivery } from "./message.js";
import { CUT_SHORT } from "./pull-consumer.js";
import type { Stream } from "./stream.js";

/**
 * While a consumer sends each subject's last message, NATS passes over the one that did not fit in a pull, and never
 * says so. So once a pull is cut short, this lists the positions that must come, and fetches those that do not.
 */
export async function* withSkipped(
  stream: Stream,
  { filter, from, signal }: ConsumeOptions,
  end: ScanEnd | undefined,
  batches: AsyncGenerator<Delivery[]>,
): AsyncGenerator<Delivery[]> {
  /** The positions that are still to come, the next one last. */
  let expected: number[] | undefined;
  let position = 0;

  async function list(): Promise<number[]> {
    const seqs: number[] = [];
    for await (const batch of stream.scan({ filter, from, headersOnly: true }))
      for (const { seq } of batch) if (seq > position) seqs.push(seq);
    // What was passed over may have been replaced since, and then its successor must be reached.
    if (end) end.seq = Math.min(Math.max(end.seq, seqs.at(-1) ?? 0), end.untilSeq);
    return seqs.reverse();
  }

  async function* fetchThrough(throughSeq: number): AsyncGenerator<Delivery[]> {
    while (expected?.length && (expected.at(-1) ?? 0) <= throughSeq && !signal?.aborted) {
      const seq = expected.pop() ?? 0;
      const message = await stream.get(seq);
      if (!message) continue;
      position = seq;
      yield [Delivery.of(message, expected.length)];
    }
  }

  for await (const batch of batches) {
    if (batch === CUT_SHORT) {
      expected ??= await list();
      yield* fetchThrough(expected.at(-1) ?? 0);
    } else if (batch.length === 0) {
      yield* fetchThrough(Infinity);
      yield batch;
    } else {
      let run: Delivery[] = [];
      for (const delivery of batch) {
        if (delivery.seq <= position) continue;
        if ((expected?.at(-1) ?? Infinity) < delivery.seq) {
          if (run.length > 0) yield run;
          run = [];
          yield* fetchThrough(delivery.seq - 1);
        }
        if (expected?.at(-1) === delivery.seq) expected.pop();
        position = delivery.seq;
        run.push(delivery);
      }
      if (run.length > 0) yield run;
    }
  }
}
