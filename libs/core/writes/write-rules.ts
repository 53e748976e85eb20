import type { AppliedFields } from "../../protocol/applied.js";
import type { Condition, StoredCondition } from "../../sdk/conditions.js";
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import { isApplied, withDigest, type Applier } from "./applied.js";
import type { Body } from "./draft.js";
import { predictPatch, type Patch } from "./patches.js";

/** How `ctx` calls become writes. A record names the version that it was made under, and is replayed under the same. */
export interface WriteRules {
  readonly version: number;
  /**
   * Whether inexact values, malformed conditions and undeclared calls end a run for good, owners that are being deleted
   * get no children, and an invalid object gets an Event.
   */
  readonly strict: boolean;
  withDigest(kind: Kind, draft: Body, applier: Applier): Body;
  isApplied(kind: Kind, body: Body, object: KubeObject, entry: AppliedFields | undefined): boolean;
  predictPatch(kind: Kind, known: KubeObject, patch: Patch): KubeObject | undefined;
  /** Whether the stored condition is close enough to the given one that `setCondition` leaves it as it is. */
  standsFor?(stored: StoredCondition | undefined, condition: Condition): boolean;
}

export const WRITE_RULES: WriteRules = { version: 2, strict: true, withDigest, isApplied, predictPatch };
