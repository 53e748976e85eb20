import { TerminalError } from "../../sdk/errors.js";

/** The API server's own limit on a request body. */
const LARGEST_VALUE = 3 * 1024 * 1024;
const LARGEST_RUN = 64 * 1024 * 1024;

/** Copies values through JSON, so that they can be stored and later edits do not reach them, within a run's limits. */
export class Snapshots {
  #total = 0;

  of<T>(what: string, value: T): T {
    let text: string | undefined;
    try {
      text = JSON.stringify(value);
    } catch (cause) {
      throw new TypeError(`${what} is not JSON: ${cause instanceof Error ? cause.message : String(cause)}`, { cause });
    }
    if (text === undefined) return undefined as T;
    this.#total += text.length;
    if (text.length > LARGEST_VALUE) throw new TerminalError(`${what} is over the limit of 3 MiB. Make it smaller.`);
    if (this.#total > LARGEST_RUN)
      throw new TerminalError(
        "This run's writes and effect results are over the limit of 64 MiB. Spread them over several runs.",
      );
    return JSON.parse(text) as T;
  }
}
