import { PARTITIONS } from "../../protocol/key.js";
import { isRoster } from "../../protocol/roster.js";
import { describeSource, distinctSources, type Source } from "../../protocol/source.js";
import { LEASE_MS, type Member, type SourceState } from "../../protocol/state.js";
import type { LiveState } from "../../runtime/membership/live-state.js";
import { canWrite } from "../../runtime/membership/writers.js";
import { clusterProblems, clustersOf, type ClusterStatus } from "./clusters.js";
import { controllersIn, controllerStatus, noticesOf, type ControllerStatus } from "./controllers.js";
import { endedWorkers, type EndedWorker } from "./faults.js";
import type { Tallies } from "./timer-index.js";

/** A member that nobody evicts is no longer listed after this long a silence. */
export const FORGOTTEN_AFTER_MS = 10 * LEASE_MS;

export interface ServiceStatus extends Pick<Member, "id" | "service" | "host" | "pid" | "joinedAtMs" | "problems"> {
  /** `silent`: its heartbeats have stopped, and nobody has evicted it yet. It is not counted as running. */
  readonly state: "active" | "draining" | "silent";
  /** If it is `silent`: the time since its last heartbeat. */
  readonly silentMs?: number;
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
  /** It waits for an optional kind that the cluster lacks, which is no problem. */
  readonly absent?: true;
}

export interface PipelineStatus {
  /** What keeps the installation from doing all of its job. A failing key is not among them. */
  readonly problems: readonly string[];
  /** Rollouts and retired controllers, in words. */
  readonly notices: readonly string[];
  readonly services: readonly ServiceStatus[];
  readonly sources: readonly SourceStatus[];
  /** Besides the controllers' own. */
  readonly clusters: readonly ClusterStatus[];
  readonly controllers: readonly ControllerStatus[];
  /** Workers' threads that a controller's code has ended of late. */
  readonly ended: readonly EndedWorker[];
}

type State = Pick<LiveState, "members" | "partitions" | "leases">;

const SERVICES = ["watcher", "reconciler", "writer"] as const;

/** Every watcher has a share of it. */
function shardedStatus(source: Source, living: readonly Member[]): SourceStatus {
  const reports = living.flatMap(({ sources }) => sources.filter((one) => one.source.id === source.id));
  const { state = "standby", problem } = reports.find((one) => one.state === "watching") ?? reports[0] ?? {};
  const description = describeSource(source);
  if (state === "standby") return { source, description, state: "unwatched" };
  return { source, description, state, problem, objects: reports.reduce((sum, { objects }) => sum + objects, 0) };
}

function sourcesOf(state: State, sources: readonly Source[], living: readonly Member[]): SourceStatus[] {
  const statuses = sources
    .filter((source) => !isRoster(source))
    .map((source): SourceStatus => {
      if (source.across) return shardedStatus(source, living);
      const holder = living.find(({ id }) => id === state.leases.get(source.id)?.value?.holder);
      const held = holder?.sources.find((one) => one.source.id === source.id);
      const description = describeSource(source);
      if (!held || held.state === "standby") return { source, description, state: "unwatched" };
      return { ...held, description, state: held.state, watcher: holder?.id };
    });
  return statuses.sort((a, b) => a.description.localeCompare(b.description));
}

function faultsOf({ name, stuck, rollout, workers }: ControllerStatus): string[] {
  // Once the halted revision has been rolled back, there is nothing left to put right.
  const halted = workers.some(({ revision }) => revision === rollout?.revision) ? rollout?.halted : undefined;
  return [
    ...stuck.map(({ reason, members }) => `${name} is stuck on ${members.join(", ")}: ${reason}`),
    ...(halted ? [`${name}: the rollout of revision ${rollout?.revision} is halted: ${halted.reason}`] : []),
  ];
}

function problemsOf(
  { sources, clusters, controllers }: Omit<PipelineStatus, "problems">,
  living: readonly Member[],
): string[] {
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
  if (!missing.includes("watcher")) problems.push(...clusterProblems(clusters));
  const writers = living.filter(({ service }) => service === "writer");
  for (const { name, retired, owners, workers } of missing.includes("reconciler") ? [] : controllers) {
    if (retired) continue;
    const free = owners.filter((owner) => owner === null).length;
    if (free > 0) problems.push(`${name}: ${free} of ${PARTITIONS} partitions have no owner.`);
    for (const revision of new Set(workers.filter(({ partitions }) => partitions > 0).map((one) => one.revision))) {
      if (writers.length > 0 && !writers.some((writer) => canWrite(writer, name, revision)))
        problems.push(`${name}: no writer has revision ${revision}. Give the writers the same code and settings.`);
    }
  }
  return problems;
}

interface Present {
  readonly member: Member;
  readonly silentMs: number;
}

function presentIn({ members }: Pick<State, "members">, nowMs: number): Present[] {
  return [...members.values()]
    .flatMap(({ value, atMs }) => (value && value.state !== "left" ? [{ member: value, silentMs: nowMs - atMs }] : []))
    .sort(
      ({ member: a }, { member: b }) =>
        SERVICES.indexOf(a.service) - SERVICES.indexOf(b.service) || a.joinedAtMs - b.joinedAtMs,
    );
}

/** The members that have neither left nor fallen silent. */
export function livingIn(state: Pick<State, "members">, nowMs: number): Member[] {
  return presentIn(state, nowMs).flatMap(({ member, silentMs }) => (silentMs > LEASE_MS ? [] : [member]));
}

function serviceStatus({ member, silentMs }: Present): ServiceStatus {
  const { id, service, host, pid, joinedAtMs, state, problems } = member;
  const life =
    silentMs > LEASE_MS || state === "left" ? { state: "silent" as const, silentMs: Math.round(silentMs) } : { state };
  return { id, service, host, pid, joinedAtMs, ...life, problems };
}

/**
 * What the heartbeats and leases say at `nowMs`, which is by the bus's clock. Without `timers`, only the keys of living
 * workers are counted.
 */
export function pipelineStatus(state: State, nowMs: number, timers?: Tallies): PipelineStatus {
  const present = presentIn(state, nowMs);
  const listed = present.filter(({ silentMs }) => silentMs <= FORGOTTEN_AFTER_MS);
  // When everything has died, the last heartbeats still say which sources and controllers are left unserved.
  const known = (listed.length > 0 ? listed : present).map(({ member }) => member);
  const living = livingIn(state, nowMs);
  const names = [...new Set([...known.flatMap(controllersIn), ...(timers?.keys() ?? [])])].sort();
  const controllers = names.map((name) =>
    controllerStatus(name, {
      leases: state.partitions.get(name)?.value,
      timers: timers && (timers.get(name) ?? new Map()),
      living,
      known,
    }),
  );
  const sources = distinctSources(known.flatMap((one) => one.sources.map(({ source }) => source)));
  const parts = {
    notices: controllers.flatMap(noticesOf),
    services: listed.map(serviceStatus),
    sources: sourcesOf(state, sources, living),
    clusters: clustersOf(state, sources, living),
    controllers,
    ended: endedWorkers(state.members, nowMs),
  };
  return { problems: problemsOf(parts, living), ...parts };
}
