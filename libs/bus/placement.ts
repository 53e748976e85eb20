import type { Cancel } from "../platform/clock.js";
import type { Connection } from "./connection.js";

/** A cluster's nodes hear from each other every second. */
const ABSENT_AFTER_NS = 2_000_000_000;

async function lacksNode(connection: Connection, stream: string): Promise<boolean> {
  const { cluster } = await connection.api<{ cluster?: { replicas?: { current: boolean; active: number }[] } }>(
    `STREAM.INFO.${stream}`,
  );
  return (cluster?.replicas ?? []).some(({ current, active }) => !current || active > ABSENT_AFTER_NS);
}

/**
 * Creates a consumer that lives on one node, and returns its name. A cluster picks that node at random, and for minutes
 * it also picks one that has crashed, so that no answer ever comes. The result is `undefined` if there is no answer
 * within `patienceMs` while the stream lacks a node: try again, with another inbox.
 */
export async function placeConsumer(
  connection: Connection,
  stream: string,
  config: object,
  { patienceMs, timeoutMs }: { readonly patienceMs: number; readonly timeoutMs: number | undefined },
): Promise<string | undefined> {
  const request = { stream_name: stream, config: { ...config, mem_storage: true, num_replicas: 1 } };
  const created = connection.api<{ name: string }>(`CONSUMER.CREATE.${stream}`, request, timeoutMs);
  let stopLooking: Cancel | undefined;
  const misplaced = new Promise<undefined>((resolve, reject) => {
    if (!connection.transport.clustered) return;
    const look = (): void => void lacksNode(connection, stream).then((lacks) => lacks && resolve(undefined), reject);
    stopLooking = connection.platform.clock.every(patienceMs, look);
  });
  try {
    return (await Promise.race([created, misplaced]))?.name;
  } finally {
    stopLooking?.();
  }
}
