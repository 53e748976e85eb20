import type { Plan } from "../../core/controller/plan.js";
import { logEntrySchema } from "../../protocol/event.js";
import { describeSource, isSecret, type Source } from "../../protocol/source.js";
import { Cursor } from "../history/cursor.js";
import { ownerOf, type History } from "../history/history.js";
import { coversOf } from "./cover.js";
import { ReplayWorker, type SimulatedRun } from "./replay-worker.js";

export interface EventReplayOptions {
  /** The controllers start here, and see what exists by then as creates. Not before the history window. */
  readonly sinceMs: number;
  readonly wantsKey?: (key: string) => boolean;
  /** Told the position of each event as it is reached. */
  readonly onProgress?: (seq: number) => void;
}

/** Why the log cannot drive this controller, if it cannot. */
export function obstacleTo(history: History, plan: Plan, recorded: ReadonlyMap<string, Source>): string | undefined {
  const missing = plan.sources.filter((source) => coversOf(source, recorded.values()).length === 0);
  if (missing.length > 0) return `it reads ${missing.map(describeSource).join(" and ")}, which no watcher has recorded`;
  const locked = plan.sources.some(isSecret) && !history.log.standIns && history.log.keyring.currentId === undefined;
  return locked ? "it reads Secrets, and there is no key. Give it with --key-file or RECKON_KEY" : undefined;
}

/** Feeds the log's events to controllers that need never have run. Their writes change nothing that they read later. */
export class EventReplay {
  readonly #workers: ReplayWorker[];
  readonly #sources = new Set<string>();
  readonly #cursor: Cursor;

  /** The plans must have no `obstacleTo` them. */
  constructor(
    private readonly history: History,
    plans: readonly Plan[],
    recorded: ReadonlyMap<string, Source>,
    private readonly options: EventReplayOptions,
  ) {
    const from = (source: Source): Source => {
      const [cover = source] = coversOf(source, recorded.values());
      this.#sources.add(cover.id);
      return cover;
    };
    this.#workers = plans.map((plan) => new ReplayWorker(plan, from, options));
    this.#cursor = new Cursor(history.log.events);
  }

  /** The controllers whose sources have not all been listed so far. */
  get waiting(): string[] {
    return this.#workers.filter(({ started }) => !started).map(({ plan }) => plan.name);
  }

  /** Takes in the events up to a time, and moves the clock there. It can be called again with a later time. */
  async *runUntil(untilMs: number): AsyncGenerator<SimulatedRun> {
    const cursor = this.#cursor;
    cursor.resume();
    for (
      let message = await cursor.fill();
      message && message.atMs <= untilMs;
      message = cursor.next ?? (await cursor.fill())
    ) {
      cursor.pass();
      this.options.onProgress?.(message.seq);
      const source = ownerOf(message);
      if (!this.#sources.has(source)) continue;
      const entry = (await this.history.decode("events", message, logEntrySchema))?.value;
      // An event that cannot be decrypted ends the replay, since every later run would see an incomplete view.
      const locked = entry
        ? undefined
        : this.history.leftOut.find(({ name, why }) => name === source && why === "encrypted");
      if (locked) throw new Error(locked.detail);
      if (!entry) continue;
      for (const worker of this.#workers) {
        yield* worker.runUntil(message.atMs);
        worker.take(source, message.seq, entry);
        yield* worker.runUntil(message.atMs);
      }
    }
    for (const worker of this.#workers) yield* worker.runUntil(untilMs);
  }

  close(): Promise<void> {
    return this.#cursor.close();
  }
}
