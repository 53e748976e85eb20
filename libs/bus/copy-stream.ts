// Pipes one server's snapshot of a stream into another's restore, which keeps every message's position and time.
import { EventEmitter, on } from "node:events";
import type { Connection } from "./connection.js";
import { BusError, errorFromApi, type ApiError } from "./errors.js";
import type { Stream } from "./stream.js";
import type { ReceivedMessage } from "./transport.js";

/** The last answer comes once the server has unpacked the whole stream. */
const SILENCE_MS = 120_000;
const END_OF_SNAPSHOT = [undefined, 0, 204];

interface Inbox {
  readonly subject: string;
  next(): Promise<ReceivedMessage>;
  close(): void;
}

function openInbox({ transport, platform, signal }: Connection): Inbox {
  const [subject, events] = [transport.newInbox(), new EventEmitter()];
  const messages = on(events, "message", { signal });
  const subscription = transport.subscribe(subject, (message) => events.emit("message", message));
  return {
    subject,
    async next() {
      const silence = new BusError("NATS fell silent during the copy. Look at its log, and run this again.");
      const cancel = platform.clock.after(SILENCE_MS, () => events.emit("error", silence));
      try {
        return ((await messages.next()).value as [ReceivedMessage])[0];
      } catch (error) {
        throw signal.aborted ? signal.reason : error;
      } finally {
        cancel();
      }
    },
    close() {
      subscription.unsubscribe();
      void messages.return?.();
    },
  };
}

/** The target must lack the stream. Consumers are left behind, since the services make their own. */
export async function copyStream(from: Stream, to: Stream, replicas: number): Promise<void> {
  const [chunks, answers] = [openInbox(from.connection), openInbox(to.connection)];
  try {
    const { config, state } = await from.connection.apiOnce<{ config: object; state: object }>(
      `STREAM.SNAPSHOT.${from.name}`,
      { deliver_subject: chunks.subject, no_consumers: true, chunk_size: 64 * 1024 },
    );
    const { deliver_subject: subject } = await to.connection.apiOnce<{ deliver_subject: string }>(
      `STREAM.RESTORE.${to.name}`,
      { config: { ...config, num_replicas: replicas }, state },
      SILENCE_MS,
    );
    for (let isLast = false; !isLast;) {
      const { data, reply, headers } = await chunks.next();
      if (!END_OF_SNAPSHOT.includes(headers?.code))
        throw new BusError(`NATS broke off the snapshot of ${from.name} (status ${headers?.code}). Run this again.`);
      isLast = data.length === 0;
      to.connection.send(subject, data, answers.subject);
      const answer = (await answers.next()).string();
      const error = answer.startsWith("{") ? (JSON.parse(answer) as { error?: ApiError }).error : undefined;
      if (error) throw errorFromApi(`Restoring ${to.name}`, error);
      if (answer.startsWith("-ERR")) throw new BusError(`Restoring ${to.name}: ${answer}`);
      if (reply) from.connection.send(reply);
    }
  } finally {
    chunks.close();
    answers.close();
  }
}
