import type { Connection } from "./connection.js";
import { BusError } from "./errors.js";
import { Delivery, isDelivery } from "./message.js";
import { placeConsumer } from "./placement.js";
import type { Subscription, WireMessage } from "./transport.js";

export interface ConsumeOptions {
  /** Default: the whole stream. */
  readonly filter?: string;
  /** Where to begin: after a position, at a time, or with each subject's last message. Default: the beginning. */
  readonly from?: { readonly afterSeq: number } | { readonly sinceMs: number } | "last-per-subject";
  readonly headersOnly?: boolean;
  /** Messages stay pending until they are acknowledged, so that they can be put back with a delay. */
  readonly redeliverable?: boolean;
  /** Ends the iteration quietly. */
  readonly signal?: AbortSignal;
  /** The consumer was lost and has been made again. What was put back before will not come. */
  readonly onRestart?: () => void;
}

export const NS_PER_MS = 1_000_000;
const IDLE_HEARTBEAT_MS = 2000;
const REDELIVERABLE_HEARTBEAT_MS = 10_000;
const SILENT_BEATS = 2;
const LARGEST_BATCH = 256;
const FIRST_PATIENCE_MS = 200;

function startOf(from: ConsumeOptions["from"]): object {
  if (from === "last-per-subject") return { deliver_policy: "last_per_subject" };
  if (from && "sinceMs" in from)
    return { deliver_policy: "by_start_time", opt_start_time: new Date(from.sinceMs).toISOString() };
  return from?.afterSeq
    ? { deliver_policy: "by_start_sequence", opt_start_seq: from.afterSeq + 1 }
    : { deliver_policy: "all" };
}

/**
 * Delivers a stream's messages in order and in batches, through a consumer of its own, for ever. An empty batch means
 * that the server has had nothing to send for a while. The server pauses while the caller is slow. A gap or a silence
 * throws: nothing is ever skipped.
 */
export async function* consume(
  connection: Connection,
  stream: { name: string; prefix: string },
  options: ConsumeOptions,
): AsyncGenerator<Delivery[]> {
  const { signal, redeliverable } = options;
  const { clock } = connection.platform;
  const heartbeatMs = redeliverable ? REDELIVERABLE_HEARTBEAT_MS : IDLE_HEARTBEAT_MS;
  let arrived: WireMessage[] = [];
  let silentBeats = 0;
  let wake = (): void => undefined;
  const rouse = (): void => wake();

  const callback = (message: WireMessage): void => {
    arrived.push(message);
    silentBeats = 0;
    wake();
  };
  const stopWatchdog = clock.every(heartbeatMs, () => ++silentBeats > SILENT_BEATS && wake());
  connection.signal.addEventListener("abort", rouse);
  signal?.addEventListener("abort", rouse);
  let subscription: Subscription | undefined;
  let consumer: string | undefined;
  try {
    const config = {
      filter_subject: stream.prefix + (options.filter ?? ">"),
      ...startOf(options.from),
      ...(redeliverable
        ? { ack_policy: "explicit", max_ack_pending: -1, ack_wait: 24 * 3_600_000 * NS_PER_MS }
        : { ack_policy: "none" }),
      headers_only: options.headersOnly,
      flow_control: true,
      idle_heartbeat: heartbeatMs * NS_PER_MS,
      inactive_threshold: 5000 * NS_PER_MS,
    };
    // Finding the last message of each of very many subjects takes the server a while.
    const timeoutMs = options.from === "last-per-subject" ? 60_000 : undefined;
    for (let patienceMs = FIRST_PATIENCE_MS; consumer === undefined; patienceMs *= 1.3) {
      connection.signal.throwIfAborted();
      subscription?.unsubscribe();
      arrived = [];
      const inbox = connection.transport.newInbox();
      subscription = connection.transport.subscribe(inbox, callback);
      const delivering = { ...config, deliver_subject: inbox };
      consumer = await placeConsumer(connection, stream.name, delivering, { patienceMs, timeoutMs });
    }
    silentBeats = 0;

    let delivered = 0;
    const lost = (): BusError => new BusError(`A consumer of ${stream.name} missed messages.`);
    while (!signal?.aborted) {
      connection.signal.throwIfAborted();
      if (arrived.length === 0) {
        if (silentBeats > SILENT_BEATS) throw new BusError(`A consumer of ${stream.name} went silent.`);
        await new Promise<void>((resolve) => (wake = resolve));
        continue;
      }
      const messages = arrived;
      arrived = [];
      let batch: Delivery[] = [];
      for (const message of messages) {
        const delivery = isDelivery(message) ? new Delivery(message, stream.prefix.length) : undefined;
        if (delivery && delivery.consumerSeq !== ++delivered) throw lost();
        if (delivery && batch.push(delivery) < LARGEST_BATCH) continue;
        if (batch.length > 0) yield batch;
        batch = [];
        // A long backlog must leave room for heartbeats and other work.
        if (delivery) await clock.nextTurn();
        if (signal?.aborted) return;
        if (delivery) continue;
        const resume = message.reply || message.headers?.get("Nats-Consumer-Stalled");
        if (resume) connection.send(resume);
        else if (Number(message.headers?.get("Nats-Last-Consumer")) > delivered) throw lost();
        else yield [];
      }
      if (batch.length > 0) yield batch;
    }
  } finally {
    stopWatchdog();
    connection.signal.removeEventListener("abort", rouse);
    signal?.removeEventListener("abort", rouse);
    subscription?.unsubscribe();
    if (consumer) connection.api(`CONSUMER.DELETE.${stream.name}.${consumer}`).catch(() => undefined);
  }
}
