import type { Bus } from "../../bus/bus.js";
import { WrongSequenceError } from "../../bus/errors.js";
import { FORMAT } from "../../protocol/format.js";
import { installationSchema, memberSchema, type Installation } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import type { Logger } from "../host/logger.js";
import type { Departure } from "./heartbeat.js";

/** What a process remembers of its last membership. */
export interface Memory {
  readonly installation: Installation;
  readonly memberId: string;
  /** Set by the supervisor, if the membership ended with its thread. */
  readonly departure?: Departure;
  /** The last heartbeat that the bus confirmed. */
  readonly beat: number;
  /** The last heartbeat that it read back, with the bus's time. */
  readonly seen: { readonly seq: number; readonly atMs: number } | undefined;
  /** The last positions that the bus confirmed, in STATE and in the streams that checkpoints point into. */
  readonly confirmed: Readonly<Record<(typeof CHECKED)[number], number>>;
}

const CHECKED = ["events", "decisions", "results", "state"] as const;
/** A departed member's record is removed after an hour. This allows for the clock of whoever removes it. */
const KEPT_AT_LEAST_MS = 1_800_000;
/** How far the clocks of the bus's servers may differ. */
const SERVER_SKEW_MS = 10_000;

/**
 * Whether a member's record may be missing because it grew old. An older store that others have written to since
 * gives itself away by a message that is later than our heartbeat in time, and not in position.
 */
async function mayBeTidiedAway({ state }: Bus, seen: Memory["seen"]): Promise<boolean> {
  const newest = await state.last(">");
  if (!seen || !newest || newest.atMs - seen.atMs < KEPT_AT_LEAST_MS) return false;
  for await (const [first] of state.scan({ from: { sinceMs: seen.atMs + SERVER_SKEW_MS }, headersOnly: true }))
    if (first) return first.seq > seen.seq;
  return true;
}

/** A crash of the server's machine can cut each stream short by itself, so each is checked. */
async function hasGoneBack(bus: Bus, { memberId, beat, seen, confirmed }: Memory): Promise<boolean> {
  const cutShort = await Promise.all(CHECKED.map(async (name) => (await bus[name].info()).lastSeq < confirmed[name]));
  if (cutShort.includes(true)) return true;
  const { value: member } = await bus.state.read(subjects.member(memberId), memberSchema);
  return member ? member.beat < beat : !(await mayBeTidiedAway(bus, seen));
}

/**
 * Finds the installation's generation, and starts a new one if the bus has lost data. A store restored from an older
 * disk looks sound by itself; what gives it away is that it lacks a message that it once confirmed.
 */
export async function settleGeneration(
  bus: Bus,
  streams: string,
  memory: Memory | undefined,
  log: Logger,
): Promise<Installation> {
  const wentBack = memory !== undefined && (await hasGoneBack(bus, memory));
  for (;;) {
    const { value: stored, seq } = await bus.state.read(subjects.installation, installationSchema);
    // If it is newer than what this process knew, another service has already noticed.
    const sound = stored?.streams === streams && !(wentBack && stored.atMs <= memory.installation.atMs);
    if (!sound) {
      const atMs = Math.max(bus.platform.clock.nowMs(), (memory?.installation.atMs ?? 0) + 1, (stored?.atMs ?? 0) + 1);
      const fresh: Installation = { v: FORMAT, generation: bus.platform.randomBytes(6).toString("hex"), streams, atMs };
      await bus.state.publish(subjects.installation, fresh, { expect: seq }).catch(ignoreLostRace);
      continue;
    }
    if (memory && memory.installation.generation !== stored.generation) {
      const cause = stored.replaced ? `Cluster "${stored.replaced}" was replaced or restored` : "The bus has lost data";
      log.warn(`${cause}. Starting afresh: every source is listed again and every object arrives as a create`);
    }
    return stored;
  }
}

/** Ends a generation whose log describes another history of this cluster, unless someone else has just ended it. */
export async function endGeneration(bus: Bus, generation: string, replaced: string): Promise<void> {
  const { value: stored, seq } = await bus.state.read(subjects.installation, installationSchema);
  if (stored?.generation !== generation) return;
  const atMs = Math.max(bus.platform.clock.nowMs(), stored.atMs + 1);
  const fresh: Installation = { ...stored, generation: bus.platform.randomBytes(6).toString("hex"), replaced, atMs };
  await bus.state.publish(subjects.installation, fresh, { expect: seq }).catch(ignoreLostRace);
}

/** For a compare-and-set whose loser only needs to look again. */
export function ignoreLostRace(error: unknown): undefined {
  if (error instanceof WrongSequenceError) return undefined;
  throw error;
}
