// The rules for when an owner may be given a child. A run checks them against its view, and the writer checks them
// again against the API server.
import { appliedBy, type Applied } from "../../protocol/applied.js";
import { keyOf } from "../../protocol/key.js";
import type { Write } from "../../protocol/write.js";
import { groupOf } from "../../sdk/kind.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import { type KubeObject, type OwnerReference } from "../../sdk/object.js";
import { meetsAll } from "../../sdk/selector.js";
import { sameKind, type Plan } from "../controller/plan.js";
import { inScope } from "../view/overlay.js";
import { areShownTogether } from "../view/own-children.js";
import { refusalOf } from "./permissions.js";
import { ownerOf, ownerUidOf } from "./remote-owner.js";

const FOREGROUND = "foregroundDeletion";

/** The reference to this owner in an object, a draft or a merge patch. */
export function referenceIn(child: unknown, uid: string): OwnerReference | undefined {
  const references = fieldOf(fieldOf(child, "metadata"), "ownerReferences");
  return Array.isArray(references) ? references.find((one) => fieldOf(one, "uid") === uid) : undefined;
}

/** Whether the garbage collector is deleting this owner's children, and waits for those that block it. */
export function awaitsChildren({ metadata }: KubeObject): boolean {
  return metadata.deletionTimestamp !== undefined && metadata.finalizers?.includes(FOREGROUND) === true;
}

/**
 * Why an owner takes no child now, if it takes none. `existing` is the child as it is stored. Once orphaning is over,
 * only the missing reference shows that it happened, so an owner that is being deleted in any way adopts nothing.
 */
export function whyNoChild(owner: KubeObject, existing: KubeObject | undefined): string | undefined {
  const { deletionTimestamp, finalizers = [], uid } = owner.metadata;
  if (deletionTimestamp === undefined) return undefined;
  const name = `${owner.kind} ${keyOf(owner.metadata)}`;
  if (awaitsChildren(owner)) return `the children of ${name} are being deleted`;
  if (finalizers.includes("orphan")) return `the children of ${name} are being orphaned`;
  return existing && !referenceIn(existing, uid) ? `${name} is being deleted, and adopts nothing` : undefined;
}

/**
 * Why the draft may not be applied, if the stored child is controlled by another owner than the draft names. The two
 * owners' runs would otherwise overwrite each other for ever.
 */
export function whyTaken(child: KubeObject, draft: object): string | undefined {
  const [current, wanted] = [ownerOf(child), ownerOf(draft as KubeObject)];
  if (!current || !wanted) return undefined;
  const sameGroup = groupOf(current.apiVersion) === groupOf(wanted.apiVersion);
  const samePlace =
    current.remote === wanted.remote &&
    (!current.remote || (current.cluster === wanted.cluster && current.namespace === wanted.namespace));
  if (sameGroup && samePlace && current.kind === wanted.kind && current.name === wanted.name) return undefined;
  return `${child.kind} ${keyOf(child.metadata)} is already controlled by ${current.kind} ${current.name}. Give the child another name.`;
}

/**
 * Handles a write that was to make a child, but found an existing object that no input's selector matches, for example
 * because a label was removed, or that `ownOnly` hides. No later run would see that object either. If it is this
 * controller's, or an orphan that only `ownOnly` hides, the result is a repair: the same apply on the existing object
 * or, for a create, a patch that restores the labels. Otherwise it is the reason why there is no repair, or `undefined`
 * if the object is not hidden.
 */
export function repairOfHidden(
  plan: Plan,
  write: Write,
  { object, applied }: { readonly object: KubeObject; readonly applied?: Applied },
): Exclude<Write, { verb: "event" }> | string | undefined {
  if (write.verb !== "create" && !(write.verb === "apply" && write.absent)) return undefined;
  const draft = write.body as unknown as KubeObject;
  const inputs = plan.inputs.filter(
    ({ kind, role, remote }) => role !== "for" && sameKind(kind, write.target) && remote === write.target.remote,
  );
  const selecting = inputs.filter((input) => inScope(input, object));
  const isShown = selecting.some(({ source }) => areShownTogether(source, draft, object));
  if (isShown || !inputs.some((input) => inScope(input, draft))) return undefined;

  const guard = { uid: object.metadata.uid, resourceVersion: object.metadata.resourceVersion };
  const owner = ownerUidOf(draft);
  const hasSameOwner = owner !== undefined && owner === ownerUidOf(object);
  if (write.verb === "apply" && (hasSameOwner || selecting.length > 0 || appliedBy(plan.name, applied)))
    return whyTaken(object, draft) ?? { ...write, absent: undefined, ...guard };
  if (selecting.length > 0)
    return `${object.kind} ${keyOf(object.metadata)} already exists, and \`ownOnly\` hides it from this run. Delete it, or give the child another name.`;
  if (
    inputs.some(
      ({ requirements, fieldTerms }) => fieldTerms.length > 0 && meetsAll(requirements, object.metadata.labels),
    )
  )
    return `${object.kind} ${keyOf(object.metadata)} already exists, outside the \`fields\` that ${plan.name} selects. Delete it, or give the child another name.`;
  const selected = new Set(inputs.flatMap(({ requirements }) => requirements.map(({ key }) => key)));
  const labels = Object.fromEntries([...selected].map((key) => [key, fieldOf(draft.metadata.labels, key) ?? null]));
  const patch = {
    verb: "patch",
    target: write.target,
    type: "merge",
    body: { metadata: { labels } },
    ...guard,
  } as const;
  if (hasSameOwner && !refusalOf(plan, patch)) return patch;
  return `${object.kind} ${keyOf(object.metadata)} already exists, without the labels that ${plan.name} selects. Label it, delete it, or give the child another name.`;
}
