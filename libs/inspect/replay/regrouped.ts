// A run whose flushes divide its writes otherwise than the recorded run's did.
import { Answers, type Answered } from "../../core/writes/answers.js";
import type { WriteResult } from "../../protocol/result.js";
import { targetId, type Write } from "../../protocol/write.js";

/**
 * The writes as they read whichever way they are flushed. A later write to an object names the version that the run
 * read if they go out together, and else the one that the earlier write made. The writer guards both alike.
 */
export function ungrouped(writes: readonly Write[]): Write[] {
  const written = new Set<string>();
  return writes.map((write) => {
    if (write.verb === "event") return write;
    const isFirst = written.size < written.add(targetId(write.target)).size;
    if (isFirst || write.verb === "create") return write;
    const isGuarded = write.resourceVersion !== undefined || (write.verb === "apply" && write.absent);
    return {
      ...write,
      uid: undefined,
      absent: undefined,
      resourceVersion: isGuarded ? "(the earlier write's)" : undefined,
    };
  });
}

/** The answer to a flush of these writes, from what each was answered. `undefined` if one that it needs was never tried. */
export function resultFrom(
  writes: readonly Write[],
  recorded: readonly WriteResult[],
  settle: boolean,
): Answered | undefined {
  const answers = new Answers(writes, settle);
  for (const [index] of answers.pending()) {
    const answer = recorded[index];
    if (!answer || (answer.status === "skipped" && answer.message === undefined)) return undefined;
    answers.add(answer);
  }
  return answers.result;
}
