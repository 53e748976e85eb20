import { createHash } from "node:crypto";
import { keyOf, parseKey, partitionOf } from "./key.js";
import { isByOwner } from "./source.js";

export const STREAMS = ["events", "decisions", "results", "timers", "state"] as const;
export type StreamName = (typeof STREAMS)[number];

/** A log keeps history, up to a cap. The other streams keep the last message of each subject. */
export const isLog = (stream: StreamName): boolean => stream !== "timers" && stream !== "state";

/** Keeps a subject well inside the server's limit on a protocol line. */
const LONGEST_TOKEN = 600;

/** Any text as one subject token. Different texts give different tokens; the message holds the real name. */
export function token(text: string): string {
  if (text === "") return "~";
  const escaped = text.replace(/[^A-Za-z0-9_-]/g, (unit) => {
    const code = unit.charCodeAt(0);
    return code < 0x100 ? `~${code.toString(16).padStart(2, "0")}` : `~u${code.toString(16).padStart(4, "0")}`;
  });
  return escaped.length <= LONGEST_TOKEN ? escaped : `~h${createHash("sha256").update(escaped).digest("hex")}`;
}

function keyTokens(key: string, partition: number | "*" = partitionOf(key)): string {
  const { cluster, namespace = "", name } = parseKey(key);
  const shard = cluster === undefined ? "" : `${token(cluster)}.`;
  return `${partition}.${shard}${token(namespace)}.${token(name)}`;
}

/**
 * Subjects within a stream. The bus puts `reckon.<installation>.<stream>.` before each. Source IDs, controller names,
 * revisions and member IDs are single tokens by construction.
 */
export const subjects = {
  /**
   * EVENTS: one subject for each object, and one for the source's markers. In a source that is partitioned by owner,
   * the key does not tell the partition. Without one, this is then a filter for all of the object's subjects.
   */
  event: (source: string, key: string, partition?: number): string =>
    `${source}.${keyTokens(key, partition ?? (isByOwner(source) ? "*" : undefined))}`,
  /** A shard's has as many tokens as its objects' subjects, so that one filter has them all. */
  marker: (source: string, shard?: string): string =>
    shard === undefined ? `${source}.marker` : `${source}.marker.${token(shard)}.~.~`,
  source: (source: string, shard?: string): string =>
    shard === undefined ? `${source}.>` : `${source}.*.${token(shard)}.*.*`,
  shardMarkers: (source: string): string => `${source}.marker.>`,
  sourcePartition: (source: string, partition: number): string => `${source}.${partition}.>`,
  allMarkers: "*.marker",

  /** DECISIONS: writers consume `write`; `record` holds runs that wrote nothing, and notes. */
  decisions: (controller: string, revision: string, lane: "write" | "record" | "*"): string =>
    `${controller}.${revision}.${lane}`,
  /** RESULTS: addressed to the worker that decided. */
  results: (controller: string, worker: string): string => `${controller}.${worker}`,
  /** Everything of one controller in DECISIONS, RESULTS or TIMERS. */
  controller: (controller: string): string => `${controller}.>`,

  /** TIMERS: one message for each key. */
  timer: (controller: string, key: string): string => `${controller}.${keyTokens(key)}`,
  partitionTimers: (controller: string, partition: number): string => `${controller}.${partition}.>`,

  /** STATE: one message for each subject. Everything under `live` is followed by every service. */
  live: "live.>",
  installation: "live.installation",
  member: (id: string): string => `live.member.${id}`,
  partitionLeases: (controller: string): string => `live.partitions.${controller}`,
  lease: (name: string): string => `live.lease.${name}`,
  checkpoint: (controller: string, partition: number | "*"): string => `checkpoint.${controller}.${partition}`,
  allCheckpoints: "checkpoint.>",
  retention: "retention",
  copied: "copied",
  memo: (controller: string, key: string): string => `effects.${controller}.${keyTokens(key)}`,
  memos: (controller: string): string => `effects.${controller}.>`,
  allMemos: "effects.>",
  limit: (controller: string, name: string): string => `limit.${controller}.${token(name)}`,

  /** In any stream: the pieces of a message too large for the server. */
  chunk: (id: string): string => `~chunk.${id}`,
  allChunks: "~chunk.*",
} as const;

function untoken(text: string): string {
  return text
    .replace(/^~$/, "")
    .replace(/~(?:u([0-9a-f]{4})|([0-9a-f]{2}))/g, (_, long?: string, short?: string) =>
      String.fromCharCode(Number.parseInt(long ?? short ?? "", 16)),
    );
}

/** The shard in an EVENTS subject, if its source has shards. */
export function shardInSubject(subject: string): string | undefined {
  const tokens = subject.split(".");
  return tokens.length === 5 ? untoken(tokens[2] ?? "") : undefined;
}

/** The key in an EVENTS or TIMERS subject; `undefined` if it was too long to be spelt out there. */
export function keyIn(subject: string): string | undefined {
  const [name = "", namespace = "", cluster] = subject.split(".").slice(2).map(untoken).reverse();
  const key = keyOf({ cluster, namespace, name });
  const partition = isByOwner(subject.slice(0, subject.indexOf("."))) ? partitionIn(subject) : undefined;
  return subject.endsWith(`.${keyTokens(key, partition)}`) ? key : undefined;
}

/** The partition in an EVENTS or TIMERS subject; `undefined` for a marker. */
export function partitionIn(subject: string): number | undefined {
  const partition = Number.parseInt(subject.slice(subject.indexOf(".") + 1), 10);
  return Number.isNaN(partition) ? undefined : partition;
}
