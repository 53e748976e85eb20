import type { Cancel } from "../platform/clock.js";
import type { Connection } from "./connection.js";
import { BusError, hasCode, JETSTREAM_CODES, UnavailableError } from "./errors.js";
import type { ReplicaGroup } from "./node-watch.js";
import type { RetryOptions } from "./retry.js";
import type { Stream } from "./stream.js";

/** A cluster's nodes hear from each other every second. */
const ABSENT_AFTER_NS = 2_000_000_000;
const FIRST_LOOK_MS = 200;

export interface Placed {
  readonly name: string;
  /** The node of a cluster that holds it. */
  readonly node: string | undefined;
}

async function lacksNode({ connection, name }: Stream): Promise<boolean> {
  const { cluster } = await connection.apiOnce<{ cluster?: ReplicaGroup }>(`STREAM.INFO.${name}`);
  return (cluster?.replicas ?? []).some(
    ({ current, offline, active }) => !current || offline || active > ABSENT_AFTER_NS,
  );
}

/** It never rejects: the server also removes a consumer that nobody pulls from. */
export async function deleteConsumer(connection: Connection, stream: string, consumer: string): Promise<void> {
  await connection.apiOnce(`CONSUMER.DELETE.${stream}.${consumer}`, undefined, 2000).catch(() => undefined);
}

/**
 * Creates a consumer that lives on one node. A cluster picks that node at random, and for minutes
 * it also picks one that has crashed, so that no answer ever comes. So while the stream lacks a node, an attempt is
 * given up early. Each attempt has a name of its own, by which it is deleted if it fails.
 */
export function placeConsumer(stream: Stream, config: object, options: RetryOptions): Promise<Placed> {
  const { connection } = stream;
  const { clustered } = connection.transport;
  let attempts = 0;

  async function attempt(timeoutMs: number): Promise<Placed> {
    const name = connection.newId();
    const request = { stream_name: stream.name, config: { ...config, name, mem_storage: true, num_replicas: 1 } };
    let stopLooking: Cancel | undefined;
    try {
      const { cluster } = await new Promise<{ cluster?: ReplicaGroup }>((resolve, reject) => {
        connection.apiOnce<object>(`CONSUMER.CREATE.${stream.name}.${name}`, request, timeoutMs).then(resolve, reject);
        if (!clustered) return;
        const giveUp = (): void => reject(new UnavailableError(`No NATS server took a consumer of ${stream.name}.`));
        const lookMs = FIRST_LOOK_MS * 1.3 ** attempts++;
        stopLooking = connection.platform.clock.every(lookMs, () => {
          lacksNode(stream).then(
            (lacks) => lacks && giveUp(),
            () => undefined,
          );
        });
      });
      return { name, node: clustered ? cluster?.leader : undefined };
    } catch (error) {
      if (error instanceof UnavailableError) void deleteConsumer(connection, stream.name, name);
      // A node that is stopping or starting refuses in many ways, and the next attempt may go to another.
      const passing = clustered
        ? !hasCode(error, JETSTREAM_CODES.streamNotFound)
        : hasCode(error, JETSTREAM_CODES.tooManyConsumers);
      if (!passing || !(error instanceof BusError) || error instanceof UnavailableError) throw error;
      throw new UnavailableError(error.message, error.code);
    } finally {
      stopLooking?.();
    }
  }
  return stream.health.withRetries(attempt, options);
}
