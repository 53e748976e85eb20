import type { Cancel, Clock } from "../../platform/clock.js";
import { NS_PER_MS } from "../consume.js";
import type { ReceivedMessage } from "../transport.js";
import { EMPTY, MemoryMessage, statusMessage } from "./memory-message.js";
import { matcherFor, type Matcher, type StoredMessage, type StoredStream } from "./stored-stream.js";

export interface ConsumerConfig {
  readonly durable_name?: string;
  readonly filter_subject: string;
  readonly deliver_policy: "all" | "new" | "last_per_subject" | "by_start_sequence" | "by_start_time";
  readonly opt_start_seq?: number;
  readonly opt_start_time?: string;
  readonly ack_policy: "none" | "explicit";
  readonly ack_wait?: number;
  readonly inactive_threshold?: number;
  readonly headers_only?: boolean;
}

/** What a consumer needs of its server. */
export interface Router {
  readonly clock: Clock;
  hasInterest(inbox: string): boolean;
  send(inbox: string, message: ReceivedMessage): void;
}

export interface PullRequest {
  readonly batch: number;
  readonly max_bytes?: number;
  readonly expires: number;
  readonly idle_heartbeat?: number;
}

interface Pull {
  readonly inbox: string;
  messages: number;
  bytes: number;
  /** Nothing was delivered to it since its last heartbeat was due. */
  idle: boolean;
  cancel: Cancel;
}

/** A JetStream consumer that is pulled from. */
export class Consumer {
  readonly #matches: Matcher;
  /** Positions that have not been delivered yet, and those that are to be delivered again. */
  #fresh: number[];
  #again: number[] = [];
  readonly #unacknowledged = new Map<number, { deliveries: number; cancel: Cancel }>();
  #pulls: Pull[] = [];
  #delivered = { count: 0, seq: 0 };
  #cancelRemoval: Cancel | undefined;

  constructor(
    readonly name: string,
    readonly stream: StoredStream,
    readonly config: ConsumerConfig,
    private readonly router: Router,
    /** Called after `inactive_threshold` without a pull. */
    private readonly onInactive = (): void => undefined,
  ) {
    const { deliver_policy: policy, opt_start_seq: startSeq = 1, opt_start_time: time } = config;
    const sinceMs = time === undefined ? 0 : Date.parse(time);
    this.#matches = matcherFor(config.filter_subject);
    this.#fresh = stream
      .after(policy === "new" ? stream.lastSeq : startSeq - 1, this.#matches)
      .filter((one) => (policy === "last_per_subject" ? stream.lastOn(one.subject) === one : one.atMs >= sinceMs))
      .map(({ seq }) => seq);
    this.#removeIfInactive();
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
    this.#cancelRemoval?.();
    for (const { cancel } of [...this.#unacknowledged.values(), ...this.#pulls]) cancel();
  }

  /** As `stop`, and those who are pulling are told. */
  delete(): void {
    this.stop();
    for (const { inbox } of this.#pulls) this.router.send(inbox, statusMessage(inbox, 409));
  }

  stored({ subject, seq }: StoredMessage): void {
    if (!this.#matches(subject)) return;
    this.#fresh.push(seq);
    this.deliver();
  }

  pull(inbox: string, { batch, max_bytes: bytes = Infinity, expires, idle_heartbeat: beat }: PullRequest): void {
    const { clock } = this.router;
    const pull: Pull = { inbox, messages: batch, bytes, idle: true, cancel() {} };
    this.#cancelRemoval?.();
    this.#pulls.push(pull);
    this.deliver();
    if (!this.#pulls.includes(pull)) return;
    const expiresAtMs = clock.monotonicMs() + expires / NS_PER_MS;
    pull.idle = true;
    pull.cancel = clock.every((beat ?? expires) / NS_PER_MS, () => {
      if (!beat || clock.monotonicMs() >= expiresAtMs || !this.router.hasInterest(inbox))
        return this.#endPull(pull, 408);
      if (pull.idle)
        this.router.send(inbox, statusMessage(inbox, 100, { "Nats-Last-Consumer": String(this.#delivered.count) }));
      pull.idle = true;
    });
  }

  /** `text` is `+ACK`, `+WPI`, or `-NAK` with or without a delay. */
  answer(seq: number, text: string): void {
    const open = this.#unacknowledged.get(seq);
    if (!open) return;
    if (this.#again.length > 0) this.#again = this.#again.filter((one) => one !== seq);
    if (text === "+WPI") return this.#redeliverAfter(seq, this.config.ack_wait ?? 0, open.deliveries);
    if (text.startsWith("-NAK")) return this.#redeliverAfter(seq, Number(/\d+/.exec(text) ?? 0), open.deliveries);
    open.cancel();
    this.#unacknowledged.delete(seq);
  }

  /** Sends all that there is a taker for. */
  deliver(): void {
    for (let pull = this.#pulls[0]; pull; pull = this.#pulls[0]) {
      const queue = this.#again.length > 0 ? this.#again : this.#fresh;
      const seq = queue[0];
      if (seq === undefined) return;
      const message = this.stream.get(seq);
      if (!message) this.#unacknowledged.delete(queue.shift() ?? 0);
      else if (this.router.hasInterest(pull.inbox)) this.#offer(pull, message, queue);
      else this.#endPull(pull);
    }
  }

  #offer(pull: Pull, { subject, seq, atMs, data, headers }: StoredMessage, queue: number[]): void {
    const { ack_policy: policy, ack_wait: waitNs = 0, headers_only: headersOnly } = this.config;
    const deliveries = (this.#unacknowledged.get(seq)?.deliveries ?? 0) + 1;
    const pending = this.#fresh.length - (queue === this.#fresh ? 1 : 0);
    // Half a millisecond keeps the time exact when it is read as a double.
    const position = `${deliveries}.${seq}.${this.#delivered.count + 1}.${atMs}500000.${pending}`;
    const reply = `$JS.ACK.${this.stream.config.name}.${this.name}.${position}`;
    const message = new MemoryMessage(subject, headersOnly ? EMPTY : data, reply, headers);
    if (message.size() > pull.bytes) return this.#endPull(pull, 409);

    queue.shift();
    if (policy === "explicit") this.#redeliverAfter(seq, waitNs, deliveries);
    this.#delivered = { count: this.#delivered.count + 1, seq: Math.max(seq, this.#delivered.seq) };
    this.router.send(pull.inbox, message);
    pull.idle = false;
    pull.bytes -= message.size();
    if (--pull.messages === 0 || pull.bytes === 0) this.#endPull(pull);
    // Pulls take turns.
    else if (this.#pulls.length > 1) this.#pulls.push(this.#pulls.shift() ?? pull);
  }

  #endPull(pull: Pull, status?: number): void {
    const { inbox, messages, cancel } = pull;
    cancel();
    this.#pulls = this.#pulls.filter((other) => other !== pull);
    if (status) this.router.send(inbox, statusMessage(inbox, status, { "Nats-Pending-Messages": String(messages) }));
    this.#removeIfInactive();
  }

  #removeIfInactive(): void {
    const { inactive_threshold: afterNs } = this.config;
    if (afterNs && this.#pulls.length === 0)
      this.#cancelRemoval = this.router.clock.after(afterNs / NS_PER_MS, this.onInactive);
  }

  #redeliverAfter(seq: number, delayNs: number, deliveries: number): void {
    this.#unacknowledged.get(seq)?.cancel();
    const cancel = this.router.clock.after(delayNs / NS_PER_MS, () => {
      this.#again.push(seq);
      this.deliver();
    });
    this.#unacknowledged.set(seq, { deliveries, cancel });
  }
}
