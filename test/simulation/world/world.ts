import { createHash } from "node:crypto";
import { setMaxListeners } from "node:events";
import { pino } from "pino";
import { Registry } from "prom-client";
import { Bus } from "../../../libs/bus/bus.js";
import { Keyring } from "../../../libs/bus/keyring.js";
import { MemoryBus } from "../../../libs/bus/memory/memory-bus.js";
import type { StoredMessage, StoredStream } from "../../../libs/bus/memory/stored-stream.js";
import type { Call } from "../../../libs/cluster/cluster.js";
import { MemoryApiServer, type ClusterChange } from "../../../libs/cluster/memory/memory-api-server.js";
import { MemoryClient } from "../../../libs/cluster/memory/memory-client.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import { seededRandom } from "../../../libs/core/run/random.js";
import { messageOf } from "../../../libs/platform/error-message.js";
import type { StreamName } from "../../../libs/protocol/subjects.js";
import { Readiness } from "../../../libs/runtime/host/readiness.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import { kinds, type Kind } from "../../../libs/sdk/index.js";
import { reconciler } from "../../../services/reconciler/reconciler.js";
import { watcher } from "../../../services/watcher/watcher.js";
import { writer } from "../../../services/writer/writer.js";
import type { ServiceName } from "../../chaos/schedule.js";
import { FLEET, fleetPlansFor, Spread, type FleetProbe } from "../fleet/controllers.js";
import { Fleet, FLEET_SETTINGS } from "../fleet/fleet.js";
import { spokeName } from "../fleet/steps.js";
import { KINDS, plansFor, type Probe } from "./controllers.js";
import { SimNetwork } from "./network.js";
import { SimProcess } from "./process.js";
import { Scheduler } from "./scheduler.js";
import { SimSupervisor } from "./supervisor.js";

export interface Settings {
  readonly seed: number;
  readonly replicas: Readonly<Record<ServiceName, number>>;
  /** The usual time of a message on the network. One in fifty takes twenty times as long. */
  readonly latencyMs: number;
  readonly concurrency: number;
  readonly runMs: number;
  readonly historyWindowMs: number;
  readonly watchTimeoutMs: number;
  readonly maxPayloadBytes: number;
  /** Workers run in a thread beside a supervisor, as they do in production. */
  readonly supervised?: boolean;
  /** There is a fleet with its own controllers, and it starts with this many clusters. */
  readonly spokes?: number;
  /** The cap on each log. */
  readonly maxBytes?: number;
  /** Further kinds, which the cluster lacks until a script installs them. */
  readonly missing?: readonly Kind[];
  /** For a script that needs other controllers than the usual ones. There is no `clock` in a replay. */
  readonly plans?: (usual: Plan[], release: number, clock?: SimProcess) => Plan[];
}

/** One start of one service. */
export interface Instance {
  readonly process: SimProcess;
  readonly release: number;
  readonly networks: Readonly<Record<"bus" | "api", SimNetwork>>;
  readonly readiness: Readiness;
  /** Every list of problems that a probe could have read, in order. */
  readonly probed: readonly (readonly string[])[];
  readonly metrics: Registry;
  readonly supervisor?: SimSupervisor;
  /** As SIGTERM does. Resolves when the process has ended. */
  stop(): Promise<void>;
}

export interface Replica {
  readonly service: ServiceName;
  instance: Instance;
}

/** A Widget's run begins, a decision with writes is stored, or a write is sent to the API server. */
export type Moment = "run" | "decision" | "write";

/** Sees everything, and is not part of the world. */
export interface Observer {
  probeFor(process: SimProcess): Probe;
  readonly fleet: {
    probeFor(process: SimProcess): FleetProbe;
    spokeChanged(name: string, change: ClusterChange): void;
  };
  stored(message: StoredMessage): void;
  changed(change: ClusterChange): void;
  /** A service has asked the API server for a change. */
  wrote(process: SimProcess, call: Call): void;
  /** A service did what no fault excuses. */
  broke(detail: string): void;
}

const SERVICES = { watcher, reconciler, writer };

