import type { Cancel } from "../platform/clock.js";
import { PULL_BYTES } from "./in-flight.js";
import { Delivery, isDelivery } from "./message.js";
import { deleteConsumer, type Placed } from "./placement.js";
import type { Stream } from "./stream.js";
import type { ReceivedMessage, Subscription } from "./transport.js";

export const NS_PER_MS = 1_000_000;
const [FOLLOW_HEARTBEAT_MS, SCAN_HEARTBEAT_MS] = [2000, 500];
/** Silence is counted in ticks, so a process that was busy or frozen reads what has come before it judges. */
const [TICK_MS, SILENT_TICKS] = [1000, 3];
/** NATS 2.9 can drop a pull without a word at the moment when it expires, so pulls hardly ever do. */
const PULL_EXPIRES_MS = 24 * 3_600_000;
/** This many messages without their bodies fit in `PULL_BYTES`. */
const PULL_MESSAGES = 2048;
const LARGEST_BATCH = 256;

/** In place of a batch: a pull has ended because the next message did not fit in it. */
export const CUT_SHORT: Delivery[] = [];

export interface PullOptions {
  /** First deliveries up to this position are dropped. */
  readonly afterSeq: number;
  readonly headersOnly: boolean | undefined;
  readonly redeliverable: boolean | undefined;
  /** The server removes the consumer after this long without a pull. */
  readonly inactiveMs: number;
  /** Makes it a scan's: it shares the connection's budget, and closes at this position or when nothing more comes. */
  readonly end: { readonly seq: number } | undefined;
  /** The first pull is over, or there will be none. */
  readonly onStarted: () => void;
  /** There is a batch to take, or it has closed. */
  readonly onChange: () => void;
}

interface Pull {
  readonly inbox: string;
  messages: number;
  bytes: number;
}

/** One consumer on the server, from its creation to its end. It keeps at most two pulls' worth ahead of its reader. */
export class PullConsumer {
  /** What has arrived before can still be taken. `lost`: the server no longer has it, or a message went missing. */
  closed: "done" | "lost" | undefined;
  /** Whether anything has come from it. */
  heard = false;
  readonly #inbox: string;
  readonly #subscription: Subscription;
  readonly #stopTicking: Cancel;
  readonly #stopWatching: Cancel | undefined;
  readonly #unread: { batch: Delivery[]; bytes: number }[] = [];
  #unreadBytes = 0;
  /** That of the last message that has arrived. */
  #position: number;
  #pull: Pull | "queued" | undefined;
  #pulls = 0;
  #lastPulledAtMs: number;
  #nextIsOversize = false;
  #received = 0;
  #pending = 0;
  #silentTicks = 0;

