import { FORMAT } from "../protocol/format.js";
import { isLog, STREAMS } from "../protocol/subjects.js";
import type { Bus } from "./bus.js";
import { BusError, hasCode, JETSTREAM_CODES } from "./errors.js";
import type { Stream } from "./stream.js";

export interface StreamSettings {
  readonly replicas: number;
  /** The cap on each of EVENTS, DECISIONS and RESULTS, and on the others where the account requires one. */
  readonly maxBytes: number;
}

interface Limits {
  num_replicas: number;
  max_bytes: number;
  discard: "old" | "new";
}

interface StreamConfig extends Readonly<Limits> {
  readonly description?: string;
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

/**
 * The server's own eviction could drop a quiet object's only event, or a timer. So a stream with a cap refuses
 * publishes when it is full, and `CapacityGuard` covers the case in which it would still evict.
 */
function limitsFor({ replicas, maxBytes }: StreamSettings, capped: boolean): Limits {
  return { num_replicas: replicas, max_bytes: capped ? maxBytes : -1, discard: capped ? "new" : "old" };
}

/** TIMERS and STATE get a cap only in an account that requires one of every stream. */
async function cappedIfRequired(
  stream: Stream,
  capped: boolean,
  apply: (capped: boolean) => Promise<void>,
): Promise<void> {
  try {
    await apply(capped);
  } catch (error) {
    const { maxBytesRequired, maxBytesTooHigh, insufficientStorage } = JETSTREAM_CODES;
    if (!capped && hasCode(error, maxBytesRequired)) return cappedIfRequired(stream, true, apply);
    if (!hasCode(error, insufficientStorage, maxBytesTooHigh)) throw error;
    const limit = hasCode(error, maxBytesTooHigh)
      ? "the account's limit on one stream"
      : "the server's max_file_store or the account's storage";
    throw new BusError(`NATS has no room for ${stream.name}. Lower \`bus.maxBytes\`, or raise ${limit}.`);
  }
}

async function create(stream: Stream, settings: StreamSettings): Promise<StreamConfig | undefined> {
  const { connection, name, role } = stream;
  if (!stream.isManaged)
    throw new BusError(`The stream ${name} is not there yet, and this NATS user may not create it. A watcher does.`);
  try {
    await cappedIfRequired(stream, isLog(role), (capped) =>
      connection.api(`STREAM.CREATE.${name}`, {
        name,
        description: `Reckon format ${FORMAT}, id ${connection.platform.randomBytes(6).toString("hex")}`,
        subjects: [`${stream.prefix}>`],
        storage: "file",
        ...(!isLog(role) && { max_msgs_per_subject: 1 }),
        ...limitsFor(settings, capped),
      }),
    );
  } catch (error) {
    // Another service may have been quicker.
    if (!(await configOf(stream))) throw error;
  }
  return configOf(stream);
}

function updateLimits(stream: Stream, config: StreamConfig, settings: StreamSettings): Promise<void> {
  const hasCap = config.max_bytes > 0;
  return cappedIfRequired(stream, isLog(stream.role) || (hasCap && config.discard === "new"), async (capped) => {
    const limits = limitsFor(settings, capped);
    // A cap below what is stored would make the server evict the oldest messages, living or not.
    if (capped && (!hasCap || limits.max_bytes < config.max_bytes)) {
      const { bytes } = await stream.info();
      if (bytes > limits.max_bytes / 2) limits.max_bytes = hasCap ? config.max_bytes : 2 * bytes;
    }
    if (config.num_replicas !== limits.num_replicas || config.max_bytes !== limits.max_bytes)
      await stream.connection.api(`STREAM.UPDATE.${stream.name}`, { ...config, ...limits });
  });
}

async function provisionStream(stream: Stream, settings: StreamSettings): Promise<string> {
  const config = (await configOf(stream)) ?? (await create(stream, settings));
  const id = idOf(stream, config);
  stream.health.identify(config?.description);
  // The others go on under whatever limits there are, since during a deploy the watcher's configuration is not theirs.
  if (config && stream.isManaged) await updateLimits(stream, config, settings);
  return id;
}

/**
 * Creates the streams that are missing, and updates their limits. Returns a text that names this set of streams. For a
 * user that may do neither, it throws until the streams are there.
 */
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
