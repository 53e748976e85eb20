import type { Cancel, Clock } from "../../platform/clock.js";
import { NS_PER_MS } from "../consume.js";
import type { WireMessage } from "../transport.js";
import { matcherFor, type Matcher, type StoredMessage, type StoredStream } from "./stored-stream.js";

export interface ConsumerConfig {
  readonly durable_name?: string;
  readonly filter_subject: string;
  /** Absent for a consumer that is pulled from. */
  readonly deliver_subject?: string;
  readonly deliver_policy: "all" | "new" | "last_per_subject" | "by_start_sequence" | "by_start_time";
  readonly opt_start_seq?: number;
  readonly opt_start_time?: string;
  readonly ack_policy: "none" | "explicit";
  readonly ack_wait?: number;
  readonly idle_heartbeat?: number;
  readonly headers_only?: boolean;
}

/** What a consumer needs of its server. */
export interface Router {
  readonly clock: Clock;
  hasInterest(inbox: string): boolean;
  send(inbox: string, message: WireMessage): void;
}

interface Pull {
  readonly inbox: string;
  left: number;
  readonly cancel: Cancel;
}

const EMPTY = Buffer.alloc(0);

export function headersOf(values: Readonly<Record<string, string>> = {}, code = 0): WireMessage["headers"] {
  return { code, get: (name) => values[name] ?? "" };
}

export function statusMessage(subject: string, code: number, values?: Record<string, string>): WireMessage {
  return { subject, data: EMPTY, headers: headersOf(values, code) };
}

/** A JetStream consumer, pushed or pulled. It has no flow control, since no client in memory is ever slow. */
export class Consumer {
  readonly #matches: Matcher;
  /** Positions that have not been delivered yet, and those that are to be delivered again. */
  #fresh: number[];
  #again: number[] = [];
  readonly #unacknowledged = new Map<number, { deliveries: number; cancel: Cancel }>();
  #pulls: Pull[] = [];
  #delivered = { count: 0, seq: 0 };
  #idle = true;
  #stopBeating: Cancel | undefined;

