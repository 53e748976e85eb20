// Judges what a NATS allows against what the configuration needs. It does no I/O.
import { isLog, STREAMS, type StreamName } from "../../protocol/subjects.js";
import { failed, listed, ok, unknown, warning, type Verdict } from "./finding.js";
import type { Greeting, ServerStorage } from "./nats-servers.js";

export interface StoredStream {
  readonly config: { name: string; max_bytes: number; num_replicas: number; storage: string };
  readonly state: { readonly bytes: number };
  readonly cluster?: { readonly leader?: string; readonly replicas?: readonly { name: string; current: boolean }[] };
}

/** A limit of -1 is none. */
interface Tier {
  readonly streams: number;
  readonly limits: {
    readonly max_storage: number;
    readonly max_streams: number;
    readonly max_consumers: number;
    readonly storage_max_stream_bytes?: number;
    readonly max_bytes_required?: boolean;
  };
}

export interface Account extends Tier {
  readonly domain?: string;
  /** Limits by the number of copies, as `R1` and `R3`, in place of the account's own. */
  readonly tiers?: Readonly<Record<string, Tier>>;
}

export interface Needs {
  readonly replicas: number;
  readonly maxBytes: number;
  /** How many watchers, reconcilers and writers there are together. */
  readonly members: number;
  /** The installation's streams that are there already. */
  readonly streams: ReadonlyMap<StreamName, StoredStream>;
}

const MIB = 2 ** 20;
/** A large value is stored in at most this many pieces, each of `max_payload` less the room for headers. */
const [MOST_PIECES, HEADER_ROOM] = [4096, 4096];

export function size(bytes: number): string {
  const [unit, name] = bytes >= 1024 * MIB ? [1024 * MIB, "Gi"] : bytes >= MIB ? [MIB, "Mi"] : [1024, "Ki"];
  return `${Number((bytes / unit).toFixed(2))}${name}`;
}

export function judgeVersion(servers: readonly Greeting[], account: Account | undefined): Verdict {
  const holders = servers.filter(({ jetstream, domain }) => jetstream && (!account || domain === account.domain));
  if (holders.length === 0) {
    const message = "No server at this address holds the streams itself, so their version is not known.";
    return unknown(message, "Give --nats a server of the JetStream domain.");
  }
  const versions = [...new Set(holders.map(({ version }) => version))];
  const old = versions.filter((version) => /^([01]\.|2\.[0-8]\.)/.test(version));
  return old.length > 0
    ? failed(`It is ${listed(old)}.`, "Upgrade to 2.9 or later.")
    : ok(`It is ${listed(versions)}.`);
}

export function judgePayload(maxPayload: number): Verdict {
  const largest = Math.max(maxPayload - HEADER_ROOM, 0) * MOST_PIECES;
  if (largest >= 64 * MIB) return ok(`It is ${size(maxPayload)}. Larger values are stored in pieces.`);
  return (largest < 3 * MIB ? failed : warning)(
    `It is ${size(maxPayload)}, so no object or run over ${size(largest)} can be stored.`,
    "Raise max_payload in the server's configuration to its default, 1MB.",
  );
}

export function judgeStreams({ streams, replicas }: Needs): Verdict {
  const named = (test: (stream: StoredStream) => boolean): string =>
    listed([...streams.values()].filter(test).map(({ config }) => config.name));
  const leaderless = named(({ cluster }) => cluster !== undefined && !cluster.leader);
  if (leaderless) return failed(`No server leads ${leaderless}.`, "Start the NATS servers that are down.");
  // Publishers stop a little before 90%.
  const full = named(({ config, state }) => config.max_bytes > 0 && state.bytes > 0.8 * config.max_bytes);
  if (full) return warning(`Over 80% full, and work stops at 90%: ${full}.`, "Raise `bus.maxBytes`.");
  const behind = named(({ cluster }) => cluster?.replicas?.some(({ current }) => !current) ?? false);
  if (behind && replicas > 1) return warning(`A copy lags: ${behind}.`, "Start the NATS servers that are down.");
  return ok(
    `${streams.size} of ${STREAMS.length} are there${streams.size < STREAMS.length ? ". The first start makes the rest" : ""}.`,
  );
}

/** `seen` servers with JetStream have answered. The cluster has at most `atMost` running. */
export function judgeReplicas({ replicas, streams }: Needs, seen: number, atMost: number): Verdict {
  const copies = Math.max(0, ...[...streams.values()].map(({ config }) => config.num_replicas));
  if (replicas === 1 && Math.max(seen, copies) >= 3)
    return warning("`bus.replicas` is 1, so the loss of one server of the cluster loses the streams.", "Set it to 3.");
  if (replicas <= Math.max(seen, copies, 1)) return ok(`There are enough servers for ${replicas}.`);
  if (replicas > atMost) {
    const message = `\`bus.replicas\` is ${replicas}, and NATS has ${atMost === 1 ? "one server" : `at most ${atMost} servers`}.`;
    return failed(message, `Lower it, or run ${replicas} servers as a cluster.`);
  }
  return unknown(
    `\`bus.replicas\` is ${replicas}, and only ${seen} of the servers can be seen from here.`,
    "Give --nats all of them, apart by commas.",
  );
}

