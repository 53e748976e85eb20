import type { JetStream } from "../../libs/bus/memory/jetstream.js";
import { subjects, type StreamName } from "../../libs/protocol/subjects.js";
import { GARBAGE } from "../chaos/garbage.js";
import { NAMESPACE } from "../chaos/kinds.js";
import { randomFor, type Random } from "../chaos/random.js";
import { CodeFaults } from "./code-faults.js";
import { takeStep, type FleetStep } from "./fleet/steps.js";
import type { Fault } from "./scenario.js";
import type { Point } from "./world/process.js";
import { INSTALLATION, type Instance, type Moment, type Replica, type World } from "./world/world.js";

/** What the checks must be told, since the guarantees make room for it. */
export interface FaultListener {
  /** `older`: the store that took its place looks sound by itself. */
  busLostData(older: boolean): void;
  clockSkewed(byMs: number): void;
  /** A key's code has ended a worker's thread, and is blamed for it. */
  blamed(key: string): void;
  /** Some fault has begun or ended, other than a key's. */
  disturbed(change: 1 | -1): void;
  /** The messages that are stored during the call are not Reckon's. */
  foreign(publish: () => void): void;
}

const FILLER = Buffer.alloc(4 * 1024 * 1024, "x");
const STORE_AGE_MS = 2500;

/** Causes faults, and undoes each when its time is up. Any of them may overlap. */
export class Faults {
  readonly #underWay = new Set<Promise<void>>();
  /** For each server, how many faults keep it down. */
  readonly #down = { bus: 0, api: 0 };
  readonly code: CodeFaults;
  #nextStore: JetStream | undefined;
  #waiting: Fault[] = [];

  constructor(
    private readonly world: World,
    private readonly listener: FaultListener,
  ) {
    this.code = new CodeFaults(world, listener, (work) => this.#track(work));
  }

  cause(fault: Fault): void {
    if (fault.on) this.#waiting.push(fault);
    else this.#track(this.#disturb(fault));
  }

  inFleet(step: FleetStep): void {
    this.#track(takeStep(this.world, step));
  }

  /** Causes the faults that wait for this moment, as soon as the task at hand is over. */
  reached(moment: Moment, pid: number | undefined): void {
    const due = this.#waiting.filter(({ on }) => on === moment);
    this.#waiting = this.#waiting.filter(({ on }) => on !== moment);
    for (const fault of due) this.#track(this.world.scheduler.sleep(0).then(() => this.#disturb(fault, pid)));
  }

  /** Calls off what has not struck yet, and waits until the rest is over. */
  async heal(): Promise<void> {
    this.#waiting = [];
    do {
      for (const { process, networks } of this.world.instances) {
        process.clearTraps();
        for (const network of Object.values(networks)) network.clearMishaps();
      }
      await Promise.all(this.#underWay);
    } while (this.#underWay.size > 0);
    this.#removeFiller();
  }

  #track(work: Promise<unknown>): void {
    const tracked: Promise<void> = work.then(() => void this.#underWay.delete(tracked));
    this.#underWay.add(tracked);
  }

  async #disturb(fault: Fault, atWork?: number): Promise<void> {
    const random = randomFor(fault.choices, fault.kind);
    if (fault.kind === "poison-key") return this.code.poison(fault.lastsMs, random);
    // A fault that lies in wait can strike at any time from now on.
    const waits = /-mid-task$|^(late|lost)-/.test(fault.kind);
    this.listener.disturbed(1);
    await this.#inflict(fault.kind, fault, atWork);
    if (!waits) this.listener.disturbed(-1);
  }

  async #inflict(
    kind: Exclude<Fault["kind"], "poison-key">,
    { lastsMs, choices }: Fault,
    atWork?: number,
  ): Promise<unknown> {
    const random = randomFor(choices, kind);
    const { world, listener } = this;
    const lasting = (): Promise<void> => world.scheduler.sleep(lastsMs);
    const server = kind.startsWith("api-") || (/^(late|lost)-/.test(kind) && random.chance(0.5)) ? "api" : "bus";
    const candidates = world.replicas.filter(({ service }) => server === "bus" || service !== "reconciler");
    const aimed = random.chance(0.75) ? candidates.find((one) => one.instance.process.pid === atWork) : undefined;
    const replica = aimed ?? random.pick(candidates);
    const { instance } = replica;
    const { process, networks } = instance;
    const say = (target = process.name): void => world.note(`fault ${kind}: ${target}, ${lastsMs} ms`);
    const restart = async (): Promise<void> => {
      await lasting();
      if (replica.instance === instance) replica.instance = world.launch(replica.service);
    };
    const point = random.pick<Point>(["any", "bus", replica.service === "reconciler" ? "guarded" : "api"]);
    const passes = random.between(0, point === "any" ? 80 : aimed ? 3 : 8);

    switch (kind) {
      case "kill":
        say();
        process.kill();
        return restart();
      case "term":
        say();
        return instance.stop().then(restart);
      case "freeze":
        say();
        process.freeze(lastsMs);
        return world.scheduler.sleep(process.timeMs - world.scheduler.nowMs);
      case "crash-mid-task":
      case "pause-mid-task":
        return process.setTrap(point, passes, () => {
          say(`${process.name} at a point of type ${point}`);
          if (kind === "crash-mid-task") process.kill();
          else process.freeze(lastsMs);
          this.#track(
            kind === "crash-mid-task" ? restart() : world.scheduler.sleep(process.timeMs - world.scheduler.nowMs),
          );
        });
      case "api-silence":
      case "nats-silence":
        say();
        networks[server].silence(lastsMs);
        return lasting();
      case "api-cut":
      case "nats-cut":
        say();
        networks[server].cut(lastsMs);
        return lasting();
      case "late-request":
      case "late-reply":
      case "lost-reply":
        return networks[server].arrange({
          direction: kind === "late-request" ? "toServer" : "toClient",
          fate: kind === "lost-reply" ? "lost" : "late",
          passes: random.between(0, server === "api" || aimed ? 3 : 16),
          delayMs: lastsMs,
          onStrike: () => (say(`${process.name} and the ${server} server`), this.#track(lasting())),
        });
      case "clock-skew": {
        const target = random.chance(0.15) ? world.busProcess : process;
        target.skewMs = random.pick([-lastsMs, lastsMs]);
        world.note(`fault ${kind}: ${target.name} is off by ${target.skewMs} ms`);
        return listener.clockSkewed(target.skewMs);
      }
      case "api-restart":
        say("the API server");
        return this.#keepDown("api", lasting());
      case "api-compact":
        say("watchers are cut off, and their versions expire");
        for (const one of world.replicas) if (one.service === "watcher") one.instance.networks.api.cut(lastsMs);
        return lasting().then(() => world.apiServer.compact());
      case "nats-kill":
        say("the bus");
        return this.#keepDown("bus", lasting());
      case "nats-empty":
      case "nats-older": {
        const store = kind === "nats-older" ? world.bus.jetStream.copy() : world.bus.emptyStore();
        if (kind === "nats-older") await world.scheduler.sleep(random.between(1, 2 * STORE_AGE_MS));
        say("the bus");
        this.#nextStore = store;
        return this.#keepDown("bus", lasting());
      }
      case "nats-full": {
        const stream = random.pick(["events", "decisions", "results"] as const);
        say(stream);
        return this.fill(stream, lasting());
      }
      case "garbage":
        say("the bus");
        return this.#plantGarbage(random);
      case "busy-thread":
        return this.code.keepBusy(lastsMs, random);
      case "bad-deploy":
        return this.code.deployBug(lastsMs);
      case "deploy":
        say(`release ${++world.release}`);
        for (const next of random.shuffled(world.replicas)) await this.#replace(next, (lastsMs % 3000) + 50);
    }
  }

  /** The new instance runs beside the old one for a while. */
  async #replace(replica: Replica, overlapMs: number): Promise<void> {
    const old: Instance = replica.instance;
    replica.instance = this.world.launch(replica.service);
    await this.world.scheduler.sleep(overlapMs);
    this.#track(old.stop());
  }

