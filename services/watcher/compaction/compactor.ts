import type { StreamInfo } from "../../../libs/bus/stream.js";
import { linkedAbort } from "../../../libs/platform/abort.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { retentionSchema, type Horizon, type Retention } from "../../../libs/protocol/retention.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { currentHorizon, laterOf } from "./horizon.js";
import { chunksBySubject, sweepSource } from "./sweep.js";
import { UnusedState } from "./unused-state.js";

/** Above this share of a stream's cap, history is given up before its time, oldest first. */
const CROWDED = 0.7;
/** History is cut in about this many steps per window, and per full stream. */
const STEPS = 24;
const LEFTOVERS_EVERY_MS = 600_000;

const fullness = (streams: readonly StreamInfo[]): number =>
  Math.max(...streams.map(({ bytes, maxBytes }) => bytes / maxBytes));

/** Keeps storage bounded. It notes horizons as time passes, and cuts history at one once that has left the window. */
export class Compactor {
  /** The latest sizes of EVENTS, DECISIONS and RESULTS. */
  sizes: ReadonlyMap<string, StreamInfo> = new Map();
  #retention: Retention;
  #retentionSeq = 0;

  constructor(
    private readonly membership: Membership,
    private readonly context: ServiceContext,
  ) {
    this.#retention = { v: FORMAT, generation: membership.generation, swept: {}, horizons: [] };
  }

  async run(): Promise<void> {
    const { signal } = linkedAbort(this.membership.signal, this.context.stopping);
    try {
      await this.#compact(signal);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  async #compact(signal: AbortSignal): Promise<void> {
    const { bus, generation } = this.membership;
    const windowMs = this.context.config.historyWindowMs;
    const unusedState = new UnusedState(this.membership, windowMs);
    const { value, seq } = await bus.state.read(subjects.retention, retentionSchema);
    this.#retentionSeq = seq;
    // After a loss of data the old horizons may point past the streams' ends. What was removed stays removed.
    if (value?.generation === generation) this.#retention = value;
    else if (value) this.#retention = { ...this.#retention, floor: await this.#stillValid(value.floor) };
    await this.#sweep(signal);

    let noted = { atMs: this.#retention.horizons.at(-1)?.atMs ?? 0, fullness: 0 };
    let tidiedAtMs = this.membership.clock.nowMs();
    while (!signal.aborted) {
      const full = await this.#measure();
      const nowMs = this.membership.clock.nowMs();
      if (
        nowMs - noted.atMs > windowMs / STEPS ||
        full - noted.fullness > 1 / STEPS ||
        (full > CROWDED && this.#retention.horizons.length === 0)
      ) {
        await this.#save({ horizons: [...this.#retention.horizons, await currentHorizon(this.membership)] });
        noted = { atMs: nowMs, fullness: full };
      }
      const expired = this.#retention.horizons.findLastIndex(({ atMs }) => nowMs - atMs >= windowMs);
      if (expired >= 0) await this.#cutAt(expired, signal);
      while (this.#retention.horizons.length > 0 && full > CROWDED && (await this.#measure()) > CROWDED)
        await this.#cutAt(0, signal);
      noted.fullness = Math.min(noted.fullness, fullness([...this.sizes.values()]));

      if (nowMs - tidiedAtMs > LEFTOVERS_EVERY_MS) {
        await unusedState.remove(nowMs);
        tidiedAtMs = nowMs;
      }
      await this.membership.clock.pause(full > CROWDED / 2 ? 500 : Math.min(windowMs / 4, 2000), signal);
    }
  }

  async #stillValid(floor: Horizon | undefined): Promise<Horizon | undefined> {
    const { events, decisions, results } = this.membership.bus;
    const [lastEvent = 0, lastDecision = 0, lastResult = 0] = await Promise.all(
      [events, decisions, results].map(async (stream) => (await stream.info()).lastSeq),
    );
    const within =
      floor &&
      floor.replayableAfter <= lastDecision &&
      floor.results <= lastResult &&
      Object.values(floor.events).every((seq) => seq <= lastEvent);
    return within ? floor : undefined;
  }

  async #measure(): Promise<number> {
    const { events, decisions, results } = this.membership.bus;
    this.sizes = new Map(
      await Promise.all(
        [events, decisions, results].map(async (stream) => [stream.role, await stream.info()] as const),
      ),
    );
    return fullness([...this.sizes.values()]);
  }

  async #cutAt(index: number, signal: AbortSignal): Promise<void> {
    const { floor, horizons } = this.#retention;
    const horizon = horizons[index];
    if (horizon) await this.#save({ floor: laterOf(floor, horizon), horizons: horizons.slice(index + 1) });
    await this.#sweep(signal);
  }

  async #sweep(signal: AbortSignal): Promise<void> {
    const { events, decisions, results } = this.membership.bus;
    const { floor, swept } = this.#retention;
    if (!floor) return;
    for (const [stream, throughSeq] of [
      [decisions, floor.decisions],
      [results, floor.results],
    ] as const) {
      if ((await stream.info()).firstSeq <= throughSeq) await stream.purge({ throughSeq });
    }
    const behind = Object.entries(floor.events).filter(([source, seq]) => seq > (swept[source] ?? 0));
    if (behind.length === 0) return;
    const chunks = await chunksBySubject(events);
    const reached = { ...floor.events };
    for (const [source, seq] of behind)
      reached[source] = await sweepSource(events, source, swept[source] ?? 0, seq, chunks, signal);
    await this.#save({ swept: reached });
  }

  async #save(changes: Partial<Retention>): Promise<void> {
    const retention = { ...this.#retention, ...changes };
    this.#retentionSeq = await this.membership.bus.state.publish(subjects.retention, retention, {
      expect: this.#retentionSeq,
    });
    this.#retention = retention;
  }
}
