import { BusError, BusFullError, hasCode, JETSTREAM_CODES, UnavailableError, WrongSequenceError } from "./errors.js";
import { EXPECT_HEADER, ID_HEADER, SUMMARY_HEADER } from "./message.js";
import type { PublishOptions, Stream } from "./stream.js";

/** Refusals that came after an attempt whose outcome is unknown. */
const inconclusive = new WeakSet<BusError>();

export function provesNothingStored(error: unknown): boolean {
  return (error instanceof BusFullError || error instanceof WrongSequenceError) && !inconclusive.has(error);
}

/**
 * Stores a message once, however many attempts that takes. The server knows a repeated publish by its id. A repeated
 * compare-and-set is refused, and has won if the subject's last message is the one that was sent. If a rival has
 * already replaced that, it counts as lost.
 */
export async function storeOnce(
  stream: Stream,
  subject: string,
  data: Uint8Array,
  { expect, summary, timeoutMs }: PublishOptions,
): Promise<number> {
  const { connection, health, name, prefix } = stream;
  const what = `Publishing to ${name}`;
  // A compare-and-set gets no id, since some clusters remember the id of a message that they then refuse.
  const headers: Record<string, string> =
    expect === undefined ? { [ID_HEADER]: connection.newId() } : { [EXPECT_HEADER]: String(expect) };
  if (summary !== undefined) headers[SUMMARY_HEADER] = summary;
  const { reachedSeq } = health;
  let maybeStored = false;

  const attempt = async (attemptMs: number): Promise<number> => {
    try {
      const options = { headers, timeoutMs: attemptMs };
      const { seq } = await connection.request<{ seq: number }>(what, prefix + subject, data, options);
      // NATS 2.10 answers so while the first attempt is being replicated.
      if (!seq) throw new UnavailableError(`${what}: an earlier attempt is still under way.`);
      return seq;
    } catch (error) {
      maybeStored ||= error instanceof UnavailableError;
      throw error;
    }
  };
  try {
    const seq = await health.withRetries(attempt, { timeoutMs });
    if (seq <= reachedSeq) throw health.lost(`${name} stored a message at ${seq}, and once reached ${reachedSeq}`);
    health.reached(seq);
    return seq;
  } catch (error) {
    if (!maybeStored || !(error instanceof BusError)) throw error;
    inconclusive.add(error);
    const refused = hasCode(error, JETSTREAM_CODES.wrongLastSequence) || error instanceof BusFullError;
    const last = refused && expect !== undefined ? await stream.last(subject) : undefined;
    if (last && last.seq > Math.max(expect ?? 0, reachedSeq) && last.data.equals(data)) return last.seq;
    throw error;
  }
}
