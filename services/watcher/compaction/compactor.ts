import { BusError } from "../../../libs/bus/errors.js";
import type { StreamInfo } from "../../../libs/bus/stream.js";
import { linkedAbort } from "../../../libs/platform/abort.js";
import type { Horizon } from "../../../libs/protocol/retention.js";
import type { StreamName } from "../../../libs/protocol/subjects.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { cutAt, type Cut } from "./cut.js";
import { Holds, LAGGING_MS, STUCK_MS, type Hold } from "./holds.js";
import { Horizons } from "./horizon.js";
import { cutIn, LOGS, nameOf, type Log } from "./lane.js";
import { RunIndexer } from "./run-indexer.js";
import { Scales } from "./scales.js";
import { StoredRetention } from "./stored-retention.js";
import { UnusedState } from "./unused-state.js";

/** Above this share of a stream's cap, history is given up before its time, oldest first. */
const CROWDED = 0.7;
/** In a crowded stream, lagging controllers may hold back this share of its cap between them. */
const HELD_AT_MOST = 0.1;
/** Publishers stop at 90%. From here on, with no history left, they may hold back next to nothing. */
const [NEARLY_FULL, HELD_WHEN_NEARLY_FULL] = [0.8, 0.01];
/** History is cut in about this many steps per window, and per full stream. */
const STEPS = 24;
const LEFTOVERS_EVERY_MS = 600_000;
const RETRY_MS = 10_000;

const fullness = ({ bytes, maxBytes }: StreamInfo): number => bytes / maxBytes;

/**
 * Keeps storage bounded. It notes horizons as time passes, and cuts history at one once that has left the window. A
 * controller that lags holds back only its own lanes, until it has lagged for the whole window or they crowd a log.
 */
export class Compactor {
  /** The latest sizes of EVENTS, DECISIONS and RESULTS. */
  sizes: ReadonlyMap<Log, StreamInfo> = new Map();
  /** Those of TIMERS and STATE, where they have a cap. */
  otherSizes: ReadonlyMap<StreamName, StreamInfo> = new Map();
  readonly #signal: AbortSignal;
  readonly #windowMs: number;
  readonly #retention: StoredRetention;
  readonly #holds: Holds;
  readonly #horizons: Horizons;
  readonly #scales: Scales;
  /** The horizon of the last cut, if some lane stopped short of it. */
  #unreached: Horizon | undefined;
  #firstEventAtMs: number | undefined;

  constructor(
    private readonly membership: Membership,
    private readonly context: ServiceContext,
  ) {
    this.#signal = linkedAbort(membership.signal, context.stopping).signal;
    this.#windowMs = context.config.historyWindowMs;
    this.#retention = new StoredRetention(membership, this.#windowMs);
    this.#holds = new Holds(membership, this.#windowMs, this.#windowMs / STEPS);
    this.#horizons = new Horizons(membership, this.#holds);
    this.#scales = new Scales(membership.bus, this.#signal);
  }

  /** Known only while this watcher compacts. */
  get historyBeginsAtMs(): number | undefined {
    return this.#retention.value.floor?.atMs ?? this.#firstEventAtMs;
  }

