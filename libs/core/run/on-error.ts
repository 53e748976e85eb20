import type { Result } from "../../protocol/result.js";
import { ConflictError, RetryError, TerminalError } from "../../sdk/errors.js";
import type { KubeObject } from "../../sdk/object.js";
import { describeError, ownMessage } from "../controller/errors.js";
import type { Plan } from "../controller/plan.js";
import { keyOf } from "../../protocol/key.js";
import { typedUnlessPartial } from "../view/partial.js";
import { InvalidObjectError } from "../view/typed.js";
import { errorIn } from "./outbox.js";
import type { RunContext } from "./run-context.js";

/** How the controller's code ended. */
export type Ending = { readonly value: unknown } | { readonly error: unknown };

export interface Handled {
  readonly ending: Ending;
  /** The flush that went wrong, if that is to decide what becomes of the key. */
  readonly stopped?: Result;
}

const MOST_CALLS = 3;

/** The key's object as the last conflict showed it, unless the failure was about another spec. */
function refreshed({ primary }: Plan, { reader }: RunContext, before: KubeObject): KubeObject | undefined {
  const { uid, generation } = before.metadata;
  const { object: stored } = reader.own(keyOf(before.metadata));
  const object = stored && typedUnlessPartial(primary.kind, stored);
  if (!object || object instanceof InvalidObjectError) return undefined;
  return object.metadata.uid === uid && object.metadata.generation === generation ? object : undefined;
}

/**
 * Sends the run's writes, and calls `onError` if the code threw or one of them failed. A conflict alone is no failure.
 * If `onError`'s own writes conflict, it is called again on the fresher object, since the retry may be far off.
 */
export async function handleFailure(
  plan: Plan,
  context: RunContext,
  own: KubeObject,
  ending: Ending,
): Promise<Handled> {
  const { ctx, outbox } = context;
  const logError = (message: string): void => ctx.log.error(context.secrecy?.redact(message) ?? message);
  const send = async (): Promise<Result | undefined> => (context.closed ? undefined : outbox.close());
  const stopped = await send();
  const thrown = "error" in ending && !(ending.error instanceof ConflictError) ? ending : undefined;
  if (stopped?.status === "fenced" || (!thrown && stopped?.status !== "failed")) return { ending, stopped };
  const cause = thrown ? thrown.error : stopped && errorIn(stopped);
  const error = cause instanceof Error ? cause : new Error(ownMessage(cause), { cause });

  let handled: Handled = { ending, stopped };
  for (let [object, calls]: [KubeObject | undefined, number] = [own, 1]; object && !context.closed; calls++) {
    try {
      await plan.definition.onError?.(error, object, ctx);
    } catch (verdict) {
      if (verdict instanceof TerminalError || verdict instanceof RetryError) handled = { ending: { error: verdict } };
      else if (verdict !== error) logError(`onError threw: ${describeError(verdict)}`);
    }
    const lost = await send();
    if (!lost) break;
    object = lost.status === "conflict" && calls < MOST_CALLS ? refreshed(plan, context, own) : undefined;
    if (object) continue;
    if (lost.status === "failed") logError(`A write of onError failed: ${lost.message}`);
    // Without a retry, what `onError` had to say would be lost for good.
    const isFinal = "error" in handled.ending && handled.ending.error instanceof TerminalError && !handled.stopped;
    if (isFinal || lost.status === "fenced") handled = { ...handled, stopped: lost };
  }
  return handled;
}
