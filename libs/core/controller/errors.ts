import { inspect } from "node:util";
import { TerminalError } from "../../sdk/errors.js";

/** A read or write that the controller's definition does not allow. Only a new definition can help. */
export class UndeclaredError extends TerminalError {}

const MOST_CAUSES = 8;

/** What was thrown, as one line, without its causes. It never throws. */
export function ownMessage(thrown: unknown): string {
  try {
    if (typeof thrown === "string") return thrown;
    if (!(thrown instanceof Error))
      return inspect(thrown, { breakLength: Infinity, compact: true, maxStringLength: 1000 });
    const parts: unknown[] = thrown instanceof AggregateError && !thrown.message ? thrown.errors : [thrown];
    return parts.map((one) => String(one instanceof Error ? one.message || one.name : one)).join("; ") || thrown.name;
  } catch {
    return "Something was thrown that cannot be shown.";
  }
}

/** An error's `cause`, that one's, and so on. */
export function causesOf(thrown: unknown): unknown[] {
  const chain = [thrown];
  for (let last = thrown; last instanceof Error && last.cause !== undefined && last.cause !== null; last = last.cause) {
    if (chain.length > MOST_CAUSES || chain.includes(last.cause)) break;
    chain.push(last.cause);
  }
  return chain.slice(1);
}

/** What was thrown, followed by each cause that its message does not already give. */
export function describeError(thrown: unknown): string {
  return causesOf(thrown)
    .map(ownMessage)
    .reduce(
      (text, cause) => (text.includes(cause) ? text : `${text.replace(/\.$/, "")}: ${cause}`),
      ownMessage(thrown),
    );
}
