import type { Horizon, Retention } from "../../../libs/protocol/retention.js";
import type { Hold } from "./holds.js";
import { laterOf } from "./horizon.js";
import { cutIn, nameOf, positionIn, type Lane } from "./lane.js";

type Reach = (hold: Hold) => number;

export interface Cut extends Pick<Retention, "held"> {
  readonly floor: Horizon;
  /** The lanes that stop short of the horizon, by name. */
  readonly short: ReadonlyMap<string, Lane & { readonly position: number }>;
  /** The controllers whose checkpoints it overtakes. */
  readonly overtaken: ReadonlySet<string>;
}

/**
 * Cuts every lane at the horizon, or where a hold stops it. `reach` says how far a hold lets its lane be cut, and
 * `reachOnceLost` says so for one that an earlier cut has overtaken.
 */
export function cutAt(
  before: Pick<Retention, "floor" | "held">,
  horizon: Horizon,
  holds: readonly Hold[],
  reach: Reach,
  reachOnceLost: Reach,
): Cut {
  const wanted = laterOf(before.floor, horizon);
  const short = new Map<string, Lane & { position: number }>();
  for (const hold of holds) {
    const { log, owner } = hold;
    const from = cutIn(before, hold);
    const lost = hold.position < from;
    // Nobody will go on from a lost position in EVENTS. In the other logs, later decisions may be open behind it.
    if (lost && log === "events") continue;
    const position = Math.max(from, lost ? reachOnceLost(hold) : reach(hold));
    if (position >= positionIn(wanted, hold)) continue;
    const name = nameOf(hold);
    if (position < (short.get(name)?.position ?? Infinity)) short.set(name, { log, owner, position });
  }

  const within = (log: Lane["log"]): Record<string, number> =>
    Object.fromEntries([...short.values()].flatMap((lane) => (lane.log === log ? [[lane.owner, lane.position]] : [])));
  const floor = { ...wanted, events: { ...wanted.events, ...within("events") } };
  const held = [...short.values()].some(({ log }) => log !== "events")
    ? { decisions: within("decisions"), results: within("results") }
    : undefined;
  const isOvertaken = (hold: Hold): boolean =>
    hold.position >= cutIn(before, hold) && hold.position < cutIn({ floor, held }, hold);
  return { floor, held, short, overtaken: new Set(holds.filter(isOvertaken).map(({ controller }) => controller)) };
}
