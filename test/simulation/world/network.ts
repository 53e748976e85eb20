import type { Network, Wire, WireEnds } from "../../../libs/platform/wire.js";
import type { SimProcess } from "./process.js";
import type { Scheduler } from "./scheduler.js";

type Direction = "toServer" | "toClient";

/** What happens to one message. A late one holds up those behind it on its connection. */
export interface Mishap {
  readonly direction: Direction;
  /** How many messages go through first. */
  passes: number;
  readonly fate: "late" | "lost";
  readonly delayMs: number;
  readonly onStrike: () => void;
}

/** Messages that arrive together, and are read in one task. */
interface Packet {
  readonly arrivesAtMs: number;
  readonly messages: (() => void)[];
}

/** What lies between one process and one server. */
export class SimNetwork implements Network {
  #silentUntilMs = 0;
  #refusingUntilMs = 0;
  #mishaps: Mishap[] = [];
  readonly #open = new Map<Wire, () => void>();

  constructor(
    readonly clock: SimProcess,
    private readonly server: "bus" | "api",
    private readonly scheduler: Scheduler,
    private readonly latencyMs: () => number,
  ) {}

  /** The same network, with the same faults, for one of the process's threads. */
  from(thread: SimProcess): Network {
    return { clock: thread, dial: (onBroken) => this.dial(onBroken, thread) };
  }

  /** Nothing gets through for a while, and then everything does. */
  silence(forMs: number): void {
    this.#silentUntilMs = Math.max(this.#silentUntilMs, this.scheduler.nowMs + forMs);
  }

  /** Breaks every connection, with what is on its way, and refuses new ones for a while. */
  cut(forMs: number): void {
    this.#refusingUntilMs = Math.max(this.#refusingUntilMs, this.scheduler.nowMs + forMs);
    for (const sever of this.#open.values()) sever();
  }

  arrange(mishap: Mishap): void {
    this.#mishaps.push(mishap);
  }

  clearMishaps(): void {
    this.#mishaps = [];
  }

  dial(onBroken: WireEnds, client = this.clock): Wire {
    const { scheduler } = this;
    const latest: Partial<Record<Direction, Packet>> = {};
    const ended = { toServer: false, toClient: false };
    let severed = false;
    // A freeze that is prolonged shuffles a process's tasks, but never the packets of one connection.
    const unread: (() => void)[] = [];

    const sever = (afterMs = 0): void => {
      if (severed) return;
      severed = true;
      this.#open.delete(wire);
      scheduler.at(scheduler.nowMs + afterMs + this.latencyMs(), () => {
        onBroken.server();
        client.run(onBroken.client);
      });
    };
    const send = (direction: Direction, departsAtMs: number, arrive: () => void): void => {
      if (severed || ended[direction]) return;
      const mishap = this.#strike(direction);
      // NATS can lose one message and deliver the next. Over HTTP, the loss of one is the end of the connection.
      if (mishap?.fate === "lost") return this.server === "api" ? sever(mishap.delayMs) : undefined;
      const leavesAtMs = Math.max(departsAtMs + (mishap?.delayMs ?? 0), this.#silentUntilMs);
      const ahead = latest[direction];
      if (ahead && leavesAtMs < ahead.arrivesAtMs) return void ahead.messages.push(arrive);
      const packet = (latest[direction] = { arrivesAtMs: leavesAtMs + this.latencyMs(), messages: [arrive] });
      const read = (): void => {
        for (const message of packet.messages) if (!severed && (direction === "toServer" || !client.dead)) message();
      };
      const receive = (): void => {
        unread.push(read);
        client.run(() => unread.shift()?.());
      };
      scheduler.at(packet.arrivesAtMs, direction === "toServer" ? read : receive);
    };
    const wire: Wire = {
      toServer: (arrive) => {
        client.pass(this.server);
        if (!client.dead) send("toServer", client.timeMs, arrive);
      },
      toClient: (arrive) => send("toClient", scheduler.nowMs, arrive),
      close: () => {
        send("toServer", client.timeMs, onBroken.server);
        ended.toServer = ended.toClient = true;
        this.#open.delete(wire);
      },
    };
    this.#open.set(wire, sever);
    client.onDeath.push(() => this.#open.has(wire) && wire.close());
    if (client.timeMs < this.#refusingUntilMs) sever();
    return wire;
  }

  #strike(direction: Direction): Mishap | undefined {
    const mishap = this.#mishaps.find((one) => one.direction === direction && one.passes-- <= 0);
    if (!mishap) return undefined;
    this.#mishaps = this.#mishaps.filter((other) => other !== mishap);
    mishap.onStrike();
    return mishap;
  }
}
