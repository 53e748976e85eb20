import { Registry } from "prom-client";
import { Bus } from "../../../libs/bus/bus.js";
import type { BusEndpoint } from "../../../libs/bus/transport.js";
import type { Blame } from "../../../libs/protocol/blame.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import type { Heart } from "../../../libs/runtime/membership/heartbeat.js";
import { StandIn, type Supervisor } from "../../../libs/runtime/membership/stand-in.js";
import type { SimProcess } from "./process.js";

/** About what loading the modules takes. */
const RESTART_MS = 500;

export interface SimSupervisorOptions {
  readonly process: SimProcess;
  readonly context: ServiceContext;
  readonly endpointFor: (thread: SimProcess) => BusEndpoint;
  /** The controllers should take their clock from the thread, so that their timers end with it. */
  readonly service: (context: ServiceContext, thread: SimProcess) => Promise<void>;
}

/** Runs a service in a simulated thread, with the real `StandIn`. A script takes the place of the watchdog. */
export class SimSupervisor {
  /** Settles when the service has, in whichever thread. */
  readonly done: Promise<void>;
  #thread!: SimProcess;
  #settle!: (outcome: Promise<void>) => void;
  readonly #standIn: StandIn;

  constructor(private readonly options: SimSupervisorOptions) {
    const { busEndpoint, platform, keyring, config } = options.context;
    const busOptions = { keyring, installation: config.name, clientName: "heartbeats" };
    this.#standIn = new StandIn(() => Bus.connect(busEndpoint, platform, busOptions));
    this.done = new Promise((resolve) => (this.#settle = resolve));
    this.#start();
  }

  /** The thread does nothing else for this long, while its heartbeats go on. It can be called in the middle of a run. */
  busy(forMs: number): void {
    this.#thread.freeze(forMs);
  }

  /** Ends the thread, stores the blame or else that it died, and starts another. Nothing more leaves the old one. */
  crash(blame?: Blame): void {
    const { process, context } = this.options;
    if (this.#thread.dead) return;
    this.#thread.kill();
    context.readiness.pending("thread", "Starting again");
    const restart = (): void => (context.stopping.aborted ? this.#settle(Promise.resolve()) : this.#start());
    process.soon(() => {
      void this.#standIn.depart(blame ? { blame } : { died: true });
      process.after(RESTART_MS, restart);
    });
  }

  #start(): void {
    const { process, context, endpointFor, service } = this.options;
    const thread = (this.#thread = process.newThread());
    const stop = new AbortController();
    context.stopping.addEventListener("abort", () => thread.run(() => stop.abort()));
    // A thread that is ended cannot touch the readiness that the next one shares.
    const readiness = new Proxy(context.readiness, {
      get: (target, name) => {
        const value = Reflect.get(target, name) as unknown;
        return typeof value !== "function" ? value : thread.dead ? () => undefined : (value.bind(target) as unknown);
      },
    });
    const own = { platform: thread, busEndpoint: endpointFor(thread), metrics: new Registry(), stopping: stop.signal };
    const running = service({ ...context, ...own, readiness, supervisor: this.#supervisorOf(thread) }, thread);
    const settle = (): void => void (thread.dead || this.#settle(running));
    running.then(settle, settle);
  }

  #supervisorOf(thread: SimProcess): Supervisor {
    const standIn = this.#standIn;
    return {
      memory: standIn.memory,
      heartFor: (signal, memory) => {
        signal.throwIfAborted();
        let stored: Heart | undefined;
        if (!thread.dead) standIn.begin((heart) => (stored = heart));
        signal.addEventListener("abort", () => thread.dead || standIn.end(memory()));
        return {
          get confirmed() {
            return stored?.confirmed ?? { beat: 0, seq: 0 };
          },
          get ageMs() {
            return stored?.ageMs ?? Infinity;
          },
          send: (report) =>
            new Promise((resolve) =>
              thread.run(() => {
                const sending = signal.aborted ? Promise.reject(signal.reason) : standIn.send(report, memory());
                const answer = (): void => thread.run(() => resolve(sending));
                sending.then(answer, answer);
              }),
            ),
        };
      },
    };
  }
}