  async run(): Promise<void> {
    await Promise.all([this.#keepCompacting(), this.#keepIndexing()]);
  }

  /** Only readers of the history need the index, so its failures stop nothing else. */
  async #keepIndexing(): Promise<void> {
    while (!this.#signal.aborted) {
      try {
        await new RunIndexer(this.membership.bus, this.#signal).run();
      } catch (error) {
        if (this.#signal.aborted) return;
        this.context.log.warn({ err: error }, "Indexing the runs failed. Trying again");
        await this.membership.clock.pause(RETRY_MS, this.#signal);
      }
    }
  }

  async #keepCompacting(): Promise<void> {
    while (!this.#signal.aborted) {
      try {
        await this.#compact();
      } catch (error) {
        if (this.#signal.aborted) return;
        if (error instanceof BusError) throw error;
        this.context.log.error({ err: error }, "Compaction failed. Trying again");
        await this.membership.clock.pause(RETRY_MS, this.#signal);
      }
    }
  }

  async #compact(): Promise<void> {
    const { bus, clock } = this.membership;
    const [signal, windowMs, retention] = [this.#signal, this.#windowMs, this.#retention];
    const unusedState = new UnusedState(this.membership, windowMs);
    await retention.load();
    await retention.sweep(signal);
    await this.#horizons.noteEnds();

    let noted = { atMs: retention.value.horizons.at(-1)?.atMs ?? 0, fullness: 0 };
    let tidiedAtMs = clock.nowMs();
    while (!signal.aborted) {
      const [full] = await Promise.all([this.#measure(), this.#measureOthers()]);
      const nowMs = clock.nowMs();
      this.#firstEventAtMs ??= (await bus.events.first())?.atMs;
      this.#holds.noteWorkers();
      const { horizons } = retention.value;
      const outOfHistory = full > CROWDED && horizons.length === 0;
      if (outOfHistory || nowMs - noted.atMs > windowMs / STEPS || full - noted.fullness > 1 / STEPS) {
        await retention.save({ horizons: [...horizons, await this.#horizons.current(outOfHistory)] });
        noted = { atMs: nowMs, fullness: full };
      }
      const expired = retention.value.horizons.findLastIndex(({ atMs }) => nowMs - atMs >= windowMs);
      if (expired >= 0) await this.#cutAt(expired, STUCK_MS);
      if (full > CROWDED) await this.#makeRoom();
      noted.fullness = Math.min(noted.fullness, Math.max(...[...this.sizes.values()].map(fullness)));

      if (nowMs - tidiedAtMs > LEFTOVERS_EVERY_MS) {
        await unusedState.remove(nowMs);
        tidiedAtMs = nowMs;
      }
      await clock.pause(full > CROWDED / 2 ? 500 : Math.min(windowMs / 4, 2000), signal);
    }
  }

  async #measure(): Promise<number> {
    const { bus } = this.membership;
    this.sizes = new Map(await Promise.all(LOGS.map(async (log) => [log, await bus[log].info()] as const)));
    return Math.max(...[...this.sizes.values()].map(fullness));
  }

  /** This is also how a watcher learns that TIMERS is gone, which a worker's NATS user may not create again. */
  async #measureOthers(): Promise<void> {
    const { timers, state } = this.membership.bus;
    const sizes = await Promise.all([timers, state].map(async (stream) => [stream.role, await stream.info()] as const));
    this.otherSizes = new Map(sizes.filter(([, { maxBytes }]) => maxBytes > 0));
  }

  /** What stuck controllers hoard goes first, then everyone's history, and last what lagging controllers hoard. */
  async #makeRoom(): Promise<void> {
    while ((await this.#measure()) > CROWDED && !this.#signal.aborted) {
      const hasHistory = this.#retention.value.horizons.length > 0;
      if (await this.#release(hasHistory)) continue;
      if (!hasHistory) return;
      await this.#cutAt(0, Math.max(this.#windowMs, STUCK_MS));
    }
  }

  async #cutAt(index: number, patienceMs: number): Promise<void> {
    const { horizons } = this.#retention.value;
    const horizon = horizons[index];
    if (!horizon) return;
    const cut = this.#plan(horizon, await this.#holds.read(), this.#holds.reachAfter(patienceMs));
    await this.#carryOut(cut, horizon, horizons.slice(index + 1));
  }

  /** Cuts the lanes that hold back the most of a crowded log. Returns whether there were any. */
  async #release(hasHistory: boolean): Promise<boolean> {
    const horizon = this.#unreached;
    if (!horizon) return false;
    const holds = await this.#holds.read();
    const impatient = this.#holds.reachAfter(hasHistory ? STUCK_MS : LAGGING_MS);
    const [gentle, harsh] = [
      this.#plan(horizon, holds, ({ position }) => position),
      this.#plan(horizon, holds, impatient),
    ];
    const heavy = new Set<string>();
    for (const [log, info] of this.sizes) {
      if (fullness(info) <= CROWDED) continue;
      const allowed =
        info.maxBytes * (!hasHistory && fullness(info) > NEARLY_FULL ? HELD_WHEN_NEARLY_FULL : HELD_AT_MOST);
      const weights = new Map<string, number>();
      for (const [name, lane] of gentle.short)
        if (lane.log === log && cutIn(harsh, lane) > lane.position)
          weights.set(name, await this.#scales.weigh(lane, lane.position, cutIn(harsh, lane), allowed));
      const total = [...weights.values()].reduce((sum, bytes) => sum + bytes, 0);
      for (const [name, bytes] of weights) if (total >= allowed && bytes * weights.size >= total) heavy.add(name);
    }
    if (heavy.size === 0) return false;
    const cut = this.#plan(horizon, holds, (hold) => (heavy.has(nameOf(hold)) ? impatient(hold) : hold.position));
    await this.#carryOut(cut, horizon, this.#retention.value.horizons);
    return true;
  }

  #plan(horizon: Horizon, holds: readonly Hold[], reach: (hold: Hold) => number): Cut {
    return cutAt(this.#retention.value, horizon, holds, reach, this.#holds.reachAfter(LAGGING_MS));
  }

  async #carryOut({ floor, held, short, overtaken }: Cut, horizon: Horizon, horizons: Horizon[]): Promise<void> {
    await this.#retention.save({ floor, held, horizons });
    this.#unreached = short.size > 0 ? horizon : undefined;
    for (const controller of overtaken)
      this.context.log.warn(
        { controller },
        "Compaction waits no longer for this controller. If it has missed events, it will start afresh. See `reckon status` for what holds it up",
      );
    await this.#retention.sweep(this.#signal);
  }
}