  constructor(
    private readonly stream: Stream,
    private readonly placed: Placed,
    private readonly options: PullOptions,
  ) {
    const { connection } = stream;
    const { transport, platform } = connection;
    this.#position = options.afterSeq;
    this.#lastPulledAtMs = platform.clock.monotonicMs();
    this.#inbox = transport.newInbox();
    this.#subscription = transport.subscribe(`${this.#inbox}.*`, (message) => this.#receive(message));
    this.#stopTicking = platform.clock.every(TICK_MS, () => {
      if (typeof this.#pull === "object" && ++this.#silentTicks > SILENT_TICKS) this.close("lost");
    });
    if (placed.node) this.#stopWatching = connection.nodes.watch(stream.name, placed.node, () => this.close("lost"));
    this.#pullIfRoom();
  }

  /** An empty batch means that the server has had nothing to send for a while. */
  take(): Delivery[] | undefined {
    const next = this.#unread.shift();
    this.#unreadBytes -= next?.bytes ?? 0;
    this.#pullIfRoom();
    return next?.batch;
  }

  close(how: "done" | "lost"): void {
    if (this.closed) return;
    this.closed = how;
    this.#stopTicking();
    this.#stopWatching?.();
    this.#subscription.unsubscribe();
    const deleted = deleteConsumer(this.stream.connection, this.stream.name, this.placed.name);
    // What the server has already sent for an open pull arrives before its answer to the deletion.
    if (how === "done" && this.#received > 0 && this.#pending === 0) this.#endPull();
    else void deleted.then(() => this.#endPull());
    this.options.onStarted();
    this.options.onChange();
  }

  #pullIfRoom(): void {
    if (this.closed || this.#pull || this.#unreadBytes >= PULL_BYTES) return;
    const { scanPulls } = this.stream.connection.inFlight;
    if (!this.options.end || scanPulls.tryTake()) return this.#sendPull();
    this.#pull = "queued";
    void scanPulls.take().then(() => (this.closed ? scanPulls.release() : this.#sendPull()));
  }

  #sendPull(): void {
    const { connection, name } = this.stream;
    const { end, headersOnly, inactiveMs } = this.options;
    const wanted = end && this.#received === 0 ? end.seq - this.#position : Infinity;
    const messages = this.#nextIsOversize ? 1 : Math.max(1, Math.min(PULL_MESSAGES, wanted));
    const bytes = headersOnly || this.#nextIsOversize ? Infinity : PULL_BYTES;
    // The answers to a pull come to an inbox of its own, so that a late one is not taken for the next pull's.
    const pull = (this.#pull = { inbox: `${this.#inbox}.${++this.#pulls}`, messages, bytes });
    // Some servers do not answer a pull from a consumer that they have removed.
    if (connection.platform.clock.monotonicMs() - this.#lastPulledAtMs > inactiveMs) return this.close("lost");
    this.#silentTicks = 0;
    const request = {
      batch: pull.messages,
      max_bytes: bytes === Infinity ? undefined : bytes,
      expires: PULL_EXPIRES_MS * NS_PER_MS,
      idle_heartbeat: (end ? SCAN_HEARTBEAT_MS : FOLLOW_HEARTBEAT_MS) * NS_PER_MS,
    };
    connection.send(`$JS.API.CONSUMER.MSG.NEXT.${name}.${this.placed.name}`, JSON.stringify(request), pull.inbox);
  }

  #endPull(): void {
    if (typeof this.#pull !== "object") return;
    const { connection } = this.stream;
    this.#pull = undefined;
    this.#lastPulledAtMs = connection.platform.clock.monotonicMs();
    if (this.options.end) connection.inFlight.scanPulls.release();
    this.options.onStarted();
  }

  #receive(message: ReceivedMessage): void {
    const pull = this.#pull;
    if (this.closed || typeof pull !== "object") return;
    if (isDelivery(message)) this.#onDelivery(message, pull);
    else if (message.subject === pull.inbox) this.#onStatus(message, pull);
    else return;
    this.#silentTicks = 0;
    this.#pullIfRoom();
    this.options.onChange();
  }

  #onDelivery(message: ReceivedMessage, pull: Pull): void {
    const delivery = new Delivery(message, this.stream.prefix.length);
    if (delivery.consumerSeq !== ++this.#received) return this.close("lost");
    const bytes = message.size();
    this.heard = true;
    this.#nextIsOversize = false;
    this.#pending = delivery.pending;
    if (delivery.seq > this.#position || delivery.deliveries > 1) {
      this.#position = Math.max(this.#position, delivery.seq);
      this.stream.health.reached(delivery.seq);
      this.#keep(delivery, bytes);
    }
    pull.bytes -= bytes;
    if (--pull.messages === 0 || pull.bytes <= 0) this.#endPull();
    if (this.#position >= (this.options.end?.seq ?? Infinity)) this.close("done");
  }

  #keep(delivery: Delivery, bytes: number): void {
    const last = this.#unread.at(-1);
    this.#unreadBytes += bytes;
    if (!last?.batch.length || last.batch.length >= LARGEST_BATCH)
      return void this.#unread.push({ batch: [delivery], bytes });
    last.batch.push(delivery);
    last.bytes += bytes;
  }

  #onStatus({ headers }: ReceivedMessage, pull: Pull): void {
    if (headers?.code === 100) {
      if (Number(headers.get("Nats-Last-Consumer")) > this.#received) return this.close("lost");
      this.heard = true;
      // Heartbeats that have piled up unread say nothing about the time after the first of them is read.
      if (!this.#unread.some(({ batch }) => batch.length === 0 && batch !== CUT_SHORT))
        this.#unread.push({ batch: [], bytes: 0 });
      if (this.options.end) this.close("done");
      return;
    }
    // A pull that has ended in the ordinary way tells what it had left, which also shows whether all of it arrived.
    const left = headers?.get("Nats-Pending-Messages");
    if (!left || Number(left) !== pull.messages) return this.close("lost");
    // NATS 2.9 forgets a redelivery that did not fit.
    if (this.options.redeliverable && headers?.code === 409) return this.close("lost");
    this.#nextIsOversize = pull.bytes === PULL_BYTES;
    this.#unread.push({ batch: CUT_SHORT, bytes: 0 });
    this.#endPull();
  }
}

export function isFull(batch: readonly Delivery[]): boolean {
  return batch.length >= LARGEST_BATCH;
}
