import { MemoryMessage } from "../../libs/bus/memory/memory-message.js";
import type { BusEndpoint, Envelope, ReceivedMessage } from "../../libs/bus/transport.js";

/** A way to a bus on which a test can lose or rewrite chosen messages. Each rule is used up by the first that it picks. */
export class LossyEndpoint implements BusEndpoint {
  readonly description = "lossy";
  /** While set, nothing gets through in either direction. Without a `leader`, pings still do. */
  lacking: "link" | "leader" | undefined;
  readonly #requests: ((subject: string) => boolean)[] = [];
  readonly #answers: ((subject: string) => boolean)[] = [];
  readonly #refusals: { picks: (subject: string) => boolean; error: object }[] = [];
  readonly #received: ((message: ReceivedMessage) => boolean)[] = [];

  constructor(
    private readonly inner: BusEndpoint,
    private readonly clustered = false,
  ) {}

  /** Whether every rule has been used. */
  get spent(): boolean {
    return [this.#requests, this.#answers, this.#refusals, this.#received].every((rules) => rules.length === 0);
  }

  loseRequest(part: string): void {
    this.#requests.push((subject) => subject.includes(part));
  }

  /** The request is carried out. */
  loseAnswer(part: string): void {
    this.#answers.push((subject) => subject.includes(part));
  }

  /** The request does not reach the server, and gets this error of JetStream's. */
  refuse(part: string, error: object): void {
    this.#refusals.push({ picks: (subject) => subject.includes(part), error });
  }

  loseDelivery(subjectEnd: string): void {
    this.#received.push(({ subject }) => subject.endsWith(subjectEnd));
  }

  async connect(clientName: string): ReturnType<BusEndpoint["connect"]> {
    const transport = await this.inner.connect(clientName);
    const listeners = new Map<string, (message: ReceivedMessage) => void>();
    const publish = (subject: string, data: string | Uint8Array, envelope: Envelope): void => {
      const { reply = "" } = envelope;
      if (this.lacking || useUp(this.#requests, (picks) => picks(subject))) return;
      if (useUp(this.#answers, (picks) => picks(subject))) this.#received.push((answer) => answer.subject === reply);
      const refusal = useUp(this.#refusals, ({ picks }) => picks(subject));
      if (!refusal) return transport.publish(subject, data, envelope);
      const answer = new MemoryMessage(reply, JSON.stringify({ error: refusal.error }));
      setImmediate(() => listeners.get(reply.replace(/[^.]+$/, "*"))?.(answer));
    };
    return {
      ...transport,
      clustered: this.clustered,
      ping: () => (this.lacking === "link" ? new Promise(() => undefined) : transport.ping()),
      publish,
      subscribe: (subject, onMessage) => {
        listeners.set(subject, onMessage);
        const hear = (message: ReceivedMessage): void => {
          if (!this.lacking && !useUp(this.#received, (picks) => picks(message))) onMessage(message);
        };
        return transport.subscribe(subject, hear);
      },
    };
  }
}

function useUp<Rule>(rules: Rule[], applies: (rule: Rule) => boolean): Rule | undefined {
  const at = rules.findIndex(applies);
  return at < 0 ? undefined : rules.splice(at, 1)[0];
}
