// What `reckon plan --json` prints. Values that could hold a Secret's are masked.
import type { FieldChange } from "../history/diff.js";
import type { LeftOut } from "../history/history.js";
import type { ObjectRef } from "../history/object-name.js";

/** `replace`: deleted and made anew. `write`: something is sent, and what it would do is not known. */
export const ACTIONS = ["delete", "replace", "update", "create", "write"] as const;
export type Action = (typeof ACTIONS)[number];

export interface PlannedObject {
  readonly name: string;
  readonly namespace?: string;
  /** The key whose run writes it first. */
  readonly key: string;
  readonly fields: readonly FieldChange[];
  /** Equal for the objects of a group whose diffs differ in nothing but names, UIDs and times. 0 is the commonest. */
  readonly variant: number;
}

/** Objects of one kind, in which one controller would change the same fields. */
export interface ChangeGroup extends Pick<ObjectRef, "cluster" | "apiVersion" | "kind"> {
  readonly action: Action;
  readonly controller: string;
  /** The Pod template of a workload changes. */
  readonly restartsPods?: true;
  /** The garbage collector does it, since an owner or the namespace is deleted. */
  readonly collected?: true;
  /** It is written, and then put back as it was. */
  readonly undone?: true;
  /** Not at the deploy, but when a timer or an edit next runs the key. */
  readonly later?: true;
  /** The old code would do the same. */
  readonly alsoByBase?: true;
  /** Why the diff is not to be relied on. */
  readonly doubt?: string;
  readonly objects: readonly PlannedObject[];
}

/** Keys of one controller with the same finding. */
export interface KeyGroup {
  readonly controller: string;
  /** As it reads for the first of them. */
  readonly reason: string;
  /** For an effect: how its input differs from that of the first key's last call. */
  readonly fields?: readonly FieldChange[];
  readonly alsoByBase?: true;
  readonly objects: readonly ObjectRef[];
}

/** Something that differs from the old configuration, and that writes do not show. */
export interface BaseDifference {
  readonly type: "controller" | "trigger" | "effect" | "hook" | "requeue" | "event" | "webhook" | "rights" | "crd";
  readonly controller?: string;
  readonly summary: string;
  readonly fields?: readonly FieldChange[];
  readonly objects?: readonly ObjectRef[];
}

export interface ControllerSummary {
  readonly name: string;
  readonly revision: string;
  /** Those that its workers last stated. */
  readonly deployedRevisions: readonly string[];
  readonly baseRevision?: string;
  readonly keys: number;
  readonly runs: number;
  /** Objects of its `for` kind that no trigger accepts. */
  readonly ignored: number;
  readonly stillFailing: number;
  readonly recovered: number;
  /** Keys that rest on an object that no watch covers being as it was last seen. */
  readonly lastSeen: number;
  /** By name: how many keys call the effect, and were given a recorded result. */
  readonly effects: Readonly<Record<string, number>>;
  /** By type and reason: how many keys record such an Event. */
  readonly events: Readonly<Record<string, number>>;
}

export interface PlanReport {
  /** Nothing would be written, everything was examined, and nothing differs from the base. */
  readonly ok: boolean;
  readonly installation: string;
  /** The moment that the plan begins at. */
  readonly atMs: number;
  /** If no watcher was running by then: when the last one was. */
  readonly unwatchedSinceMs?: number;
  /** The export has stand-ins in place of Secrets' values. */
  readonly standIns?: true;
  /** Objects, by action. */
  readonly counts: Readonly<Record<Action, number>>;
  readonly changes: readonly ChangeGroup[];
  /** Keys that do not fail now, and would. */
  readonly failing: readonly KeyGroup[];
  readonly neverSettling: readonly KeyGroup[];
  readonly unanswered: readonly KeyGroup[];
  /** What keeps a controller from being examined in full. */
  readonly gaps: readonly { readonly controller: string; readonly problem: string }[];
  /** With a base. */
  readonly differences?: readonly BaseDifference[];
  readonly controllers: readonly ControllerSummary[];
  /** Those that workers run, and that the plan leaves out. */
  readonly otherControllers: readonly string[];
  readonly leftOut: readonly LeftOut[];
  readonly elapsedMs: number;
}
