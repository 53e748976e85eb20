import type { KubeObject } from "../../libs/sdk/index.js";

export type Rule =
  | "not converged"
  | "duplicate child"
  | "went backwards"
  | "wrong object"
  | "timer early"
  | "timer lost"
  | "foreign finalizer lost"
  | "foreign condition lost"
  | "service down"
  | "shared fate"
  | "not named"
  | "effect aborted"
  | "unsafe rollout"
  | "lost in an upgrade";

export interface Violation {
  readonly rule: Rule;
  readonly detail: string;
}

export function violation(rule: Rule, { kind, metadata }: KubeObject, detail: string): Violation {
  return { rule, detail: `${kind} ${JSON.stringify(metadata.name)} at version ${metadata.resourceVersion}: ${detail}` };
}