const tierOf = (account: Account, { replicas }: Needs): Tier | undefined =>
  account.tiers ? account.tiers[`R${replicas}`] : account;

function cappedStreams(account: Account | undefined, needs: Needs): StreamName[] {
  const required = account && tierOf(account, needs)?.limits.max_bytes_required;
  return STREAMS.filter((role) => isLog(role) || required || (needs.streams.get(role)?.config.max_bytes ?? 0) > 0);
}

/** `others` are the account's streams besides the installation's. */
export function judgeAccount(account: Account, needs: Needs, others: readonly StoredStream[]): Verdict {
  const { replicas, maxBytes, members, streams } = needs;
  const tier = tierOf(account, needs);
  if (!tier) {
    const fix = `Set \`bus.replicas\` to one of its tiers: ${listed(Object.keys(account.tiers ?? {}))}.`;
    return failed(`The account has no tier R${replicas}.`, fix);
  }
  const {
    max_storage: storage,
    max_streams: most,
    max_consumers: consumers,
    storage_max_stream_bytes: each = -1,
  } = tier.limits;
  // A tier counts a stream once, and an account without tiers counts each copy.
  const rivals = others.filter(({ config }) => !account.tiers || config.num_replicas === replicas);
  const weigh = (bytes: number, copies: number): number => bytes * (account.tiers ? 1 : copies);
  const taken = rivals
    .filter(({ config }) => config.storage === "file")
    .reduce((sum, { config, state }) => sum + weigh(Math.max(config.max_bytes, state.bytes), config.num_replicas), 0);
  const perByte = weigh(cappedStreams(account, needs).length, replicas);
  const problems: [string, string][] = [];
  if (storage >= 0 && taken + perByte * maxBytes > storage) {
    const free = Math.max(storage - taken, 0);
    const lower = free / perByte >= MIB ? `, or lower \`bus.maxBytes\` to ${Math.floor(free / perByte / MIB)}Mi` : "";
    problems.push([
      `The streams reserve ${size(perByte * maxBytes)}, and the account has ${size(free)} for them.`,
      `Raise the account's max_file to ${size(taken + perByte * maxBytes)}${lower}.`,
    ]);
  }
  if (each > 0 && maxBytes > each)
    problems.push([
      `A stream may hold ${size(each)}.`,
      "Lower `bus.maxBytes` to that, or raise disk_max_stream_bytes.",
    ]);
  if (most > 0 && streams.size < STREAMS.length && rivals.length + STREAMS.length > most) {
    const total = rivals.length + STREAMS.length;
    problems.push([`The account may have ${most} streams, and needs ${total}.`, `Raise its max_streams to ${total}.`]);
  }
  // Each service follows STATE. A deploy adds services, and each makes more consumers for short reads.
  const scarce: [string, string] = [
    `A stream may have ${consumers} consumers, and ${members} services keep one each on STATE.`,
    `Raise the account's max_consumers to ${4 * members}.`,
  ];
  if (consumers > 0 && consumers <= members) problems.push(scarce);
  if (problems.length > 0)
    return failed(problems.map(([cause]) => cause).join(" "), problems.map(([, fix]) => fix).join(" "));
  if (consumers > 0 && consumers < 4 * members) return warning(...scarce);
  return ok(
    `Its limits allow ${STREAMS.length} streams that reserve ${size(perByte * maxBytes)}, and their consumers.`,
  );
}

/** A server tells an account nothing of its own `max_file_store`. Only its monitoring port does. */
export function judgeServerStorage(
  needs: Needs,
  account: Account | undefined,
  servers: readonly ServerStorage[],
): Verdict {
  const { replicas, maxBytes, streams } = needs;
  const capped = cappedStreams(account, needs);
  const reservedFor = (role: StreamName): number => {
    const { max_bytes: bytes = 0, num_replicas: copies = 0 } = streams.get(role)?.config ?? {};
    return copies >= replicas ? Math.max(bytes, 0) : 0;
  };
  const more = capped.reduce((sum, role) => sum + Math.max(maxBytes - reservedFor(role), 0), 0);
  if (more === 0) return ok(`The streams have reserved their ${size(capped.length * maxBytes)}.`);
  const free = servers.map(({ config, reserved_storage: reserved }) => Math.max(config.max_storage - reserved, 0));
  const needed = `The streams have yet to reserve ${size(more)} on ${replicas === 1 ? "the server" : `each of ${replicas} servers`}`;
  if (free.filter((bytes) => bytes >= more).length >= replicas) return ok(`${needed}, and there is room.`);
  if (free.some((bytes) => bytes < more))
    return failed(
      `${needed}, and ${size(Math.min(...free))} is free.`,
      "Lower `bus.maxBytes`, or raise the server's max_file_store.",
    );
  return unknown(
    `${needed}. Only a server's monitoring port tells whether it has that.`,
    "Give each with --nats-monitor, such as http://127.0.0.1:8222. Or run this again after the first start.",
  );
}
