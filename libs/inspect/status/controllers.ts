// Where each controller stands: who runs it, and how many of its keys sleep or fail.
import { PARTITIONS } from "../../protocol/key.js";
import type { Primaries } from "../../protocol/source.js";
import type { ControllerState, Member, PartitionLeases, Rollout } from "../../protocol/state.js";
import { stuckOf, type Stuck } from "./faults.js";
import type { Tally } from "./timer-index.js";

export interface ControllerStatus extends Primaries {
  readonly name: string;
  /** Workers are running, and no service has it: it was renamed or removed, and has left timers. */
  readonly retired?: true;
  /** For each partition: the worker that holds it, or null. */
  readonly owners: readonly (string | null)[];
  readonly workers: readonly { readonly id: string; readonly revision: string; readonly partitions: number }[];
  /** Events that the slowest worker has not yet taken into its view. Without `workers`, this and `queued` are unknown. */
  readonly lag: number;
  /** Keys that are owed a run, and runs that wait for a limit. */
  readonly queued: number;
  readonly running: number;
  readonly sleeping: number;
  readonly failing: number;
  /** Of the failing keys, those that ended a worker. */
  readonly quarantined: number;
  /** Keys with a timer, in partitions that no living worker runs. */
  readonly unattended: number;
  /** Of those, the ones whose timers cannot be read. They sleep or fail, and are counted as neither. */
  readonly unknown: number;
  /** Why it cannot do its work on some members. */
  readonly stuck: readonly Stuck[];
  /** A gradual rollout that is under way or halted. `partitions` is how many the new revision holds. */
  readonly rollout?: Rollout & { readonly partitions: number };
}

export interface ControllerFacts {
  readonly leases: PartitionLeases | undefined;
  /** By partition. Absent if TIMERS was not read. */
  readonly timers: ReadonlyMap<number, Tally> | undefined;
  readonly living: readonly Member[];
  /** The living, and those that have fallen silent. */
  readonly known: readonly Member[];
}

/** The controllers that a member serves, or is about to. */
export function controllersIn({ controllers, stuck, configured = [] }: Member): string[] {
  return [...new Set([...Object.keys({ ...controllers, ...stuck }), ...configured])];
}

/** A member of an earlier release names a controller only once it has loaded it. */
export function namesAllControllers(member: Member): boolean {
  return member.configured !== undefined || (member.problems.length === 0 && controllersIn(member).length > 0);
}

const stateIn = ({ controllers }: Member, name: string): ControllerState | undefined =>
  Object.hasOwn(controllers, name) ? controllers[name] : undefined;

/** Whether a living worker holds the partition, and runs the controller. */
export function isAttended(controller: Pick<ControllerStatus, "owners" | "workers">, partition: number): boolean {
  return controller.workers.some(({ id }) => id === controller.owners[partition]);
}

/** While no worker runs, nothing tells a controller that is gone from one that is only stopped. */
function isRetired(name: string, { living, known }: ControllerFacts): boolean {
  const workers = living.filter(({ service }) => service === "reconciler");
  return (
    workers.length > 0 &&
    workers.every(namesAllControllers) &&
    !known.some((member) => controllersIn(member).includes(name))
  );
}

export function controllerStatus(name: string, facts: ControllerFacts): ControllerStatus {
  const { leases: { partitions: leases = [], rollout } = {}, timers, living, known } = facts;
  const states = living.flatMap((member) => {
    const own = member.service === "reconciler" ? stateIn(member, name) : undefined;
    return own ? [{ id: member.id, ...own }] : [];
  });
  const owners = Array.from({ length: PARTITIONS }, (_, partition) => {
    const holder = leases[partition]?.holder;
    return living.find(({ id }) => id === holder)?.id ?? null;
  });
  const workers = states.map(({ id, revision }) => ({
    id,
    revision,
    partitions: owners.filter((owner) => owner === id).length,
  }));
  const reported = (field: "queued" | "running" | Exclude<keyof Tally, "unread">): number =>
    states.reduce((total, state) => total + (state[field] ?? 0), 0);
  const stored = (field: keyof Tally, attended: boolean): number =>
    [...(timers ?? [])].reduce(
      (total, [at, tally]) => total + (isAttended({ owners, workers }, at) === attended ? tally[field] : 0),
      0,
    );
  // Stored timers outlast the workers. Where they cannot be read, as without the key, the workers' own counts stand in.
  const count = (field: Exclude<keyof Tally, "unread">): number =>
    stored(field, false) + (timers && stored("unread", true) === 0 ? stored(field, true) : reported(field));
  const { primary, primaries } =
    [...living, ...known].map((member) => stateIn(member, name)).find((state) => state?.primary) ?? {};
  return {
    name,
    primary,
    primaries,
    retired: isRetired(name, facts) || undefined,
    owners,
    workers,
    lag: Math.max(0, ...states.map(({ lag = 0 }) => lag)),
    queued: reported("queued"),
    running: reported("running"),
    sleeping: count("sleeping"),
    failing: count("failing"),
    quarantined: count("quarantined"),
    unattended: stored("sleeping", false) + stored("failing", false) + stored("unread", false),
    unknown: stored("unread", false),
    stuck: stuckOf(name, living),
    rollout: rollout && {
      ...rollout,
      partitions: workers.reduce((sum, one) => sum + (one.revision === rollout.revision ? one.partitions : 0), 0),
    },
  };
}

/** What is worth saying about a controller, and is no problem. A halted rollout is one while its revision runs. */
export function noticesOf({ name, retired, unattended, rollout, workers }: ControllerStatus): string[] {
  if (retired) {
    const left = unattended === 1 ? "1 timer is" : `${unattended.toLocaleString("en")} timers are`;
    return [`No running service has ${name}, and ${left} left. If it is gone for good: reckon forget ${name}`];
  }
  if (!rollout) return [];
  const { revision, partitions, halted } = rollout;
  const running = workers.some((worker) => worker.revision === revision);
  if (halted && running) return [];
  const state = halted
    ? `was halted, and no worker runs it now: ${halted.reason}`
    : running
      ? `is under way, on ${partitions} of ${PARTITIONS} partitions.`
      : "has begun, and no worker runs it now.";
  return [`${name}: the rollout of revision ${revision} ${state}`];
}