export const INSTALLATION = "sim";
const MAX_BYTES = 4 * 1024 * 1024;
const [DRAIN_TIMEOUT_MS, STOP_GRACE_MS] = [500, 10_000];

/** A whole installation in one thread: the real services, on a bus and a cluster in memory. */
export class World {
  readonly scheduler = new Scheduler();
  readonly busProcess: SimProcess;
  readonly bus: MemoryBus;
  readonly apiServer: MemoryApiServer;
  readonly fleet: Fleet;
  readonly replicas: Replica[] = [];
  /** Every instance that has been started, ended ones included. */
  readonly instances: Instance[] = [];
  readonly trace: string[] = [];
  release = 1;
  readonly #hash = createHash("sha256");
  readonly #started = new Map<string, number>();
  #pids = 0;

  /** With `verbose`, the trace has the services' logs and every change in the cluster too. That changes no digest. */
  constructor(
    readonly settings: Settings,
    private readonly observer: Observer,
    private readonly verbose = false,
  ) {
    this.busProcess = this.#newProcess("bus");
    this.bus = new MemoryBus({
      clock: this.busProcess,
      maxPayloadBytes: settings.maxPayloadBytes,
      onStored: (message) => {
        this.#hash.update(`${this.scheduler.nowMs} ${message.subject}`).update(message.data.subarray(0, 65_536));
        observer.stored(message);
      },
    });
    const record = (cluster: string, { type, object }: ClusterChange): void => {
      const { kind, metadata } = object;
      this.#hash.update(JSON.stringify([this.scheduler.nowMs, type, object]));
      if (verbose) this.note(`${cluster}: ${type} ${kind} ${metadata.name} at version ${metadata.resourceVersion}`);
    };
    const clock = this.#newProcess("api");
    this.apiServer = new MemoryApiServer({
      clock,
      kinds: [...KINDS, Spread, kinds.Secret, ...(settings.missing ?? [])],
      onChange: (change) => (record("cluster", change), observer.changed(change)),
    });
    this.fleet = new Fleet({
      clock,
      hub: this.apiServer.store,
      onChange: (name, change) => (record(name, change), observer.fleet.spokeChanged(name, change)),
    });
    for (const kind of settings.missing ?? []) this.apiServer.setInstalled(kind, false);
  }

  /** A hash of every message stored and every version made, with their times, and of the number of tasks run. */
  get digest(): string {
    return this.#hash.copy().update(String(this.scheduler.tasksRun)).digest("hex");
  }

  note(text: string): void {
    this.trace.push(`${(this.scheduler.nowMs / 1000).toFixed(3).padStart(8)} s  ${text}`);
  }

  stream(name: StreamName): StoredStream | undefined {
    return this.bus.jetStream.streams.get(`${INSTALLATION}_${name.toUpperCase()}`);
  }

  /** Without a process, for a replay. */
  plans(release: number, process?: SimProcess): Plan[] {
    const { settings, observer } = this;
    const options = { ...settings, release, live: process && { clock: process, probe: observer.probeFor(process) } };
    const usual = plansFor(options);
    if (settings.spokes !== undefined)
      usual.push(...fleetPlansFor({ ...options, probe: process && observer.fleet.probeFor(process) }));
    return this.settings.plans?.(usual, release, process) ?? usual;
  }

  startAll(): void {
    for (let index = 0; index < (this.settings.spokes ?? 0); index++)
      this.fleet.update(spokeName(index), { isMember: true });
    for (const [service, count] of Object.entries(this.settings.replicas) as [ServiceName, number][])
      for (let index = 0; index < count; index++) this.replicas.push({ service, instance: this.launch(service) });
  }

