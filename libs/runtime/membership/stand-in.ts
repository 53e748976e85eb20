import type { Bus } from "../../bus/bus.js";
import { BusError } from "../../bus/errors.js";
import type { Cancel } from "../../platform/clock.js";
import { HEARTBEAT_MS } from "../../protocol/state.js";
import type { Memory } from "./generation.js";
import { departed, Heartbeat, type Departure, type Heart, type Report } from "./heartbeat.js";

/** A little more than the usual time between heartbeats, so that a thread that is not busy sends its own. */
const REPEAT_AFTER_MS = HEARTBEAT_MS + 150;

/** What a service has of its supervisor, if it runs in a thread of its own. */
export interface Supervisor {
  /** What the thread before this one remembered. */
  readonly memory: Memory | undefined;
  /** For one membership, until the signal aborts. The supervisor keeps the latest `memory` for the next thread. */
  heartFor(signal: AbortSignal, memory: () => Memory): Heart;
}

/** One membership's heartbeats, as the supervisor sends them. */
interface Term {
  readonly heartbeat: Promise<Heartbeat>;
  readonly onStored: (heart: Heart) => void;
  report?: Report;
  bus?: Bus;
  cancelRepeat?: Cancel;
}

/** Sends a thread's heartbeats over a connection of its own, and repeats the last for as long as the thread is busy. */
export class StandIn {
  #memory: Memory | undefined;
  #term: Term | undefined;

  constructor(private readonly connect: () => Promise<Bus>) {}

  get memory(): Memory | undefined {
    return this.#memory;
  }

  /** A membership begins. `onStored` is called after each heartbeat, repeats included. */
  begin(onStored: Term["onStored"]): void {
    this.end();
    const heartbeat = this.connect().then((bus) => {
      term.bus = bus;
      if (this.#term !== term) bus.close();
      return new Heartbeat(bus);
    });
    heartbeat.catch(() => undefined);
    const term: Term = (this.#term = { heartbeat, onStored });
  }

  async send(report: Report, memory: Memory): Promise<void> {
    if (!this.#term) throw new BusError("The membership has ended.");
    this.#remember(memory);
    await this.#store(this.#term, report);
  }

  /** The membership has ended in the thread, which goes on. */
  end(memory?: Memory): void {
    if (memory) this.#remember(memory);
    this.#term?.cancelRepeat?.();
    this.#term?.bus?.close();
    this.#term = undefined;
  }

  /** The thread is gone. Voids its leases and stores why; if the bus does not answer, the next thread does that. */
  async depart(cause: Departure): Promise<void> {
    const term = this.#term;
    this.#term = undefined;
    if (!term) return;
    term.cancelRepeat?.();
    const { report } = term;
    if (this.#memory && this.#memory.memberId === report?.id) this.#memory = { ...this.#memory, departure: cause };
    if (report && report.state !== "left") await this.#store(term, departed(report, cause)).catch(() => undefined);
    term.bus?.close();
  }

  /** A membership that has not read the bus yet knows less than the one before it. */
  #remember(memory: Memory): void {
    if (memory.seen) this.#memory = memory;
  }

  async #store(term: Term, report: Report): Promise<void> {
    term.cancelRepeat?.();
    term.report = report;
    const heartbeat = await term.heartbeat;
    await heartbeat.send(report);
    if (this.#term !== term) return;
    term.onStored(heartbeat);
    if (term.report !== report || report.state === "left") return;
    // If a repeat fails, so does the thread's next heartbeat, which is how it finds out.
    const repeat = (): void => void this.#store(term, report).catch(() => undefined);
    term.cancelRepeat = term.bus?.platform.clock.after(REPEAT_AFTER_MS, repeat);
  }
}
