import { hasStatus } from "../../cluster/errors.js";
import { messageOf } from "../../platform/error-message.js";

/** `unknown`: it could not be examined. That never counts as well. */
export type State = "ok" | "warning" | "failed" | "unknown";

export interface Verdict {
  readonly state: State;
  readonly message: string;
  /** For every state but `ok`. */
  readonly fix?: string;
}

export interface Finding extends Verdict {
  /** Such as `rights of the writer`. */
  readonly check: string;
  /** Its name in the configuration. Absent for NATS and the key. */
  readonly cluster?: string;
}

export const ok = (message: string): Verdict => ({ state: "ok", message });
export const warning = (message: string, fix: string): Verdict => ({ state: "warning", message, fix });
export const failed = (message: string, fix: string): Verdict => ({ state: "failed", message, fix });
export const unknown = (message: string, fix: string): Verdict => ({ state: "unknown", message, fix });

export const APPLY = "Apply the output of `reckon manifests` for this configuration.";

/** For an error that kept a check from being made. */
export function notExamined(error: unknown): Verdict {
  if (!hasStatus(error, 403)) return unknown(messageOf(error), "Remove that cause, and run this again.");
  const action = /^Not allowed to (.*?) \(403\)/.exec(error.message)?.[1];
  return unknown(
    action ? `You may not ${action}.` : error.message,
    "Run this with a kubeconfig whose user has that right.",
  );
}

/** Whatever `look` throws makes the check `unknown`. */
export async function examine(check: string, look: () => Verdict | Promise<Verdict>): Promise<Finding> {
  try {
    return { check, ...(await look()) };
  } catch (error) {
    return { check, ...notExamined(error) };
  }
}

/** `a, b, c and 4 more`. */
export function listed(items: readonly string[], most: number = 8): string {
  return items.slice(0, most).join(", ") + (items.length > most ? ` and ${items.length - most} more` : "");
}
