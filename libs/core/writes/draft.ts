import { keyOf } from "../../protocol/key.js";
import { isSecret } from "../../protocol/source.js";
import { isPathSegment, type Target } from "../../protocol/write.js";
import { TerminalError } from "../../sdk/errors.js";
import type { Kind } from "../../sdk/kind.js";
import { isJsonObject, type JsonObject } from "../../sdk/merge-patch.js";
import type { KubeObject, ObjectKey, ObjectMeta, OwnerReference } from "../../sdk/object.js";
import { describeRemoteOwner, OWNER_ANNOTATION, OWNER_LABEL } from "./remote-owner.js";

export type Body = JsonObject & { readonly metadata: Partial<ObjectMeta> };

export function targetOf(
  kind: Pick<Kind, "apiVersion" | "kind" | "plural">,
  { name, namespace, cluster }: ObjectKey,
): Target {
  for (const part of namespace === undefined ? [name] : [name, namespace]) {
    if (typeof part !== "string" || !isPathSegment(part)) {
      throw new TypeError(
        `${JSON.stringify(part)} cannot name a ${kind.kind} or its namespace. Use a name without / or %.`,
      );
    }
  }
  const target = {
    apiVersion: kind.apiVersion,
    kind: kind.kind,
    plural: kind.plural,
    name,
    ...(cluster && { cluster }),
  };
  return namespace === undefined ? target : { ...target, namespace };
}

function referenceTo(owner: KubeObject, child: Target): OwnerReference {
  const { name, namespace, uid } = owner.metadata;
  if (namespace !== undefined && namespace !== child.namespace) {
    throw new TerminalError(
      `${owner.kind} ${namespace}/${name} cannot own ${child.kind} ${keyOf(child)}: an owner reference cannot leave its namespace.`,
    );
  }
  return { apiVersion: owner.apiVersion, kind: owner.kind, name, uid, controller: true, blockOwnerDeletion: true };
}

/**
 * Moves a Secret's `stringData` into `data`. If we applied `stringData`, which the server never returns, someone else's
 * edit of `data` would leave our `managedFields` entry as it was, and go unnoticed.
 */
function withEncodedData({ stringData, ...body }: Body): Body {
  if (!isJsonObject(stringData)) return body;
  const encoded = Object.entries(stringData).map(([name, text]) => [
    name,
    Buffer.from(String(text)).toString("base64"),
  ]);
  return { ...body, data: { ...(body.data as JsonObject | undefined), ...Object.fromEntries(encoded) } };
}

/** The server takes only text in a Secret's `stringData`. A number or a boolean has one spelling, and is let through. */
export function checkStringData(kind: Kind, draft: Body | undefined): void {
  if (!isSecret(kind) || !isJsonObject(draft?.stringData)) return;
  const name = Object.entries(draft.stringData).find(([, value]) => typeof value === "object")?.[0];
  if (name !== undefined)
    throw new TerminalError(`The Secret's stringData.${name} is not text. Give a string, or leave it out.`);
}

/** Fills in what an author may leave out of an object to create or apply, and drops what the server assigns. */
export function completeDraft(
  kind: Kind,
  draft: Body,
  key: ObjectKey,
  owner: KubeObject | undefined,
): { target: Target; body: Body } {
  if (kind.namespaced && !key.namespace) throw new TypeError(`The ${kind.kind} ${key.name} needs metadata.namespace.`);
  const target = targetOf(kind, kind.namespaced ? key : { ...key, namespace: undefined });
  const { uid, resourceVersion, generation, creationTimestamp, namespace, cluster, ...given } = draft.metadata;
  const isRemote = owner !== undefined && owner.metadata.cluster !== target.cluster;
  const metadata: Partial<ObjectMeta> = {
    ...given,
    name: target.name,
    ...(target.namespace !== undefined && { namespace: target.namespace }),
    ...(isRemote && {
      labels: { ...given.labels, [OWNER_LABEL]: owner.metadata.uid },
      annotations: { ...given.annotations, [OWNER_ANNOTATION]: describeRemoteOwner(owner) },
    }),
    ...(owner &&
      !isRemote && {
        ownerReferences: [
          ...(given.ownerReferences ?? []).filter((reference) => reference.uid !== owner.metadata.uid),
          referenceTo(owner, target),
        ],
      }),
  };
  const body = { ...draft, apiVersion: kind.apiVersion, kind: kind.kind, metadata };
  return { target, body: isSecret(kind) ? withEncodedData(body) : body };
}
