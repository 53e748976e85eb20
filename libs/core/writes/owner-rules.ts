import type { RunRecord } from "../../protocol/decision.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import type { Log } from "../../sdk/context.js";
import type { KubeObject } from "../../sdk/object.js";
import { sameKind, type Plan } from "../controller/plan.js";
import { awaitsChildren, referenceIn, whyNoChild } from "./children.js";
import { targetOf, type Body } from "./draft.js";
import { afterPatch } from "./patches.js";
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
   * Holds back a write of `reconcile` that gives a child to an owner that takes none. One that is let through names the
   * owner, for the writer to read afresh: a child's event can overtake its owner's, so the view is not enough.
   */
  admit<W extends Change>(write: W, given: KubeObject | undefined, existing: KubeObject | undefined): W | undefined {
    const { plan, rules, log, run } = this.options;
    const owner = given ?? run.own;
    if (!owner || run.phase !== "reconcile" || !rules.strict) return write;
    const { uid } = owner.metadata;
    const isJsonPatch = write.verb === "patch" && write.type === "json";
    if (!referenceIn(isJsonPatch && existing ? afterPatch(existing, write) : write.body, uid)) return write;
    // Orphaning changes the child, so a guarded write cannot put the reference back unnoticed.
    const cannotAdopt = isJsonPatch || (write.verb !== "create" && write.resourceVersion !== undefined);
    if (cannotAdopt && referenceIn(existing, uid)) return write;

    const reason = whyNoChild(owner, existing);
    if (reason) return void log.info(`Held back "${describeWrite(write)}": ${reason}`);
    const kind = [...plan.inputs, ...plan.grants].find((one) => sameKind(one.kind, owner))?.kind;
    return kind ? { ...write, owner: { ...targetOf(kind, owner.metadata), uid } } : write;
  }

  /**
   * A child that is given during a foreground deletion, as by `cleanup`, does not block it. The garbage collector
   * deletes such a child until the deletion is over, so making it again could otherwise go on for ever.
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
