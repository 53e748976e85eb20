import { Bus } from "../../../bus/bus.js";
import { Keyring } from "../../../bus/keyring.js";
import type { BusEndpoint } from "../../../bus/transport.js";
import { systemClock } from "../../../platform/clock.js";
import { messageOf } from "../../../platform/error-message.js";
import { counter } from "../../../platform/metrics.js";
import type { Pins } from "../../../platform/pinned.js";
import { systemPlatform } from "../../../platform/platform.js";
import { UsageError } from "../../../platform/usage-error.js";
import type { Heart, Report } from "../../membership/heartbeat.js";
import { StandIn } from "../../membership/stand-in.js";
import type { Hosting, Running } from "../hosted.js";
import type { LogOutput } from "../logger.js";
import { mergeFamilies, outlasting, type Family } from "../metric-families.js";
import type { FromThread, Outline } from "./messages.js";
import { Thread, type Ending } from "./thread.js";

export interface SupervisedOptions {
  readonly service: string;
  /** A module that calls `hostInThread`. */
  readonly entry: URL;
  readonly flags: unknown;
  /** What the process has loaded so far. */
  readonly pins: Pins;
  readonly busEndpoint: BusEndpoint;
  readonly logLevel: string;
  readonly output: LogOutput;
}

/** The pause before each of the restarts that follow each other quickly. */
const BACKOFF_MS = [0, 100, 250, 500, 1000, 2000, 4000];
/** A thread that lasted this long ends a run of restarts. */
const STEADY_AFTER_MS = 30_000;
/** How long a scrape waits for fresh figures, and a restart for the last heartbeat to be stored. */
const PATIENCE_MS = 1000;

const within = (limitMs: number, work: Promise<unknown>): Promise<unknown> =>
  Promise.race([work, new Promise((resolve) => setTimeout(resolve, limitMs).unref())]);

/** Runs a service in a thread, sends its heartbeats, and starts it again whenever a controller's code has ended it. */
export class SupervisedThread {
  readonly #standIn = new StandIn(() => this.#connect());
  readonly #alive = new Set<Thread>();
  #thread: Thread;
  #pins: Pins;
  #outline: Outline | undefined;
  #onLoaded: (outline: Outline) => void = () => undefined;
  #heart: Heart | undefined;
  #report: Report | undefined;
  #problems: readonly string[] = ["Starting"];
  /** The metrics of the threads that have ended, and the latest of the present one. */
  #families: { past: Family[]; present: Family[] } = { past: [], present: [] };
  #scrapes: (() => void)[] = [];

