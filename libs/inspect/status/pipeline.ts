import { PARTITIONS } from "../../protocol/key.js";
import { describeSource, type Source } from "../../protocol/source.js";
import { LEASE_MS, type ControllerState, type Member, type Rollout, type SourceState } from "../../protocol/state.js";
import type { LiveState } from "../../runtime/membership/live-state.js";
import { canWrite } from "../../runtime/membership/writers.js";
import { endedWorkers, stuckOf, type EndedWorker, type Stuck } from "./faults.js";

/** A member that nobody evicts is no longer listed after this long a silence. */
export const FORGOTTEN_AFTER_MS = 10 * LEASE_MS;

export interface ServiceStatus extends Pick<Member, "id" | "service" | "host" | "pid" | "joinedAtMs" | "problems"> {
  /** `silent`: its heartbeats have stopped, and nobody has evicted it yet. It is not counted as running. */
  readonly state: "active" | "draining" | "silent";
}

export interface SourceStatus {
  readonly source: Source;
  /** `pods in kube-system with app=web`. */
  readonly description: string;
  /** `unwatched`: no living watcher holds it. */
  readonly state: Exclude<SourceState["state"], "standby"> | "unwatched";
  readonly watcher?: string;
  readonly objects?: number;
  readonly problem?: string;
}

export interface ControllerStatus {
  readonly name: string;
  /** The ID of the source of its `for` kind. */
  readonly primary?: string;
  /** For each partition: the worker that holds it, or null. */
  readonly owners: readonly (string | null)[];
  readonly workers: readonly { readonly id: string; readonly revision: string; readonly partitions: number }[];
  /** Events that the slowest worker has not yet taken into its view. The counts below are sums over the workers. */
  readonly lag: number;
  readonly queued: number;
  readonly running: number;
  readonly sleeping: number;
  readonly failing: number;
  /** Of the failing keys, those that ended a worker. */
  readonly quarantined: number;
  /** Why it cannot do its work on some members. */
  readonly stuck: readonly Stuck[];
  /** A gradual rollout that is under way or halted. `partitions` is how many the new revision holds. */
  readonly rollout?: Rollout & { readonly partitions: number };
}

export interface PipelineStatus {
  /** What keeps the installation from doing all of its job. A failing key is not among them. */
  readonly problems: readonly string[];
  readonly services: readonly ServiceStatus[];
  readonly sources: readonly SourceStatus[];
  readonly controllers: readonly ControllerStatus[];
  /** Workers' threads that a controller's code has ended of late. */
  readonly ended: readonly EndedWorker[];
}

type State = Pick<LiveState, "members" | "partitions" | "leases">;

const SERVICES = ["watcher", "reconciler", "writer"] as const;

function sourcesOf(state: State, known: readonly Member[], living: readonly Member[]): SourceStatus[] {
  const sources = new Map(known.flatMap((member) => member.sources.map(({ source }) => [source.id, source] as const)));
  const statuses = [...sources.values()].map((source): SourceStatus => {
    const holder = living.find(({ id }) => id === state.leases.get(source.id)?.value?.holder);
    const held = holder?.sources.find((one) => one.source.id === source.id);
    const description = describeSource(source);
    if (!held || held.state === "standby") return { source, description, state: "unwatched" };
    return { ...held, description, state: held.state, watcher: holder?.id };
  });
  return statuses.sort((a, b) => a.description.localeCompare(b.description));
}

function controllerOf(
  name: string,
  state: State,
  known: readonly Member[],
  living: readonly Member[],
): ControllerStatus {
  const workers = living.flatMap(({ id, service, controllers }) => {
    const own = service === "reconciler" ? new Map(Object.entries(controllers)).get(name) : undefined;
    return own ? [{ id, ...own }] : [];
  });
  const { partitions: leases = [], rollout } = state.partitions.get(name)?.value ?? {};
  const owners = Array.from({ length: PARTITIONS }, (_, partition) => {
    const holder = leases[partition]?.holder;
    return living.find(({ id }) => id === holder)?.id ?? null;
  });
  const sum = (field: keyof ControllerState & keyof ControllerStatus): number =>
    workers.reduce((total, worker) => total + Number(worker[field] ?? 0), 0);
  return {
    name,
    primary: [...living, ...known].map(({ controllers }) => controllers[name]?.primary).find(Boolean),
    owners,
    workers: workers.map(({ id, revision }) => ({
      id,
      revision,
      partitions: owners.filter((owner) => owner === id).length,
    })),
    lag: Math.max(0, ...workers.map(({ lag = 0 }) => lag)),
    queued: sum("queued"),
    running: sum("running"),
    sleeping: sum("sleeping"),
    failing: sum("failing"),
    quarantined: sum("quarantined"),
    stuck: stuckOf(name, living),
    rollout: rollout && {
      ...rollout,
      partitions: owners.filter((owner) =>
        workers.some(({ id, revision }) => id === owner && revision === rollout.revision),
      ).length,
    },
  };
}

