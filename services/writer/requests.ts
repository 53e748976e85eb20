import type { Call } from "../../libs/cluster/cluster.js";
import type { Write } from "../../libs/protocol/write.js";
import { fieldOf, isJsonObject, type JsonObject } from "../../libs/sdk/merge-patch.js";

export type ObjectWrite = Exclude<Write, { verb: "event" }>;

export interface Guard {
  readonly uid?: string;
  readonly resourceVersion?: string;
}

const PATCH_TYPES = {
  merge: "application/merge-patch+json",
  strategic: "application/strategic-merge-patch+json",
  json: "application/json-patch+json",
} as const;

/**
 * A guard that lets an apply only create. No stored object has this version, so an existing one gives a conflict, and
 * the server ignores the version when it creates one.
 */
const ONLY_IF_ABSENT = "1";

function guarded(body: JsonObject, { uid, resourceVersion }: Guard): JsonObject {
  const metadata = fieldOf(body, "metadata");
  return { ...body, metadata: { ...(isJsonObject(metadata) && metadata), uid, resourceVersion } };
}

/** An empty patch changes nothing but what admission adds, so it needs no guard that it was not given. */
export function isEmptyPatch(write: ObjectWrite): boolean {
  return write.verb === "patch" && Object.keys(write.body).length === 0;
}

/** The HTTP call for a write, with its guard in the place where the API server looks for it. */
export function callFor(write: ObjectWrite, guard: Guard, fieldManager: string): Call {
  const { target } = write;
  switch (write.verb) {
    case "create":
      return { verb: "create", resource: { ...target, name: undefined }, query: { fieldManager }, body: write.body };
    case "apply":
      return {
        verb: "patch",
        resource: target,
        query: { fieldManager, force: "true" },
        contentType: "application/apply-patch+yaml",
        body: guarded(
          write.body,
          write.absent && guard.uid === undefined ? { resourceVersion: ONLY_IF_ABSENT } : guard,
        ),
      };
    case "patch": {
      const { uid, resourceVersion } = guard;
      const body = Array.isArray(write.body)
        ? [
            ...(uid === undefined ? [] : [{ op: "test", path: "/metadata/uid", value: uid }]),
            ...write.body,
            ...(resourceVersion === undefined
              ? []
              : [{ op: "replace", path: "/metadata/resourceVersion", value: resourceVersion }]),
          ]
        : resourceVersion === undefined && (uid === undefined || isEmptyPatch(write))
          ? write.body
          : guarded(write.body, guard);
      return {
        verb: "patch",
        resource: { ...target, subresource: write.subresource },
        query: { fieldManager },
        contentType: PATCH_TYPES[write.type],
        body,
      };
    }
    case "delete":
      return {
        verb: "delete",
        resource: target,
        body: { propagationPolicy: write.propagationPolicy, preconditions: guard },
      };
  }
}
