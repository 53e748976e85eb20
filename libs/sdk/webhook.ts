import type { Log } from "./context.js";
import type { FromSettings } from "./input.js";
import type { Kind } from "./kind.js";
import type { KubeObject } from "./object.js";
import type { LabelSelector } from "./selector.js";

export type AdmissionOperation = "CREATE" | "UPDATE" | "DELETE";

export interface WebhookRule {
  readonly operations: readonly AdmissionOperation[];
  /** Matches this subresource instead of the object itself. For `scale` and `eviction`, `admit` gets a Scale or an Eviction. */
  readonly subresource?: string;
}

export interface AdmissionContext<T extends KubeObject = KubeObject, Settings = unknown> {
  readonly operation: AdmissionOperation;
  readonly subresource?: string;
  /** The stored object, on an update or delete. */
  readonly old?: T;
  readonly user: { readonly username: string; readonly groups: readonly string[] };
  readonly dryRun: boolean;
  readonly settings: Settings;
  readonly log: Log;
}

export interface Refusal {
  readonly refused: string;
  readonly code: number;
}

export interface Webhook<T extends KubeObject = KubeObject, Settings = unknown> {
  /** The name in the registration, with at least three parts: `defaults.websites.example.com`. */
  readonly name: string;
  /** Default: `/` and the name. */
  readonly path?: string;
  /** A validating webhook sees the final object and can only refuse. Default: `mutating`. */
  readonly type?: "mutating" | "validating";
  /** A review of any other kind is refused with code 400. */
  readonly kind: Kind<T>;
  readonly rules: readonly WebhookRule[];
  /** The registration's `objectSelector`. */
  readonly labels?: FromSettings<LabelSelector | undefined, Settings>;
  /** Default: `Fail`. */
  readonly failurePolicy?: "Fail" | "Ignore";
  /** Default: `Equivalent`. */
  readonly matchPolicy?: "Exact" | "Equivalent";
  /** From 1 to 30. Default: 10. */
  readonly timeoutSeconds?: number;
  /** Returns a changed copy of the object to mutate it, `refuse(...)` to refuse it, or nothing to allow it as it is. */
  admit(object: T, ctx: AdmissionContext<T, Settings>): Admission<T> | Promise<Admission<T>>;
}

export type Admission<T> = T | Refusal | undefined | void;

/** Describes an admission webhook. List it in a controller's `webhooks`, whose settings it then shares. */
export function defineWebhook<T extends KubeObject, Settings = unknown>(
  webhook: Webhook<T, Settings> & { /** Types `ctx.settings`. */ readonly settings?: { readonly _output: Settings } },
): Webhook<T, Settings> {
  return webhook;
}

/** Refuses an admission request. The client sees the message. */
export function refuse(message: string, code = 403): Refusal {
  return { refused: message, code };
}
