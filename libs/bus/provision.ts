import { FORMAT } from "../protocol/format.js";
import { isLog, STREAMS } from "../protocol/subjects.js";
import type { Bus } from "./bus.js";
import { BusError, hasCode, JETSTREAM_CODES } from "./errors.js";
import type { Stream } from "./stream.js";

export interface StreamSettings {
  readonly replicas: number;
  /** The cap on each of EVENTS, DECISIONS and RESULTS. */
  readonly maxBytes: number;
}

interface StreamConfig {
  readonly description?: string;
  readonly num_replicas: number;
  readonly max_bytes: number;
}

const [CREATION_POLL_MS, CREATION_POLLS] = [10, 500];

/**
 * Waits for a stream that another service is still creating. NATS 2.9 lists a stream before it has a store, and dies
 * of a message get or an update until then. Such a stream has Go's zero time as its time of creation.
 */
async function configOf({ connection, name }: Stream): Promise<StreamConfig | undefined> {
  try {
    for (let polls = 0; polls < CREATION_POLLS; polls++) {
      const { config, created } = await connection.api<{ config: StreamConfig; created: string }>(
        `STREAM.INFO.${name}`,
      );
      if (!created.startsWith("0001-")) return config;
      await connection.platform.clock.pause(CREATION_POLL_MS);
    }
  } catch (error) {
    if (hasCode(error, JETSTREAM_CODES.streamNotFound)) return undefined;
    throw error;
  }
  throw new BusError(`NATS has not finished creating the stream ${name}. Look at its log.`);
}

function idOf(stream: Stream, config: StreamConfig | undefined): string {
  const [, format, id] = /^Reckon format (\d+), id (\w+)$/.exec(config?.description ?? "") ?? [];
  if (id === undefined)
    throw new BusError(`The stream ${stream.name} is not Reckon's. Choose another \`name\` in the configuration.`);
  if (Number(format) > FORMAT)
    throw new BusError(
      `The stream ${stream.name} has format ${format}, and this release reads ${FORMAT}. Upgrade Reckon.`,
    );
  return id;
}

async function provisionStream(stream: Stream, settings: StreamSettings): Promise<string> {
  const { connection, name, role } = stream;
  const lastValueOnly = !isLog(role);
  const limits = { num_replicas: settings.replicas, max_bytes: lastValueOnly ? -1 : settings.maxBytes };
  let config = await configOf(stream);
  if (!config) {
    try {
      await connection.api(`STREAM.CREATE.${name}`, {
        name,
        description: `Reckon format ${FORMAT}, id ${connection.platform.randomBytes(6).toString("hex")}`,
        subjects: [`${stream.prefix}>`],
        storage: "file",
        // The server's own eviction could drop a quiet object's only event, so a full log refuses publishes instead.
        // `CapacityGuard` covers the case in which it would still evict.
        ...(lastValueOnly ? { max_msgs_per_subject: 1, discard: "old" } : { discard: "new" }),
        ...limits,
      });
    } catch (error) {
      if (hasCode(error, JETSTREAM_CODES.insufficientStorage)) {
        throw new BusError(
          `NATS has no room for ${name}. Lower \`bus.maxBytes\`, or raise the server's max_file_store.`,
        );
      }
      // Another service may have been quicker.
      if (!(await configOf(stream))) throw error;
    }
    config = await configOf(stream);
  }
  const id = idOf(stream, config);
  stream.health.identify(config?.description);
  // Lowering the cap below what is stored would make the server evict the oldest events, living or not.
  if (
    limits.max_bytes > 0 &&
    config &&
    limits.max_bytes < config.max_bytes &&
    (await stream.info()).bytes > limits.max_bytes / 2
  ) {
    limits.max_bytes = config.max_bytes;
  }
  if (config?.num_replicas !== limits.num_replicas || config.max_bytes !== limits.max_bytes) {
    await connection.api(`STREAM.UPDATE.${name}`, { ...config, ...limits });
  }
  return id;
}

/** Creates the streams that are missing, and updates their limits. Returns a text that names this set of streams. */
export async function provision(bus: Bus, settings: StreamSettings): Promise<string> {
  const ids: string[] = [];
  for (const role of STREAMS) ids.push(await provisionStream(bus[role], settings));
  return ids.join("-");
}

/** For commands that only read: throws, with the fix, unless the installation is there and this release can read it. */
export async function requireInstallation(bus: Bus): Promise<void> {
  const config = await configOf(bus.state);
  if (config) return void idOf(bus.state, config);
  const { streams } = await bus.connection.api<{ streams: string[] | null }>("STREAM.NAMES");
  const others = (streams ?? [])
    .filter((name) => name.endsWith("_DECISIONS"))
    .map((name) => name.replace(/_DECISIONS$/, ""));
  throw new BusError(
    `This NATS has no installation named "${bus.options.installation}". ` +
      (others.length > 0
        ? `It has: ${others.join(", ")}. Choose one with --name or --config.`
        : "Start one with: reckon run"),
  );
}
