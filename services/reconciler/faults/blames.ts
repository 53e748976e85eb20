import type { Blame } from "../../../libs/protocol/blame.js";
import type { LiveState } from "../../../libs/runtime/membership/live-state.js";

/** So many ended threads within `RECENT_MS` are a fault of the controller, and not of a few of its keys. */
const TOO_MANY = 6;
const RECENT_MS = 25_000;

/** What has ended the threads of workers lately, this one's included. */
export class Blames {
  /** By controller and position in EVENTS. */
  readonly #events = new Map<string, string>();
  #recent: Blame[] = [];

  /** `nowMs` is by the bus's clock. */
  update(live: LiveState, nowMs: number): void {
    this.#recent = [];
    for (const { value, atMs } of live.members.values()) {
      if (!value?.blame) continue;
      const { controller, seq, message } = value.blame;
      if (seq !== undefined) this.#events.set(`${controller} ${seq}`, message);
      if (nowMs - atMs < RECENT_MS) this.#recent.push(value.blame);
    }
  }

  /** Why the controller's triggers must not see this event again. */
  ofEvent(controller: string, seq: number): string | undefined {
    return this.#events.size === 0 ? undefined : this.#events.get(`${controller} ${seq}`);
  }

  /** Why the controller must not start for now. */
  ofController(controller: string): string | undefined {
    const own = this.#recent.filter((blame) => blame.controller === controller);
    const keyless = own.find(({ key, seq }) => key === undefined && seq === undefined);
    if (keyless) return `One of its indexes, or code of its \`setup\`, ended a worker. ${keyless.message}`;
    return own.length >= TOO_MANY ? `Its code keeps ending workers. ${own.at(-1)?.message}` : undefined;
  }
}
