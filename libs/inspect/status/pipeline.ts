import { PARTITIONS } from "../../protocol/key.js";
import { describeSource, type Source } from "../../protocol/source.js";
import { LEASE_MS, type ControllerState, type Member, type SourceState } from "../../protocol/state.js";
import type { LiveState } from "../../runtime/membership/live-state.js";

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
}

export interface PipelineStatus {
  /** What keeps the installation from doing all of its job. A failing key is not among them. */
  readonly problems: readonly string[];
  readonly services: readonly ServiceStatus[];
  readonly sources: readonly SourceStatus[];
  readonly controllers: readonly ControllerStatus[];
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
  const leases = state.partitions.get(name)?.value?.partitions ?? [];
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
  };
}

function problemsOf({ sources, controllers }: Omit<PipelineStatus, "problems">, living: readonly Member[]): string[] {
  if (living.length === 0) return ["No service is running. Start them with: reckon run"];
  const missing = SERVICES.filter((name) => living.every(({ service }) => service !== name));
  const problems = [
    ...missing.map((name) => `No ${name} is running. Start one with: reckon ${name}`),
    ...living.flatMap(({ id, problems }) => problems.map((problem) => `${id}: ${problem}`)),
  ];
  for (const { state, description } of missing.includes("watcher") ? [] : sources)
    if (state === "unwatched") problems.push(`No watcher holds ${description}.`);
  const writers = living.filter(({ service }) => service === "writer");
  for (const { name, owners, workers } of missing.includes("reconciler") ? [] : controllers) {
    const free = owners.filter((owner) => owner === null).length;
    if (free > 0) problems.push(`${name}: ${free} of ${PARTITIONS} partitions have no owner.`);
    for (const revision of new Set(workers.filter(({ partitions }) => partitions > 0).map((one) => one.revision))) {
      if (writers.length > 0 && writers.every((writer) => writer.controllers[name]?.revision !== revision))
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
      return [{ member: value, state: nowMs - atMs > LEASE_MS ? ("silent" as const) : value.state }];
    })
    .sort(
      ({ member: a }, { member: b }) =>
        SERVICES.indexOf(a.service) - SERVICES.indexOf(b.service) || a.joinedAtMs - b.joinedAtMs,
    );
  const known = present.map(({ member }) => member);
  const living = present.filter(({ state }) => state !== "silent").map(({ member }) => member);
  const names = [...new Set(known.flatMap(({ controllers }) => Object.keys(controllers)))].sort();
  const parts = {
    services: present.map(({ member: { id, service, host, pid, joinedAtMs, problems }, state }) => ({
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
  };
  return { problems: problemsOf(parts, living), ...parts };
}