function faultsOf({ name, stuck, rollout, workers }: ControllerStatus): string[] {
  // Once the halted revision has been rolled back, there is nothing left to put right.
  const halted = workers.some(({ revision }) => revision === rollout?.revision) ? rollout?.halted : undefined;
  return [
    ...stuck.map(({ reason, members }) => `${name} is stuck on ${members.join(", ")}: ${reason}`),
    ...(halted ? [`${name}: the rollout of revision ${rollout?.revision} is halted: ${halted.reason}`] : []),
  ];
}

function problemsOf({ sources, controllers }: Omit<PipelineStatus, "problems">, living: readonly Member[]): string[] {
  if (living.length === 0) return ["No service is running. Start them with: reckon run"];
  const missing = SERVICES.filter((name) => living.every(({ service }) => service !== name));
  // A member that is stuck, or whose rollout is halted, may give the same reason for not being ready.
  const reasons = controllers.flatMap(({ stuck, rollout }) =>
    [...stuck, rollout?.halted].flatMap((one) => one?.reason || []),
  );
  const faults = controllers.flatMap(faultsOf);
  const isTold = (problem: string): boolean =>
    reasons.some((reason) => problem.endsWith(reason) && faults.some((fault) => fault.endsWith(reason)));
  const problems = [
    ...missing.map((name) => `No ${name} is running. Start one with: reckon ${name}`),
    ...faults,
    ...living.flatMap(({ id, problems }) =>
      problems.filter((one) => !isTold(one)).map((problem) => `${id}: ${problem}`),
    ),
  ];
  for (const { state, description } of missing.includes("watcher") ? [] : sources)
    if (state === "unwatched") problems.push(`No watcher holds ${description}.`);
  const writers = living.filter(({ service }) => service === "writer");
  for (const { name, owners, workers } of missing.includes("reconciler") ? [] : controllers) {
    const free = owners.filter((owner) => owner === null).length;
    if (free > 0) problems.push(`${name}: ${free} of ${PARTITIONS} partitions have no owner.`);
    for (const revision of new Set(workers.filter(({ partitions }) => partitions > 0).map((one) => one.revision))) {
      if (writers.length > 0 && !writers.some((writer) => canWrite(writer, name, revision)))
        problems.push(`${name}: no writer has revision ${revision}. Give the writers the same code and settings.`);
    }
  }
  return problems;
}

/** What the heartbeats and leases say at `nowMs`, which is by the bus's clock. */
export function pipelineStatus(state: State, nowMs: number): PipelineStatus {
  const present = [...state.members.values()]
    .flatMap(({ value, atMs }) => {
      if (!value || value.state === "left") return [];
      return [
        {
          member: value,
          forgotten: nowMs - atMs > FORGOTTEN_AFTER_MS,
          state: nowMs - atMs > LEASE_MS ? ("silent" as const) : value.state,
        },
      ];
    })
    .sort(
      ({ member: a }, { member: b }) =>
        SERVICES.indexOf(a.service) - SERVICES.indexOf(b.service) || a.joinedAtMs - b.joinedAtMs,
    );
  const listed = present.filter(({ forgotten }) => !forgotten);
  // When everything has died, the last heartbeats still say which sources and controllers are left unserved.
  const known = (listed.length > 0 ? listed : present).map(({ member }) => member);
  const living = present.filter(({ state }) => state !== "silent").map(({ member }) => member);
  const names = [
    ...new Set(known.flatMap(({ controllers, stuck }) => Object.keys({ ...controllers, ...stuck }))),
  ].sort();
  const parts = {
    services: listed.map(({ member: { id, service, host, pid, joinedAtMs, problems }, state }) => ({
      id,
      service,
      host,
      pid,
      joinedAtMs,
      state,
      problems,
    })),
    sources: sourcesOf(state, known, living),
    controllers: names.map((name) => controllerOf(name, state, known, living)),
    ended: endedWorkers(state.members, nowMs),
  };
  return { problems: problemsOf(parts, living), ...parts };
}
