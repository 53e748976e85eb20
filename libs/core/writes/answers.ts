import type { Result, WriteResult } from "../../protocol/result.js";
import type { Target, Write } from "../../protocol/write.js";

export type Answered = Pick<Result, "status" | "message" | "writes">;

export type Stop = Pick<Result, "status" | "message">;

const URGENCY = ["fenced", "conflict", "failed"];

/**
 * How a flush ends, given what stopped it in each cluster. A conflict counts before a failure, or one cluster that is
 * down would keep the others waiting for the key's backoff.
 */
export function endingOf(stops: readonly Stop[]): Stop {
  const [first] = stops.toSorted((a, b) => URGENCY.indexOf(a.status) - URGENCY.indexOf(b.status));
  return first ?? { status: "applied" };
}

/** Defined if this answer keeps the later writes to its cluster from being sent. */
export function stopAfter(write: Write, { status, message }: WriteResult, settle: boolean): Stop | undefined {
  if (settle || write.verb === "event") return undefined;
  return status === "conflict" || status === "failed" ? { status, message } : undefined;
}

export const isGate = (write: Write): boolean => write.verb === "patch" && write.gate === true;

/** Whether the run saw the target's cluster as not ready. */
export const isDown = ({ cluster, incarnation }: Target): boolean => cluster !== undefined && incarnation === undefined;

export function notReady({ cluster }: Target): Pick<WriteResult, "status" | "message"> {
  return { status: "failed", message: `Cluster "${cluster}" is not ready. \`reckon status\` says why.` };
}

/** The result of one flush, for whatever stands in for the writer. */
export class Answers {
  readonly #writes: WriteResult[] = [];
  /** By cluster. */
  readonly #stops = new Map<string | undefined, Stop>();
  #current = 0;

  constructor(
    private readonly writes: readonly Write[],
    private readonly settle: boolean,
  ) {}

  get result(): Answered {
    const writes = this.writes.map((_, index): WriteResult => this.#writes[index] ?? { status: "skipped" });
    const { status, message } = endingOf([...this.#stops.values()]);
    return { status, message, writes };
  }

  /** The writes to try, with their places. Call `add` for each before taking the next. */
  *pending(): Generator<[number, Write]> {
    for (const [index, write] of this.writes.entries()) {
      this.#current = index;
      if (!this.#stops.has(write.target.cluster)) yield [index, write];
      if (isGate(write) && this.#writes[index]?.status !== "applied") return;
    }
  }

  add(answer: WriteResult): void {
    const write = this.writes[this.#current];
    this.#writes[this.#current] = answer;
    const stop = write && stopAfter(write, answer, this.settle);
    if (stop) this.#stops.set(write.target.cluster, stop);
  }
}
