// Tells whether applying a draft again would change an object. Comparing values cannot tell that: it does not know
// which maps are atomic, which `false` the server drops, or what a webhook rewrote. The server knows, and takes a field
// out of our `managedFields` entry when someone else changes or removes it.
import type { Applied, AppliedFields } from "../../protocol/applied.js";
import { isSecret } from "../../protocol/source.js";
import type { Kind } from "../../sdk/kind.js";
import { fieldOf, isJsonObject, jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { quantitiesEqual } from "../../sdk/quantity.js";
import { isBuiltIn, omitsEmpty } from "./built-in-fields.js";
import { digestOf } from "./digest.js";
import type { Body } from "./draft.js";
import { isEmpty } from "./patches.js";

/** Holds the digest of the draft that was last applied. */
export const APPLIED_ANNOTATION = "kube-reckon/applied-fields";

const isDigest = ([name]: [string, unknown]): boolean => name.startsWith(APPLIED_ANNOTATION);

export interface Applier {
  readonly controller: string;
  /** The stored object, if the run sees one, and its entries. */
  readonly object?: KubeObject;
  readonly applied?: Applied;
}

/**
 * The name of the annotation for this controller's digest. Two controllers that shared one would overwrite each other's
 * digest for ever, so one that finds the plain name taken appends a hash of its own name.
 */
function annotationFor({ controller, object, applied = {} }: Applier): string {
  const stored = Object.entries(object?.metadata.annotations ?? {}).filter(isDigest);
  const taken = Object.entries(applied).some(
    ([name, { fields }]) =>
      name !== controller && fieldOf(fieldOf(fields["f:metadata"], "f:annotations"), `f:${APPLIED_ANNOTATION}`),
  );
  if (!taken && stored.every(([name]) => name === APPLIED_ANNOTATION)) return APPLIED_ANNOTATION;
  const own = `${APPLIED_ANNOTATION}.${digestOf(controller).slice(0, 8)}`;
  return taken || stored.some(([name]) => name === own) ? own : APPLIED_ANNOTATION;
}

/**
 * The draft with its digest, and without any that was copied from a stored object. The digest of a Secret leaves the
 * values out, so that it gives none away.
 */
export function withDigest(kind: Kind, draft: Body, applier: Applier): Body {
  const annotations = Object.fromEntries(
    Object.entries(draft.metadata.annotations ?? {}).filter((one) => !isDigest(one)),
  );
  const bare: Body = { ...draft, metadata: { ...draft.metadata, annotations } };
  const digest = digestOf(isSecret(kind) ? { ...bare, data: Object.keys(bare.data ?? {}).sort() } : bare);
  return { ...bare, metadata: { ...bare.metadata, annotations: { ...annotations, [annotationFor(applier)]: digest } } };
}

function hasDigestOf(body: Body, { metadata }: KubeObject): boolean {
  const digests = Object.entries(body.metadata.annotations ?? {}).filter(isDigest);
  return digests.length > 0 && digests.every(([name, digest]) => fieldOf(metadata.annotations, name) === digest);
}

/** Whether `stored` has every value of `draft`. Its maps may have more. */
export function contains(stored: unknown, draft: unknown): boolean {
  if (Array.isArray(draft))
    return (
      Array.isArray(stored) && stored.length === draft.length && draft.every((one, at) => contains(stored[at], one))
    );
  if (!isJsonObject(draft)) return stored === draft;
  return isJsonObject(stored) && Object.entries(draft).every(([name, one]) => contains(fieldOf(stored, name), one));
}

/** One field of a draft. `fields` is our entry's part for it, and is absent if the entry does not list it. */
interface Field {
  readonly path: readonly string[];
  readonly fields: unknown;
  readonly draft: unknown;
  readonly stored: unknown;
}

const membersOf = (fields: unknown): string[] =>
  isJsonObject(fields) ? Object.keys(fields).filter((member) => member !== ".") : [];

/**
 * The items of a keyed list or a set, if the entry has them all and they stand in the draft's order. An apply also
 * puts them into that order, of which an entry says nothing.
 */
function itemsOf({ path, fields, stored }: Field, draft: readonly unknown[]): Field[] | undefined {
  const list: unknown[] = Array.isArray(stored) ? stored : [];
  const ours = membersOf(fields).map((member) => {
    const key: unknown = JSON.parse(member.slice("k:".length));
    const matches = (item: unknown): boolean => (member.startsWith("k:") ? contains : jsonEqual)(item, key);
    const at = list.findIndex(matches);
    return { member, key, at: at === list.findLastIndex(matches) ? at : -1 };
  });
  ours.sort((a, b) => a.at - b.at);
  // The draft may leave out a key field that has a default, such as a port's protocol.
  const hasKey = (item: unknown, key: unknown): boolean =>
    isJsonObject(key) ? Object.entries(key).every(([name, one]) => (fieldOf(item, name) ?? one) === one) : item === key;
  if (ours.length !== draft.length || ours.some(({ key, at }, index) => at < 0 || !hasKey(draft[index], key)))
    return undefined;
  return ours.map(({ member, at }, index) => ({
    path,
    fields: fieldOf(fields, member),
    draft: draft[index],
    stored: list[at],
  }));
}

/** Whether `test` holds for every field of the draft that the entry does not divide further. */
function everyLeaf(field: Field, test: (leaf: Field) => boolean): boolean {
  const { path, fields, draft, stored } = field;
  if (membersOf(fields).length === 0) return test(field);
  if (!isJsonObject(draft)) {
    const items = Array.isArray(draft) && itemsOf(field, draft);
    return items ? items.every((item) => everyLeaf(item, test)) : test({ ...field, fields: undefined });
  }
  return Object.entries(draft).every(([name, one]) =>
    everyLeaf(
      { path: [...path, name], fields: fieldOf(fields, `f:${name}`), draft: one, stored: fieldOf(stored, name) },
      test,
    ),
  );
}

/**
 * The draft as the root `Field`, without what a `managedFields` entry never lists: the object's type, name and
 * namespace, and a status that only its subresource can write.
 */
function rootOf(kind: Kind, body: Body, stored: KubeObject, { fields }: AppliedFields): Field {
  const { apiVersion, kind: type, metadata, status, ...rest } = body;
  const { name, namespace, ...owned } = metadata;
  const hasStatus = status !== undefined && (!kind.statusSubresource || "f:status" in fields);
  return { path: [], fields, draft: { ...rest, metadata: owned, ...(hasStatus && { status }) }, stored };
}

/**
 * Whether the object is as an apply of this body would leave it: it has the same digest, and our entry still covers
 * every field. Admission runs after the server has noted who owns what, so a webhook can change one of our fields
 * during someone else's write and leave it ours. A rewritten value is therefore trusted only until someone else writes.
 */
export function isApplied(kind: Kind, body: Body, object: KubeObject, entry: AppliedFields | undefined): boolean {
  if (!entry || !hasDigestOf(body, object)) return false;
  const trustsRewrites = !entry.othersSince && !isSecret(kind);
  return everyLeaf(rootOf(kind, body, object, entry), ({ path, fields, draft, stored }) => {
    const omitted = stored === undefined && (isEmpty(draft) ? omitsEmpty(kind, path, draft) : !draft);
    // No entry lists an empty keyed list.
    if (fields === undefined) return Array.isArray(draft) && draft.length === 0 && (omitted || isEmpty(stored));
    if (stored === undefined || jsonEqual(draft, stored)) return stored !== undefined || omitted;
    if (typeof draft !== "object") return trustsRewrites || (!isSecret(kind) && quantitiesEqual(draft, stored));
    // In a custom resource, the entry looks the same for an atomic map that is still ours as for a map from which
    // others took all our fields. So there the stored value must also contain the draft's.
    return trustsRewrites && (isBuiltIn(kind) || draft === null || contains(stored, draft));
  });
}

/**
 * Whether applying the body to its own answer may change it again. An apply that takes the last field out of a map or
 * list removes that too, even if the draft has it, empty. The next one puts it back.
 */
export function needsSecondApply(kind: Kind, body: Body, answer: KubeObject, entry: AppliedFields): boolean {
  const lacksEmpty = (path: readonly string[], draft: unknown, stored: unknown): boolean =>
    isEmpty(draft)
      ? stored === undefined && !omitsEmpty(kind, path, draft)
      : isJsonObject(draft) &&
        Object.entries(draft).some(([name, one]) => lacksEmpty([...path, name], one, fieldOf(stored, name)));
  return !everyLeaf(rootOf(kind, body, answer, entry), ({ path, draft, stored }) => !lacksEmpty(path, draft, stored));
}
