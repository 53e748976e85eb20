import { ObjectStore, type TestObject } from "../cluster/memory/object-store.js";
import { planController, sameKind } from "../core/controller/plan.js";
import type { Routing } from "../core/keys/triggers.js";
import { seededRandom } from "../core/run/random.js";
import { keyOf } from "../protocol/key.js";
import type { Controller } from "../sdk/controller.js";
import { delayMs } from "../sdk/duration.js";
import type { Kind } from "../sdk/kind.js";
import { applyMergePatch } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";
import type { ControllerTest, TestOptions } from "./controller-test.js";
import { MemoryWorker } from "./memory-worker.js";
import { MemoryWriter } from "./memory-writer.js";
import { Outside } from "./outside.js";
import { recordingLog, type TestLog, type TestRun, type TestTimer, type Triggered } from "./records.js";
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
    kinds: [...plan.inputs, ...plan.grants, ...plan.fetches].map(({ kind }) => kind),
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

  return {
    create: (object) =>
      change(() => {
        if (stored(object)) throw new Error(`${cluster.idOf(object)} already exists. Use update or put.`);
        cluster.put(storable(object));
      }),
    update: (ref, patch) =>
      change(() => {
        const edited = applyMergePatch(versions.as(ref.apiVersion, existing(ref)), patch) as KubeObject;
        cluster.edit(existing(ref), storable(edited));
      }),
    apply: (object, { fieldManager = "test" } = {}) => change(() => cluster.apply(storable(object), fieldManager)),
    put: (object) => change(() => cluster.put(storable(object))),
    delete: (ref, { force } = {}) =>
      change(() => (force ? cluster.remove(existing(ref)) : cluster.delete(existing(ref)))),
    enqueue({ name, namespace = "default" }) {
      worker.enqueue(keyOf(plan.primary.kind.namespaced ? { name, namespace } : { name }));
    },
    failWrite: (fault = {}) => writer.inject(fault),
    failFetch: (fault = {}) => writer.injectIntoFetch(fault),
    setServed(kind, served) {
      worker.setServed(kind, served);
      if (!served) for (const object of cluster.all()) if (sameKind(kind, object)) cluster.remove(object);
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
    get<T extends KubeObject>({ apiVersion, kind, namespaced }: Kind<T>, name: string, namespace = "default") {
      const metadata = namespaced ? { name, namespace } : { name };
      return structuredClone(inVersionOf({ apiVersion, kind, metadata })) as T | undefined;
    },
    list<T extends KubeObject>(kind: Kind<T>) {
      const kept = { kind: kind.kind, apiVersion: versions.keptAs(kind) };
      const objects = cluster.all().filter((object) => sameKind(kept, object));
      return structuredClone(objects.map((object) => versions.as(kind.apiVersion, object))) as T[];
    },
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