  constructor(private readonly options: SupervisedOptions) {
    this.#pins = options.pins;
    this.#thread = this.#spawn();
    process.prependListener("exit", () => this.#thread.flushLog());
    // Node waits for its threads before it exits, and a synchronous call may never return.
    process.on("exit", () => [...this.#alive].some(({ blocked }) => blocked) && process.kill(process.pid, "SIGKILL"));
  }

  /** Resolves once the thread has loaded the configuration. Rejects with what that threw. */
  async loaded(): Promise<Outline> {
    const result = await this.#loading();
    if (!("type" in result)) return (this.#outline = result);
    if (result.type === "failed") throw result.error;
    throw new UsageError(`While it was loading, a module ${result.type === "crashed" ? result.what : "stopped."}`);
  }

  /** Call it once `loaded` has resolved. */
  start(hosting: Hosting): Running {
    const done = this.#supervise(hosting);
    return { done, problems: () => this.#problems, families: () => this.#scrape() };
  }

  async #supervise({ log, metrics, stopping }: Hosting): Promise<void> {
    const help = "Times that a controller's code ended the reconciler's thread, or that it hung.";
    const crashes = counter(metrics, "reckon_thread_restarts_total", help, ["cause"]);
    for (const cause of ["exit", "memory", "blocked", "error"]) crashes.inc({ cause }, 0);
    stopping.addEventListener("abort", () => this.#thread.post({ type: "stop" }));
    this.#thread.watch();
    this.#thread.post({ type: "start" });
    for (let inARow = 0; ; inARow++) {
      const startedAtMs = performance.now();
      const { ended, exited } = this.#thread;
      const ending = await ended;
      if (ending.type === "failed") throw ending.error;
      if (ending.type === "stopped") return;

      const { cause, task, what } = ending;
      const culprit = !task ? "Code that cannot be traced to a key" : task.key === undefined ? "A trigger" : "The run";
      const message = `${culprit} ${what}`;
      crashes.inc({ cause });
      log.error({ ...task, cause }, `The controllers' thread has ended. ${message}`);
      this.#problems = [`Starting again. ${message}`];
      this.#families = { past: outlasting(this.#allFamilies()), present: [] };
      const departing = this.#standIn.depart(task ? { blame: { ...task, message } } : { died: true });
      await within(PATIENCE_MS, Promise.all([departing, exited]));

      if (performance.now() - startedAtMs > STEADY_AFTER_MS) inARow = 0;
      await systemClock.pause(BACKOFF_MS[Math.min(inARow, BACKOFF_MS.length - 1)] ?? 0, stopping);
      if (stopping.aborted) return;
      await this.#restart(stopping);
    }
  }

  async #restart(stopping: AbortSignal): Promise<void> {
    this.#thread = this.#spawn();
    this.#thread.watch();
    const result = await this.#loading();
    if ("type" in result) return;
    // The author's code is pinned. The built-ins are not, and change if the package is replaced under the process.
    if (result.revisions.join() !== this.#outline?.revisions.join())
      throw new Error("The installed packages have changed since this process started. Start it again.");
    this.#thread.post({ type: "start" });
    if (stopping.aborted) this.#thread.post({ type: "stop" });
  }

  #loading(): Promise<Outline | Ending> {
    return Promise.race([new Promise<Outline>((resolve) => (this.#onLoaded = resolve)), this.#thread.ended]);
  }

  #spawn(): Thread {
    const { entry, flags, logLevel, output } = this.options;
    const briefing = { flags, logLevel, pins: this.#pins, memory: this.#standIn.memory };
    const thread = new Thread(entry, briefing, { message: (message) => this.#hear(message), log: output.relay });
    this.#alive.add(thread);
    void thread.exited.then(() => this.#alive.delete(thread));
    return thread;
  }

  #connect(): Promise<Bus> {
    const { busEndpoint, service } = this.options;
    const installation = this.#outline?.name ?? "";
    const clientName = `reckon ${installation} ${service} heartbeats`;
    return Bus.connect(busEndpoint, systemPlatform, { installation, clientName, keyring: new Keyring() });
  }

  #hear(message: FromThread): void {
    const thread = this.#thread;
    switch (message.type) {
      case "loaded":
        this.#pins = message.pins;
        return this.#onLoaded(message.outline);
      case "problems":
        this.#problems = message.problems;
        return;
      case "metrics":
        this.#families.present = message.families;
        return this.#scrapes.splice(0).forEach((answer) => answer());
      case "join":
        return this.#standIn.begin((heart) => thread.cells.confirm((this.#heart = heart)));
      case "beat": {
        const { call, changed, memory } = message;
        const report = (this.#report = changed === undefined ? this.#report : JSON.parse(changed)) as Report;
        return void this.#standIn.send(report, memory).then(
          () => thread.post({ type: "stored", call, confirmed: this.#heart?.confirmed ?? { beat: 0, seq: 0 } }),
          (error: unknown) => thread.post({ type: "refused", call, reason: messageOf(error) }),
        );
      }
      case "part":
        return this.#standIn.end(message.memory);
      default:
    }
  }

  async #scrape(): Promise<Family[]> {
    if (!this.#thread.stalled && this.#families.present.length > 0) {
      this.#thread.post({ type: "scrape" });
      await within(PATIENCE_MS, new Promise<void>((resolve) => this.#scrapes.push(resolve)));
    }
    return this.#allFamilies();
  }

  #allFamilies(): Family[] {
    return mergeFamilies([...this.#families.present, ...this.#families.past]);
  }
}
