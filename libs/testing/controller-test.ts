import type { TestObject } from "../cluster/memory/object-store.js";
import type { Duration } from "../sdk/duration.js";
import type { Kind } from "../sdk/kind.js";
import type { KubeObject, ObjectKey } from "../sdk/object.js";
import type { Fault, TestEvent, TestLog, TestRun, TestTimer, Triggered, WriteFault } from "./records.js";
import type { AdmitOptions, TestAdmission } from "./webhooks.js";

/** Lets an object literal have any fields besides its type and metadata. */
export type Given = TestObject | (TestObject & Readonly<Record<string, unknown>>);

export interface TestOptions<Deps = unknown> {
  /** What the cluster holds at the start. Each is stored as it is given, status included. */
  readonly objects?: readonly Given[];
  /** As in the configuration file. For a `moduleSetting`, give the function. */
  readonly settings?: Readonly<Record<string, unknown>>;
  /** Where the virtual clock starts. Default: 2025-01-01T00:00:00Z. */
  readonly now?: Date | string;
  /** Fixes every random number and generated name. Default: 1. */
  readonly seed?: number;
  /** As after a restart of unchanged code: `objects` trigger nothing. By default each arrives as a create. */
  readonly resumed?: boolean;
  /** Throws when an object of a kind with `versions` would lose data in a round trip through them. Default: true. */
  readonly roundTrips?: boolean;
  /** The kinds of `optional` inputs that the cluster lacks at the start. */
  readonly missing?: readonly Kind[];
  /** By fleet: its clusters at the start, all ready. An object with `metadata.cluster` is in that cluster. */
  readonly fleets?: Readonly<Record<string, readonly string[]>>;
  /** The kinds that every cluster serves, for the controller's `families`. */
  readonly served?: readonly Kind[];
  /** What effects get as `deps`. If it is given, `setup` is not called. Otherwise the first `step` calls it. */
  readonly deps?: Deps;
}

export interface TestClusterState {
  /** The fleet that it joins, if the controller has several. */
  readonly fleet?: string;
  /** Writes to a cluster that is not ready fail. Default: as before, or true. */
  readonly ready?: boolean;
  readonly labels?: Readonly<Record<string, string>>;
}

/** One cluster in memory. */
export interface TestCluster {
  /** Adds an object, status included. It must not exist yet. */
  create(object: Given): Triggered;
  /** Edits any part of an object, status included, with a merge patch. */
  update(object: Given, patch: object): Triggered;
  /** A forced server-side apply by someone else. The field manager defaults to `test`. */
  apply(object: Given, options?: { readonly fieldManager?: string }): Triggered;
  /** Adds or replaces an object exactly as it is given, even its generation and `deletionTimestamp`. */
  put(object: Given): Triggered;
  /** An object with finalizers is only marked, unless `force` is set. */
  delete(object: Given, options?: { readonly force?: boolean }): Triggered;
  /** A copy of the stored object. The namespace defaults to `default`. */
  get<T extends KubeObject>(kind: Kind<T>, name: string, namespace?: string): T | undefined;
  list<T extends KubeObject>(kind: Kind<T>): T[];
}

/** One controller on its own cluster. Nothing runs until `step`, `settle` or `advance` is called. */
export interface ControllerTest extends TestCluster {
  /** Another cluster. It keeps its objects when it leaves its fleet. */
  in(cluster: string): TestCluster;
  /** Adds a cluster to a fleet, or changes one. */
  setCluster(name: string, state?: TestClusterState): Triggered;
  removeCluster(name: string): Triggered;
  /** Queues a key, whatever the triggers would say. */
  enqueue(key: ObjectKey): void;
  /** Makes the next matching write fail. */
  failWrite(fault?: WriteFault): void;
  /** Makes the next `ctx.fetch` fail. */
  failFetch(fault?: Fault): void;
  /** Installs or removes the CRD of an `optional` input. Its objects go with it. */
  setServed(kind: Kind, served: boolean): void;
  /** Aborts the `signal` that `setup` got. A later run calls `setup` again, as a new worker would. */
  stop(): void;
  /** The metrics that `setup` made, as `/metrics` shows them. */
  metrics(): Promise<string>;

  /** Makes one run, if a key is queued or due. */
  step(): Promise<TestRun | undefined>;
  /** Runs until no key is queued or due, and gives those runs. Only a limit moves the clock. It throws on a busy loop. */
  settle(): Promise<TestRun[]>;
  /** Moves the clock on, settling at each timer on the way, and gives those runs. */
  advance(duration: Duration): Promise<TestRun[]>;
  /** Passes an object through the controller's webhooks. Nothing is stored. */
  admit<T extends Given>(object: T, options?: AdmitOptions): Promise<TestAdmission<T>>;

  readonly now: Date;
  readonly runs: readonly TestRun[];
  readonly events: readonly TestEvent[];
  /** Of runs, triggers and webhooks. */
  readonly logs: readonly TestLog[];
  /** Soonest first. */
  readonly timers: readonly TestTimer[];
}
