import { ObjectStore, type TestObject } from "../cluster/memory/object-store.js";
import { planController, sameKind } from "../core/controller/plan.js";
import { checkedKey, type Routing } from "../core/keys/triggers.js";
import { seededRandom } from "../core/run/random.js";
import type { Controller } from "../sdk/controller.js";
import { delayMs } from "../sdk/duration.js";
import type { Kind } from "../sdk/kind.js";
import { applyMergePatch } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";
import type { ControllerTest, TestCluster, TestOptions } from "./controller-test.js";
import { MemoryWorker } from "./memory-worker.js";
import { MemoryWriter } from "./memory-writer.js";
import { Outside } from "./outside.js";
import { recordingLog, type TestLog, type TestRun, type TestTimer, type Triggered } from "./records.js";
import { KitRosters } from "./rosters.js";
import { KitVersions } from "./versions.js";
import { callWebhooks } from "./webhooks.js";

/** More runs of one key than this at one instant are a busy loop. */
const MOST_RUNS_OF_A_KEY = 1000;

function showRoutings(routings: readonly Routing[]): Triggered {
  const delays = new Map<string, number>();
  const backoffReset: string[] = [];
  for (const request of routings.flatMap(({ requests }) => requests)) {
    const { key } = request;
    if (request.type === "reset-backoff") backoffReset.push(key);
    else delays.set(key, Math.min(delays.get(key) ?? Infinity, request.type === "after" ? request.delayMs : 0));
  }
  const enqueued = [...delays].map(([key, delayMs]) => ({ key, delayMs }));
  return { enqueued, backoffReset, dropped: routings.flatMap(({ dropped }) => dropped) };
}

/**
 * Runs a controller with the same core code as a worker, on a virtual clock and with no servers. Bad settings throw at
 * once.
 */