  async #keepDown(server: "bus" | "api", during: Promise<void>): Promise<void> {
    const { bus, apiServer } = this.world;
    this.#down[server]++;
    if (server === "api") apiServer.stop();
    else bus.kill();
    await during;
    if (--this.#down[server] > 0) return;
    if (server === "api") return apiServer.start();
    const store = this.#nextStore;
    this.#nextStore = undefined;
    bus.start(store);
    if (store) this.listener.busLostData(store.streams.size > 0);
  }

  #publish(stream: StreamName, subject: string, data: Buffer): void {
    this.listener.foreign(() => this.world.bus.publish(`reckon.${INSTALLATION}.${stream}.${subject}`, data));
  }

  /** Keeps a stream full for a while. */
  async fill(name: StreamName, during: Promise<void>): Promise<void> {
    const stream = this.world.stream(name);
    if (stream)
      this.#publish(
        name,
        "filler.filler",
        FILLER.subarray(0, Math.max(0, stream.config.max_bytes - stream.bytes - 100)),
      );
    await during;
    this.#removeFiller();
  }

  /** An older store can bring filler back. */
  #removeFiller(): void {
    for (const stream of this.world.bus.jetStream.streams.values())
      for (const { seq } of stream.after(0, (subject) => subject.endsWith(".filler.filler"))) stream.remove(seq);
  }

  /** On a subject that services read. TIMERS and STATE keep one message a subject, so there it replaces nothing real. */
  #plantGarbage(random: Random): void {
    const latest = (stream: StreamName, filter: string): [StreamName, string] => {
      const prefix = `reckon.${INSTALLATION}.${stream}.`;
      return [
        stream,
        this.world
          .stream(stream)
          ?.last(prefix + filter)
          ?.subject.slice(prefix.length) ?? "garbage.garbage",
      ];
    };
    const places: [StreamName, string][] = [
      latest("events", "*.*.*.*"),
      latest("events", subjects.allMarkers),
      latest("decisions", "*.*.write"),
      latest("results", "widget.*"),
      ["timers", subjects.timer("alarm", `${NAMESPACE}/garbage`)],
      ["state", subjects.member("garbage")],
    ];
    for (const [stream, subject] of places)
      for (const text of GARBAGE) if (random.chance(0.2)) this.#publish(stream, subject, Buffer.from(text));
  }
}