  /** A connection of the kind that a command has. */
  connect(): Promise<Bus> {
    const process = this.#newProcess("command");
    const options = { installation: INSTALLATION, keyring: new Keyring(), clientName: "command" };
    return Bus.connect(this.bus.endpoint(this.#networkFor(process, "bus")), process, options);
  }

  launch(service: ServiceName, release = this.release): Instance {
    const { settings, observer, scheduler } = this;
    const process = this.#newProcess(service);
    const networks = { bus: this.#networkFor(process, "bus"), api: this.#networkFor(process, "api") };
    const write = (line: string): void => {
      const { msg, err, level, stack, ...fields } = JSON.parse(line) as {
        msg: string;
        err?: Error;
        [field: string]: unknown;
      };
      if (process.dead) return;
      if (this.verbose) this.note(`${process.name}: ${msg} ${JSON.stringify(fields)}`);
      if (err) observer.broke(`${process.name}: ${msg}: ${err.stack}`);
    };
    const log = pino({ level: this.verbose ? "debug" : "error", base: null, timestamp: false }, { write });
    const stopping = new AbortController();
    setMaxListeners(0, stopping.signal);
    const probed: string[][] = [];
    const context: ServiceContext = {
      config: {
        ...settings,
        name: INSTALLATION,
        clusters: new Map([["default", {}]]),
        fleets: new Map(settings.spokes === undefined ? [] : [[FLEET, FLEET_SETTINGS]]),
        plans: this.plans(release, process),
        bus: { replicas: 1, maxBytes: settings.maxBytes ?? MAX_BYTES },
        drainTimeoutMs: DRAIN_TIMEOUT_MS,
        files: [],
      },
      busEndpoint: this.bus.endpoint(networks.bus),
      platform: process,
      keyring: new Keyring(),
      log,
      metrics: new Registry(),
      readiness: new Readiness(log, process, (problems) => probed.push(problems)),
      stopping: stopping.signal,
    };
    context.readiness.pending("start", "Starting");
    const onSend = (call: Call): void => {
      if (!process.dead && !["get", "list", "watch"].includes(call.verb)) observer.wrote(process, call);
    };
    const client = new MemoryClient(this.apiServer, networks.api, onSend);
    const connect = this.fleet.connector((address) => this.#networkFor(process, "api", address), onSend);
    const ended = new Promise<void>((resolve) => process.onDeath.push(resolve));
    const supervisor =
      service === "reconciler" && settings.supervised
        ? this.#supervise(context, process, networks.bus, release)
        : undefined;
    (supervisor?.done ?? SERVICES[service](context, [client], connect)).then(
      () => process.kill(),
      (error: unknown) => observer.broke(`${process.name} exited: ${messageOf(error)}`),
    );
    const stop = (): Promise<void> => {
      process.run(() => stopping.abort());
      scheduler.at(process.timeMs + DRAIN_TIMEOUT_MS + STOP_GRACE_MS, () => process.kill());
      return ended;
    };
    const instance = {
      process,
      release,
      networks,
      probed,
      readiness: context.readiness,
      metrics: context.metrics,
      supervisor,
      stop,
    };
    this.instances.push(instance);
    return instance;
  }

  #supervise(context: ServiceContext, process: SimProcess, network: SimNetwork, release: number): SimSupervisor {
    return new SimSupervisor({
      process,
      context,
      endpointFor: (thread) => this.bus.endpoint(network.from(thread)),
      service: (own, thread) => reconciler({ ...own, config: { ...own.config, plans: this.plans(release, thread) } }),
    });
  }

  /** Each part has a sequence of its own, so that leaving a step out changes as little else as it can. */
  #chanceFor(purpose: string): () => number {
    return seededRandom(createHash("sha256").update(`${this.settings.seed} ${purpose}`).digest().readInt32BE());
  }

  #newProcess(role: string): SimProcess {
    const count = (this.#started.get(role) ?? 0) + 1;
    this.#started.set(role, count);
    return new SimProcess(`${role}-${count}`, ++this.#pids, this.scheduler, this.#chanceFor(`${role} ${count}`));
  }

  #networkFor(process: SimProcess, server: "bus" | "api", address: string = server): SimNetwork {
    const chance = this.#chanceFor(`${process.name} ${address}`);
    const latencyMs = (): number => this.settings.latencyMs * (0.2 + 1.6 * chance()) * (chance() < 0.02 ? 20 : 1);
    return new SimNetwork(process, server, this.scheduler, latencyMs);
  }
}
