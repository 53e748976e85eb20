import { FORMAT } from "../../../libs/protocol/format.js";
import { retentionSchema, type Horizon, type Retention } from "../../../libs/protocol/retention.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { unlessSealed } from "../source-index.js";
import { LOGS } from "./lane.js";
import { chunksBySubject, sweepRecords, sweepSource } from "./sweep.js";

/** The stored record of where history begins, and the removal of what lies before that. */
export class StoredRetention {
  value: Retention;
  #seq = 0;

  constructor(
    private readonly membership: Membership,
    private readonly windowMs: number,
  ) {
    this.value = { v: FORMAT, generation: membership.generation, swept: {}, horizons: [] };
  }

  async load(): Promise<void> {
    const { bus, generation } = this.membership;
    const message = await bus.state.last(subjects.retention);
    const stored = message && (await unlessSealed(bus.state.decode(message, retentionSchema)));
    this.#seq = message?.seq ?? 0;
    // After a loss of data the old horizons may point past the streams' ends. What was removed stays removed.
    if (stored?.generation === generation) this.value = stored;
    else if (stored) this.value = { ...this.value, floor: await this.#stillValid(stored.floor) };
    if (this.value.windowMs !== this.windowMs) await this.save({ windowMs: this.windowMs });
  }

  async save(changes: Partial<Retention>): Promise<void> {
    const value = { ...this.value, ...changes };
    this.#seq = await this.membership.bus.state.publish(subjects.retention, value, { expect: this.#seq });
    this.value = value;
  }

  async sweep(signal: AbortSignal): Promise<void> {
    const { bus } = this.membership;
    const { floor, held, swept } = this.value;
    if (!floor) return;
    for (const log of ["decisions", "results"] as const)
      await sweepRecords(bus[log], floor[log], new Map(Object.entries(held?.[log] ?? {})), signal);
    const behind = Object.entries(floor.events).filter(([source, seq]) => seq > (swept[source] ?? 0));
    if (behind.length === 0) return;
    const chunks = await chunksBySubject(bus.events);
    const reached = { ...floor.events };
    for (const [source, seq] of behind)
      reached[source] = await sweepSource(bus.events, source, swept[source] ?? 0, seq, chunks, signal);
    await this.save({ swept: reached });
  }

  async #stillValid(floor: Horizon | undefined): Promise<Horizon | undefined> {
    const { bus } = this.membership;
    const [lastEvent = 0, lastDecision = 0, lastResult = 0] = await Promise.all(
      LOGS.map(async (log) => (await bus[log].info()).lastSeq),
    );
    const within =
      floor &&
      floor.replayableAfter <= lastDecision &&
      floor.results <= lastResult &&
      Object.values(floor.events).every((seq) => seq <= lastEvent);
    return within ? floor : undefined;
  }
}
