import { BusFullError } from "../../bus/errors.js";
import type { PublishOptions, Stream } from "../../bus/stream.js";
import type { Readiness } from "../host/readiness.js";

const RETRY_MS = 250;

/** Publishes, waiting for as long as the stream is full. Compaction makes room, so nothing needs to be dropped. */
export async function publishWithBackpressure(
  stream: Stream,
  readiness: Readiness,
  subject: string,
  value: unknown,
  options: PublishOptions,
): Promise<number> {
  const topic = `room in ${stream.name}`;
  for (let waited = false; ; waited = true) {
    try {
      const seq = await stream.publish(subject, value, options);
      if (waited) readiness.clear(topic);
      return seq;
    } catch (error) {
      if (!(error instanceof BusFullError)) throw error;
      // The connection itself may have ended for lack of room. Trying again would then never yield.
      stream.connection.signal.throwIfAborted();
      readiness.fail(
        topic,
        `${stream.name} is full. Waiting for compaction; if this lasts, raise \`bus.maxBytes\` or the server's storage.`,
      );
      await stream.connection.platform.clock.pause(RETRY_MS, stream.connection.signal);
    }
  }
}
