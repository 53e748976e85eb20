import type { History } from "../libs/inspect/history/history.js";
import type { Change } from "../libs/inspect/history/object-events.js";
import type { ObjectRef } from "../libs/inspect/history/object-name.js";
import type { RunSummary, WriteSummary } from "../libs/inspect/history/run-summary.js";
import { tail } from "../libs/inspect/history/tail.js";
import { decisionLine, eventLines, writeLines } from "./lines.js";

/** How long a write waits for the event that shows what it changed. A write outside any watch has none. */
const ECHO_WAIT_MS = 3000;

/** Follows the log, and prints its events, decisions and writes. */
export class Narrator {
  readonly #changes = new Map<string, { object: ObjectRef; change: Change }>();
  readonly #untold: { run: RunSummary; arrivedAtMs: number }[] = [];
  #failure: unknown;

  constructor(history: History, signal: AbortSignal) {
    const follow = async (): Promise<void> => {
      for await (const entry of tail(history, { sinceMs: Date.now(), signal })) {
        if (entry.type === "change") this.#changes.set(entry.change.change, entry);
        else this.#untold.push({ run: entry.run, arrivedAtMs: Date.now() });
      }
    };
    follow().catch((error: unknown) => (this.#failure = error));
  }

  /** Prints this change if the log has it, and says whether it did. */
  tellEvent(id: string): boolean {
    if (this.#failure) throw this.#failure;
    const entry = this.#changes.get(id);
    if (!entry) return false;
    console.log(eventLines(entry.object, entry.change).join("\n"));
    return true;
  }

  /** Prints the controller's new runs that wrote something, and gives them. */
  tellRuns(controller: string): RunSummary[] {
    if (this.#failure) throw this.#failure;
    const echoOf = ({ change }: WriteSummary): Change | undefined => this.#changes.get(change ?? "")?.change;
    const told: RunSummary[] = [];
    for (const { run, arrivedAtMs } of [...this.#untold]) {
      const { writes } = run;
      const isShown = run.controller === controller && writes.length > 0;
      const awaited = writes.some((one) => one.change !== undefined && one.write.verb !== "event" && !echoOf(one));
      if (isShown && awaited && Date.now() < arrivedAtMs + ECHO_WAIT_MS) break;
      this.#untold.shift();
      if (!isShown) continue;
      const fieldsEach = writes.length > 2 ? 1 : 2;
      console.log([decisionLine(run), ...writes.flatMap((one) => writeLines(one, echoOf(one), fieldsEach))].join("\n"));
      told.push(run);
    }
    return told;
  }
}
