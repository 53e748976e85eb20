import type { Horizon, Retention } from "../../../libs/protocol/retention.js";

export const LOGS = ["events", "decisions", "results"] as const;
export type Log = (typeof LOGS)[number];

/** The part of a log that can be held back by itself: one source's events, or one controller's decisions or results. */
export interface Lane {
  readonly log: Log;
  readonly owner: string;
}

export type Positions = Pick<Horizon, Log>;

export const nameOf = ({ log, owner }: Lane): string => `${log} ${owner}`;

const own = (record: Record<string, number> | undefined, key: string): number | undefined =>
  record && Object.hasOwn(record, key) ? record[key] : undefined;

export function positionIn(positions: Positions | undefined, { log, owner }: Lane): number {
  return (log === "events" ? own(positions?.events, owner) : positions?.[log]) ?? 0;
}

/** How far a lane has been cut. */
export function cutIn({ floor, held }: Pick<Retention, "floor" | "held">, lane: Lane): number {
  return (lane.log === "events" ? undefined : own(held?.[lane.log], lane.owner)) ?? positionIn(floor, lane);
}
