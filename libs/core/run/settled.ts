import type { WriteResult } from "../../protocol/result.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import type { SettledWrite } from "../../sdk/context.js";
import { KubeApiError } from "../../sdk/errors.js";

/** One of the author's write calls. */
export interface WriteCall {
  readonly write: Exclude<Write, { verb: "event" }>;
  /** Why it made no write of its own, if it made none. */
  readonly dropped?: "unchanged" | "held-back";
  /** The write whose result is this call's: its own, one that it was merged into, or one that made it needless. */
  sentAs?: Write;
  /** It was dropped inside an effect, where a replay does not see it. */
  readonly unrecorded?: boolean;
}

const HELD_BACK: WriteResult = { status: "skipped", message: "Held back: its owner is being deleted." };

/** `result` is absent if nothing was sent for the call. */
export function settledWrite({ write, dropped }: WriteCall, result: WriteResult | undefined): SettledWrite {
  const { kind, name, namespace } = write.target;
  const what = { verb: write.verb, kind, name, ...(namespace !== undefined && { namespace }) };
  const answer = dropped === "held-back" ? HELD_BACK : result;
  if (answer && answer.status !== "applied") {
    const message = answer.message ?? `"${describeWrite(write)}" was not sent.`;
    return { ...what, status: answer.status, error: new KubeApiError(message, answer) };
  }
  if (!answer || dropped) return { ...what, status: "unchanged" };
  const { saw } = answer;
  return {
    ...what,
    status: "applied",
    ...(saw && "object" in saw && write.verb !== "delete" && { object: saw.object }),
  };
}
