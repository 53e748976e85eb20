import { LEASE_MS } from "../../libs/protocol/state.js";
import { randomFor } from "./random.js";

export const SERVICES = ["watcher", "reconciler", "writer"] as const;
export type ServiceName = (typeof SERVICES)[number];

/** These present every object as a create, which would repair, and so hide, a trigger or timer lost before them. */
const FRESH_STARTS = ["nats-empty", "nats-older", "deploy"] as const;
const SERVER_FAULTS = {
  api: ["api-restart", "api-compact"],
  nats: ["nats-kill", "nats-full", "garbage"],
} as const;
const SERVICE_FAULTS = ["kill", "term", "freeze", "api-silence", "api-cut", "nats-silence", "nats-cut"] as const;

export type FaultKind = (
  typeof FRESH_STARTS | typeof SERVICE_FAULTS | typeof SERVER_FAULTS.api | typeof SERVER_FAULTS.nats
)[number];
export const FAULT_KINDS: readonly FaultKind[] = [
  ...SERVICE_FAULTS,
  ...SERVER_FAULTS.api,
  ...SERVER_FAULTS.nats,
  ...FRESH_STARTS,
];

/** Faults with a script and checks of their own, for G11 and G12. Each has an act to itself, under the usual edits. */
export const DRILL_KINDS = [
  "keys-compute",
  "slow-filter",
  "key-exits",
  "key-spins",
  "key-exhausts",
  "key-kills",
  "key-polls",
  "short-pauses",
  "long-effects",
  "sealed-timer",
  "sealed-decision",
  "cluster-unreachable",
  "crd-missing",
  "mass-deletion",
  "large-objects",
  "bad-revision",
  "ordered-deploys",
  "selector-rollback",
] as const;
/** `upgrade` needs a build of the first release, so it is never dealt. */
export type DrillKind = (typeof DRILL_KINDS)[number] | "upgrade";

/** Faults of one lane follow each other. Those of different lanes overlap. */
export type Lane = ServiceName | keyof typeof SERVER_FAULTS;

export interface Fault {
  readonly kind: FaultKind;
  readonly lane: Lane | "all";
  /** From the end of the act's opening. */
  readonly atMs: number;
  readonly lastsMs: number;
  /** Chooses the replica or the stream, by its remainder. */
  readonly choice: number;
}

/** A stretch of edits and faults. After each, everything is healed and must converge. */
export interface Act {
  readonly lengthMs: number;
  readonly opening?: Fault;
  readonly faults: readonly Fault[];
  /** It takes as long as it takes, whatever `lengthMs` says. */
  readonly drill?: { readonly kind: DrillKind; readonly choice: number };
}

const ACT_MS = 20_000;
/** What a drill counts for. */
const DRILL_MS = 25_000;
/** Time for a restart and a takeover, before the lane's next fault. */
const RECOVERY_MS = 1500;

/** The same arguments always give the same acts. Faults are dealt from shuffled decks, so each gets its turn. */
export function scheduleFor(seed: number, totalMs: number, kinds: readonly FaultKind[] = FAULT_KINDS): Act[] {
  const random = randomFor(seed, "faults");
  const dealer = <T>(cards: readonly T[]): (() => T | undefined) => {
    let deck: T[] = [];
    return () => (deck.length > 0 ? deck : (deck = random.shuffled(cards))).pop();
  };
  const wanted = (some: readonly FaultKind[]): FaultKind[] => some.filter((kind) => kinds.includes(kind));
  const nextOpening = dealer([...wanted(FRESH_STARTS), undefined]);
  const lanes = [
    ...SERVICES.map((lane) => ({ lane, next: dealer(wanted(SERVICE_FAULTS)), longestGapMs: 7000 })),
    // A server's fault stops all work, so those are rarer.
    ...(["api", "nats"] as const).map((lane) => ({
      lane,
      next: dealer(wanted(SERVER_FAULTS[lane])),
      longestGapMs: 24_000,
    })),
  ];
  const fault = (kind: FaultKind, lane: Fault["lane"], atMs: number): Fault => {
    const outlastsLease = kind === "freeze" || (kind.endsWith("silence") && random.chance(0.6));
    const lastsMs = outlastsLease ? random.between(LEASE_MS + 1000, LEASE_MS * 2) : random.between(100, 2500);
    return { kind, lane, atMs, lastsMs, choice: random.between(0, 6) };
  };

  const count = Math.max(1, Math.round(totalMs / ACT_MS));
  const lengthMs = Math.round(totalMs / count);
  return Array.from({ length: count }, () => {
    const opening = nextOpening();
    const faults: Fault[] = [];
    for (const { lane, next, longestGapMs } of lanes) {
      for (let atMs = random.between(0, longestGapMs); atMs < lengthMs; atMs += random.between(0, longestGapMs)) {
        const kind = next();
        if (!kind) break;
        faults.push(fault(kind, lane, atMs));
        atMs += faults.at(-1)!.lastsMs + RECOVERY_MS;
      }
    }
    return { lengthMs, opening: opening && fault(opening, "all", 0), faults: faults.sort((a, b) => a.atMs - b.atMs) };
  });
}

export const drillAct = (kind: DrillKind, choice: number): Act => ({
  lengthMs: DRILL_MS,
  faults: [],
  drill: { kind, choice },
});

/** Random faults and drills by turns, with half of the time each. If only drills are wanted, each is played at least once. */
export function actsFor(
  seed: number,
  totalMs: number,
  kinds: readonly (FaultKind | DrillKind)[] = [...FAULT_KINDS, ...DRILL_KINDS],
): Act[] {
  const faults = FAULT_KINDS.filter((kind) => kinds.includes(kind));
  const deck = randomFor(seed, "drills").shuffled(DRILL_KINDS.filter((kind) => kinds.includes(kind)));
  const fitting = Math.floor(totalMs / DRILL_MS / (faults.length > 0 ? 2 : 1));
  const count = deck.length === 0 ? 0 : faults.length > 0 ? fitting : Math.max(fitting, deck.length);
  const drills = Array.from({ length: count }, (_, index) =>
    drillAct(deck[index % deck.length]!, seed + Math.floor(index / deck.length)),
  );
  if (faults.length === 0) return drills;
  const acts = scheduleFor(seed, totalMs - count * DRILL_MS, faults);
  return [...acts.flatMap((act, index) => [act, ...drills.slice(index, index + 1)]), ...drills.slice(acts.length)];
}
