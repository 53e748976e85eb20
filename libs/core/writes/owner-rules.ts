import type { RunRecord } from "../../protocol/decision.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import type { Log } from "../../sdk/context.js";
import { TerminalError } from "../../sdk/errors.js";
import type { KubeObject } from "../../sdk/object.js";
import { UndeclaredError } from "../controller/errors.js";
import { sameKind, type Input, type Plan } from "../controller/plan.js";
import { inScope } from "../view/overlay.js";
import { awaitsChildren, referenceIn, whyNoChild } from "./children.js";
import { targetOf, type Body } from "./draft.js";
import { afterPatch } from "./patches.js";
import { remoteFinalizer } from "./remote-owner.js";
import type { WriteRules } from "./write-rules.js";

export interface OwnerRulesOptions {
  readonly plan: Plan;
  readonly rules: WriteRules;
  readonly log: Log;
  /** `own` is the key's object as it is stored. */
  readonly run: { readonly phase: RunRecord["phase"]; readonly own: KubeObject | undefined };
}

type Change = Extract<Write, { verb: "create" | "apply" | "patch" }>;

/** Keeps a run's writes from working against the deletion of an owner: the given one, or else the key's own object. */
export class OwnerRules {
  constructor(private readonly options: OwnerRulesOptions) {}

  /**
   * Gives `undefined` for a write of `reconcile` that would give a child to an owner whose deletion forbids it (see
   * `whyNoChild`). A write that passes gets an `owner` field, so that the writer can check the current owner again: the
   * view may show a child's change before it shows the owner's deletion.
   */
  admit<W extends Change>(write: W, given: KubeObject | undefined, existing: KubeObject | undefined): W | undefined {
    const { plan, rules, log, run } = this.options;
    const owner = given ?? run.own;
    if (!owner || run.phase !== "reconcile" || !rules.strict) return write;
    if (owner.metadata.cluster !== write.target.cluster) return write;
    const { uid } = owner.metadata;
    const isJsonPatch = write.verb === "patch" && write.type === "json";
    if (!referenceIn(isJsonPatch && existing ? afterPatch(existing, write) : write.body, uid)) return write;
    // If the child already has the reference, a guarded write needs no check: orphaning would change the child's
    // version, and the write would conflict. A JSON patch that only keeps the reference cannot restore it either.
    const cannotAdopt = isJsonPatch || (write.verb !== "create" && write.resourceVersion !== undefined);
    if (cannotAdopt && referenceIn(existing, uid)) return write;

    const reason = whyNoChild(owner, existing);
    if (reason) return void log.info(`Held back "${describeWrite(write)}": ${reason}`);
    const kind = [...plan.inputs, ...plan.grants].find((one) => sameKind(one.kind, owner))?.kind;
    const { remote, incarnation } = write.target;
    const place = remote === undefined ? {} : { remote, incarnation };
    return kind ? { ...write, owner: { ...targetOf(kind, owner.metadata), ...place, uid } } : write;
  }

  /**
   * For a child in another cluster than its owner: what has to happen first, so that deleting the owner will remove it.
   * `current` is the owner as the run's writes leave it.
   */
  beforeRemoteChild(write: Change, current: KubeObject, force: boolean): "nothing" | "finalizer" | "hold-back" {
    const { plan, log, run } = this.options;
    const { target } = write;
    if (current.metadata.uid !== run.own?.metadata.uid)
      throw new TerminalError(`Only the run's own object can own ${target.kind} ${target.name} from another cluster.`);
    const isFound = (input: Input): boolean =>
      input.role === "owns" &&
      sameKind(input.kind, target) &&
      input.remote === target.remote &&
      inScope(input, write.body as unknown as KubeObject);
    if (!plan.inputs.some(isFound)) {
      throw new UndeclaredError(
        `No entry of ${plan.name}'s \`owns\` selects "${describeWrite(write)}", so it could not be removed with its owner in another cluster. Add one.`,
      );
    }
    const { deletionTimestamp, finalizers = [] } = current.metadata;
    const isHeld = finalizers.includes(remoteFinalizer(plan.name));
    if (deletionTimestamp === undefined) return isHeld ? "nothing" : "finalizer";
    if (force || (isHeld && run.phase === "cleanup")) return "nothing";
    log.info(`Held back "${describeWrite(write)}": its owner is being deleted`);
    return "hold-back";
  }

  /**
   * Clears `blockOwnerDeletion` on a child that is made while its owner is deleted in the foreground, for example by
   * `cleanup`. Otherwise the garbage collector would delete the child and wait for it, the controller would make it
   * again, and the owner's deletion might never end.
   */
  unblocking(draft: Body, given: KubeObject | undefined, existing: KubeObject | undefined): Body {
    const owner = given ?? this.options.run.own;
    if (!owner || !this.options.rules.strict || !awaitsChildren(owner)) return draft;
    const reference = referenceIn(draft, owner.metadata.uid);
    if (!reference || referenceIn(existing, owner.metadata.uid)?.blockOwnerDeletion) return draft;
    const ownerReferences = draft.metadata.ownerReferences?.map((one) =>
      one === reference ? { ...one, blockOwnerDeletion: false } : one,
    );
    return { ...draft, metadata: { ...draft.metadata, ownerReferences } };
  }
}
