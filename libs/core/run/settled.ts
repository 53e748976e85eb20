import type { WriteResult } from "../../protocol/result.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import type { SettledWrite } from "../../sdk/context.js";
import { KubeApiError } from "../../sdk/errors.js";

/** One of the author's write calls. */
export interface WriteCall {
  readonly write: Exclude<Write, { verb: "event" }>;
  /** Why it made no write of its own, if it made none. */
  readonly dropped?: "unchanged" | "held-back";
  /** The writes that this call depends on: its own, one that it was merged into, or those that made it needless. */
  sentAs: Write[];
  /** It was dropped inside an effect, where a replay does not see it. */
  readonly unrecorded?: boolean;
}

const HELD_BACK: WriteResult = { status: "skipped", message: "Held back: its owner is being deleted." };

/** `results` are those of the writes that were sent. */
export function settledWrite(
  { write, dropped, sentAs }: WriteCall,
  results: ReadonlyMap<Write, WriteResult | undefined>,
): SettledWrite {
  const own = sentAs.flatMap((one) => results.get(one) ?? []);
  const result = own.find(({ status }) => status !== "applied") ?? own[0];
  const { kind, name, namespace, cluster } = write.target;
  const what = {
    verb: write.verb,
    kind,
    name,
    ...(namespace !== undefined && { namespace }),
    ...(cluster && { cluster }),
  };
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