export function testController<Deps = unknown>(
  controller: Controller<KubeObject, unknown, Deps>,
  options: TestOptions<NoInfer<Deps>> = {},
): ControllerTest {
  const plan = planController(controller, { settings: options.settings });
  let clockMs = new Date(options.now ?? "2025-01-01T00:00:00Z").getTime();
  if (Number.isNaN(clockMs))
    throw new RangeError(`now is not a time. Use a Date, or text like "2025-01-01T00:00:00Z".`);
  const [runs, logs]: [TestRun[], TestLog[]] = [[], []];
  const [nowMs, log] = [(): number => clockMs, (line: TestLog): void => void logs.push(line)];

  const random = seededRandom(options.seed ?? 1);
  const outside: Outside = new Outside(plan, {
    given: options.deps === undefined ? undefined : { deps: options.deps },
    log: recordingLog(log),
    enqueue: (key) => worker.enqueue(key),
    nowMs,
    moveClockTo: (atMs) => void (clockMs = atMs),
  });
  const worker = new MemoryWorker(plan, {
    nowMs,
    random,
    log,
    outside,
    send: (writes, settle) => writer.send(writes, settle),
    fetch: (target) => writer.fetch(target, inVersionOf),
  });
  const untriggered: ReturnType<MemoryWorker["fold"]> = [];
  let routings: Routing[] | undefined;
  const trigger = (): void => {
    for (const [source, event] of untriggered.splice(0)) routings?.push(worker.trigger(source, event));
  };
  const rosters = new KitRosters(plan, options.served ?? [], (source) => worker.isAbsent(source));
  const foldRosters = (): void => {
    rosters.want(worker.wanted);
    for (const [roster, entries] of rosters.entries()) untriggered.push(...worker.foldRoster(roster, entries));
    if (routings) trigger();
  };
  const versions = new KitVersions(plan, options.roundTrips ?? true);
  /** What has been stored, by the test or the controller, since round trips were last checked. */
  const unchecked: KubeObject[] = [];
  const checkStored = (): void => unchecked.splice(0).forEach((object) => versions.check(object));
  const storable = (object: TestObject): TestObject => {
    const apiVersion = versions.keptAs(object);
    if (apiVersion !== object.apiVersion) versions.check(object);
    return versions.as(apiVersion, object);
  };
  const stored = (ref: TestObject): KubeObject | undefined => cluster.get({ ...ref, apiVersion: versions.keptAs(ref) });
  const inVersionOf = (ref: TestObject): KubeObject | undefined => {
    const object = stored(ref);
    return object && versions.as(ref.apiVersion, object);
  };
  const cluster: ObjectStore = new ObjectStore({
    kinds: [...plan.inputs, ...plan.grants, ...plan.fetches].map(({ kind }) => kind).concat(options.served ?? []),
    nowMs,
    onChange(type, object) {
      untriggered.push(...worker.fold({ type, object, applied: cluster.appliedTo(object) }));
      if (type !== "delete") unchecked.push(object);
      if (routings) trigger();
    },
  });
  const writer = new MemoryWriter(cluster, plan);

  for (const kind of options.missing ?? []) worker.setServed(kind, false);
  // As in production, no trigger sees a partial view: all the initial objects are in the views before any fires.
  for (const object of options.objects ?? []) cluster.put(storable(object));
  for (const [fleet, names] of Object.entries(options.fleets ?? {}))
    for (const name of names) rosters.set(name, { fleet });
  foldRosters();
  checkStored();
  if (options.resumed) untriggered.length = 0;
  routings = [];
  trigger();

  const change = (make: () => unknown): Triggered => {
    routings = [];
    make();
    checkStored();
    return showRoutings(routings);
  };
  const existing = (ref: TestObject): KubeObject => {
    const object = stored(ref);
    if (!object) throw new Error(`There is no ${cluster.idOf(ref)}. Create it first.`);
    return object;
  };
  const timers = (): TestTimer[] =>
    worker.timers
      .flatMap(({ key, dueAtMs, attempt }) =>
        dueAtMs === undefined ? [] : [{ key, dueAt: new Date(dueAtMs), attempt }],
      )
      .sort((a, b) => a.dueAt.getTime() - b.dueAt.getTime());

  async function step(): Promise<TestRun | undefined> {
    const run = await worker.step();
    if (run) runs.push(run);
    foldRosters();
    checkStored();
    return run;
  }

  async function settle(): Promise<TestRun[]> {
    const [first, counts] = [runs.length, new Map<string, number>()];
    for (let run = await step(); run; run = await step()) {
      const count = (counts.get(run.key) ?? 0) + 1;
      counts.set(run.key, count);
      if (count < MOST_RUNS_OF_A_KEY) continue;
      const last = JSON.stringify({ outcome: run.outcome, writes: run.writes });
      throw new Error(`${plan.name} never comes to rest: ${run.key} ran ${count} times. The last run: ${last}`);
    }
    return runs.slice(first);
  }

  function clusterNamed(name: string | undefined): TestCluster {
    const there = <T extends TestObject>(object: T): T =>
      name === undefined ? object : { ...object, metadata: { ...object.metadata, cluster: name } };
    return {
      create: (object) =>
        change(() => {
          if (stored(there(object)))
            throw new Error(`${cluster.idOf(there(object))} already exists. Use update or put.`);
          cluster.put(storable(there(object)));
        }),
      update: (ref, patch) =>
        change(() => {
          const before = existing(there(ref));
          cluster.edit(before, storable(applyMergePatch(versions.as(ref.apiVersion, before), patch) as KubeObject));
        }),
      apply: (object, { fieldManager = "test" } = {}) =>
        change(() => cluster.apply(storable(there(object)), fieldManager)),
      put: (object) => change(() => cluster.put(storable(there(object)))),
      delete: (ref, { force } = {}) => change(() => cluster[force ? "remove" : "delete"](existing(there(ref)))),
      get<T extends KubeObject>({ apiVersion, kind, namespaced }: Kind<T>, wanted: string, namespace = "default") {
        const metadata = namespaced ? { name: wanted, namespace } : { name: wanted };
        return structuredClone(inVersionOf(there({ apiVersion, kind, metadata }))) as T | undefined;
      },
      list<T extends KubeObject>(kind: Kind<T>) {
        const kept = { kind: kind.kind, apiVersion: versions.keptAs(kind) };
        const objects = cluster.all().filter((object) => sameKind(kept, object) && object.metadata.cluster === name);
        return structuredClone(objects.map((object) => versions.as(kind.apiVersion, object))) as T[];
      },
    };
  }

  /** A cluster's objects enter the views before its roster says so, and leave them afterwards. */
  const foldObjectsOf = (name: string, type: "create" | "delete"): void => {
    for (const object of cluster.all().filter(({ metadata }) => metadata.cluster === name))
      untriggered.push(...worker.fold({ type, object, applied: cluster.appliedTo(object) }));
    trigger();
  };

  return {
    ...clusterNamed(undefined),
    in: (name) => clusterNamed(name === plan.cluster ? undefined : name),
    setCluster: (name, state = {}) =>
      change(() => {
        if (!rosters.has(name)) foldObjectsOf(name, "create");
        rosters.set(name, state);
        foldRosters();
      }),
    removeCluster: (name) =>
      change(() => {
        rosters.remove(name);
        foldRosters();
        foldObjectsOf(name, "delete");
      }),
    enqueue: (key) => worker.enqueue(checkedKey(plan, { ...key, namespace: key.namespace ?? "default" })),
    failWrite: (fault = {}) => writer.inject(fault),
    failFetch: (fault = {}) => writer.injectIntoFetch(fault),
    setServed(kind, served) {
      worker.setServed(kind, served);
      if (!served) for (const object of cluster.all()) if (sameKind(kind, object)) cluster.remove(object);
      foldRosters();
    },
    stop: () => outside.stop(),
    metrics: () => outside.registry.metrics(),
    step,
    settle,
    async advance(duration) {
      const [first, endMs] = [runs.length, clockMs + Math.ceil(delayMs(duration))];
      for (await settle(); clockMs < endMs; await settle()) {
        clockMs = Math.min(endMs, timers()[0]?.dueAt.getTime() ?? endMs);
      }
      return runs.slice(first);
    },
    admit: (object, admitOptions = {}) => callWebhooks(plan, versions, recordingLog(log), object, admitOptions),
    get now() {
      return new Date(clockMs);
    },
    runs,
    logs,
    get events() {
      return runs.flatMap(({ events }) => events);
    },
    get timers() {
      return timers();
    },
  };
}
