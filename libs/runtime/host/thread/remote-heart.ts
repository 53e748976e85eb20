import type { MessagePort } from "node:worker_threads";
import { BusError } from "../../../bus/errors.js";
import type { Memory } from "../../membership/generation.js";
import type { Heart, Report } from "../../membership/heartbeat.js";
import type { Cells } from "./cells.js";
import type { FromThread, ToThread } from "./messages.js";

let calls = 0;

/** Has the supervisor send one membership's heartbeats, until the signal aborts. */
export class RemoteHeart implements Heart {
  confirmed = { beat: 0, seq: 0 };
  readonly #pending = new Map<number, { resolve(): void; reject(error: unknown): void }>();
  #lastText = "";

  constructor(
    private readonly port: MessagePort,
    private readonly cells: Cells,
    private readonly signal: AbortSignal,
    private readonly memory: () => Memory,
    /** Called for each report that differs from the one before. */
    private readonly onChange: () => void,
  ) {
    signal.throwIfAborted();
    const hear = (message: ToThread): void => this.#hear(message);
    port.on("message", hear);
    this.#post({ type: "join" });
    signal.addEventListener("abort", () => {
      port.off("message", hear);
      this.#post({ type: "part", memory: memory() });
      for (const { reject } of this.#pending.values()) reject(signal.reason);
    });
  }

  /** Before this membership's first heartbeat and after its end, the cell speaks of another. */
  get ageMs(): number {
    return this.confirmed.beat > 0 && !this.signal.aborted ? this.cells.heartbeatAgeMs : Infinity;
  }

  send(report: Report): Promise<void> {
    return new Promise((resolve, reject) => {
      this.signal.throwIfAborted();
      this.#pending.set(++calls, { resolve, reject });
      const text = JSON.stringify(report);
      const changed = text === this.#lastText ? undefined : (this.#lastText = text);
      if (changed !== undefined) this.onChange();
      this.#post({ type: "beat", call: calls, changed, memory: this.memory() });
    });
  }

  #post(message: FromThread): void {
    this.port.postMessage(message);
  }

  #hear(message: ToThread): void {
    if (message.type !== "stored" && message.type !== "refused") return;
    const pending = this.#pending.get(message.call);
    if (!pending) return;
    this.#pending.delete(message.call);
    if (message.type === "refused") return pending.reject(new BusError(message.reason));
    this.confirmed = message.confirmed;
    pending.resolve();
  }
}