  constructor(
    readonly name: string,
    readonly stream: StoredStream,
    readonly config: ConsumerConfig,
    private readonly router: Router,
  ) {
    const { deliver_policy: policy, opt_start_seq: startSeq = 1, opt_start_time: time, idle_heartbeat: beat } = config;
    const sinceMs = time === undefined ? 0 : Date.parse(time);
    this.#matches = matcherFor(config.filter_subject);
    this.#fresh = stream
      .after(policy === "new" ? stream.lastSeq : startSeq - 1, this.#matches)
      .filter((one) => (policy === "last_per_subject" ? stream.lastOn(one.subject) === one : one.atMs >= sinceMs))
      .map(({ seq }) => seq);
    if (beat) this.#stopBeating = router.clock.every(beat / NS_PER_MS, () => this.#beat());
  }

  info(): object {
    const exists = (seq: number): boolean => this.stream.get(seq) !== undefined;
    const open = [...this.#unacknowledged.keys()].filter(exists);
    return {
      name: this.name,
      num_pending: this.#fresh.filter(exists).length,
      num_ack_pending: open.length,
      ack_floor: { stream_seq: Math.min(this.#delivered.seq, ...open.map((seq) => seq - 1)) },
    };
  }

  /** The same consumer on a copy of its stream, as a server finds it on disk: all that is open comes again. */
  copyOn(stream: StoredStream): Consumer {
    const copy = new Consumer(this.name, stream, { ...this.config, deliver_policy: "new" }, this.router);
    [copy.#fresh, copy.#again, copy.#delivered] = [
      [...this.#fresh],
      [...this.#unacknowledged.keys()],
      { ...this.#delivered },
    ];
    for (const [seq, { deliveries }] of this.#unacknowledged)
      copy.#unacknowledged.set(seq, { deliveries, cancel() {} });
    return copy;
  }

  stop(): void {
    this.#stopBeating?.();
    for (const { cancel } of [...this.#unacknowledged.values(), ...this.#pulls]) cancel();
  }

  stored({ subject, seq }: StoredMessage): void {
    if (!this.#matches(subject)) return;
    this.#fresh.push(seq);
    this.deliver();
  }

  pull(inbox: string, { batch, expires }: { batch: number; expires: number }): void {
    const cancel = this.router.clock.after(expires / NS_PER_MS, () => {
      this.#pulls = this.#pulls.filter((pull) => pull.cancel !== cancel);
      this.router.send(inbox, statusMessage(inbox, 408));
    });
    this.#pulls.push({ inbox, left: batch, cancel });
    this.deliver();
  }

  /** `text` is `+ACK`, `+WPI`, or `-NAK` with or without a delay. */
  answer(seq: number, text: string): void {
    const open = this.#unacknowledged.get(seq);
    if (!open) return;
    this.#again = this.#again.filter((one) => one !== seq);
    if (text === "+WPI") return this.#redeliverAfter(seq, this.config.ack_wait ?? 0, open.deliveries);
    if (text.startsWith("-NAK")) return this.#redeliverAfter(seq, Number(/\d+/.exec(text) ?? 0), open.deliveries);
    open.cancel();
    this.#unacknowledged.delete(seq);
  }

  /** Sends all that there is a taker for. */
  deliver(): void {
    for (let queue = this.#nextQueue(); queue[0] !== undefined; queue = this.#nextQueue()) {
      const message = this.stream.get(queue[0]);
      const inbox = message && (this.config.deliver_subject ?? this.#nextPull());
      if (message && inbox === undefined) return;
      const seq = queue.shift() ?? 0;
      if (message && inbox !== undefined) this.#send(inbox, message);
      else this.#unacknowledged.delete(seq);
    }
  }

  #nextQueue(): number[] {
    return this.#again.length > 0 ? this.#again : this.#fresh;
  }

  /** Pulls take turns. */
  #nextPull(): string | undefined {
    for (let pull = this.#pulls.shift(); pull; pull = this.#pulls.shift()) {
      const alive = this.router.hasInterest(pull.inbox);
      if (alive && --pull.left > 0) this.#pulls.push(pull);
      else pull.cancel();
      if (alive) return pull.inbox;
    }
    return undefined;
  }

  #send(inbox: string, { subject, seq, atMs, data, headers }: StoredMessage): void {
    const { ack_policy: policy, ack_wait: waitNs = 0, headers_only: headersOnly } = this.config;
    const deliveries = (this.#unacknowledged.get(seq)?.deliveries ?? 0) + 1;
    if (policy === "explicit") this.#redeliverAfter(seq, waitNs, deliveries);
    this.#delivered = { count: this.#delivered.count + 1, seq: Math.max(seq, this.#delivered.seq) };
    this.#idle = false;
    // Half a millisecond keeps the time exact when it is read as a double.
    const position = `${deliveries}.${seq}.${this.#delivered.count}.${atMs}500000.${this.#fresh.length}`;
    const reply = `$JS.ACK.${this.stream.config.name}.${this.name}.${position}`;
    this.router.send(inbox, { subject, reply, data: headersOnly ? EMPTY : data, headers: headersOf(headers) });
  }

  #redeliverAfter(seq: number, delayNs: number, deliveries: number): void {
    this.#unacknowledged.get(seq)?.cancel();
    const cancel = this.router.clock.after(delayNs / NS_PER_MS, () => {
      this.#again.push(seq);
      this.deliver();
    });
    this.#unacknowledged.set(seq, { deliveries, cancel });
  }

  #beat(): void {
    const inbox = this.config.deliver_subject ?? "";
    if (this.#idle)
      this.router.send(inbox, statusMessage(inbox, 100, { "Nats-Last-Consumer": String(this.#delivered.count) }));
    this.#idle = true;
  }
}
