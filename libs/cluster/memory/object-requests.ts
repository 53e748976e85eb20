// How the API server in memory answers a request for one object.
import { afterPatch, type Patch } from "../../core/writes/patches.js";
import type { Kind } from "../../sdk/kind.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Call } from "../cluster.js";
import type { ObjectStore, TestObject } from "./object-store.js";

/** An answer with an error status. */
export class StatusError extends Error {
  constructor(
    readonly code: number,
    readonly reason: string,
    message: string,
  ) {
    super(message);
  }

  get body(): object {
    return { kind: "Status", status: "Failure", code: this.code, reason: this.reason, message: this.message };
  }
}

const conflict = (field: string): StatusError => new StatusError(409, "Conflict", `the ${field} is not the stored one`);
const differs = (given: unknown, stored: string | undefined): boolean => given !== undefined && given !== stored;

function patchTypeOf(contentType = ""): Patch["type"] | "apply" {
  return (
    (["apply", "strategic", "json"] as const).find((type) => contentType.startsWith(`application/${type}-`)) ?? "merge"
  );
}

function apply(store: ObjectStore, current: KubeObject | undefined, body: TestObject, manager: string): KubeObject {
  const { uid, resourceVersion, ...metadata } = body.metadata;
  // The version counts only if there is an object.
  if (current && differs(resourceVersion, current.metadata.resourceVersion)) throw conflict("resourceVersion");
  if (differs(uid, current?.metadata.uid))
    throw current ? new StatusError(422, "Invalid", "metadata.uid: field is immutable") : conflict("uid");
  return store.apply({ ...body, metadata }, manager);
}

function patch(store: ObjectStore, kind: Kind, current: KubeObject, call: Call, type: Patch["type"]): KubeObject {
  const subresource = call.resource?.subresource;
  if (subresource !== undefined && (subresource !== "status" || !kind.statusSubresource))
    throw new StatusError(404, "NotFound", "the server could not find the requested resource");
  const edited = afterPatch(current, { type, body: call.body as Patch["body"] });
  if (!edited) throw new StatusError(422, "Invalid", "the patch does not apply");
  const { uid, resourceVersion } = edited.metadata;
  if (differs(resourceVersion, current.metadata.resourceVersion)) throw conflict("resourceVersion");
  // The status subresource of a custom resource takes no notice of the UID.
  if (subresource === undefined && differs(uid, current.metadata.uid))
    throw new StatusError(422, "Invalid", "metadata.uid: field is immutable");
  return store.update(current, edited, subresource, call.query?.fieldManager ?? "unknown");
}

/** Returns the object to answer with, or nothing after a deletion. Throws `StatusError`. */
export function answerForObject(store: ObjectStore, kind: Kind, call: Call): KubeObject | undefined {
  const { verb, resource, query } = call;
  const body = call.body as TestObject;
  const name = resource?.name ?? body.metadata.name;
  const ref = { apiVersion: kind.apiVersion, kind: kind.kind, metadata: { name, namespace: resource?.namespace } };
  const [current, type, manager] = [store.get(ref), patchTypeOf(call.contentType), query?.fieldManager ?? "unknown"];
  const placed = (): TestObject => ({ ...body, ...ref, metadata: { ...body.metadata, ...ref.metadata } });
  if (verb === "create") {
    if (current) throw new StatusError(409, "AlreadyExists", `${kind.plural} "${name}" already exists`);
    return store.create(placed(), manager);
  }
  if (verb === "patch" && type === "apply") return apply(store, current, placed(), manager);
  if (!current) throw new StatusError(404, "NotFound", `${kind.plural} "${name}" not found`);
  if (verb === "get") return current;
  if (verb === "patch" && type !== "apply") return patch(store, kind, current, call, type);
  if (verb !== "delete") throw new StatusError(405, "MethodNotAllowed", `the cluster in memory has no ${verb}`);
  for (const field of ["uid", "resourceVersion"] as const)
    if (differs(fieldOf(fieldOf(body, "preconditions"), field), current.metadata[field])) throw conflict(field);
  return store.delete(current);
}
