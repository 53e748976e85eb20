// Predicts, without asking the API server, what a patch makes of an object. In doubt there is no prediction.
import jsonPatch, { type Operation } from "fast-json-patch";
import type { Write } from "../../protocol/write.js";
import type { Kind } from "../../sdk/kind.js";
import { applyMergePatch, fieldOf, isJsonObject, jsonEqual, type JsonObject } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { builtInRules, isBuiltIn, omitsEmpty } from "./built-in-fields.js";
import { applyStrategicPatch } from "./strategic-merge.js";

export type Patch = Extract<Write, { verb: "patch" }>;

export const isEmpty = (value: unknown): boolean =>
  Array.isArray(value) ? value.length === 0 : isJsonObject(value) && Object.keys(value).length === 0;

/** The patch applied to the whole object, whatever its subresource; `undefined` if it does not apply. */
export function afterPatch(known: KubeObject, { type, body }: Pick<Patch, "type" | "body">): KubeObject | undefined {
  switch (type) {
    case "merge":
      return applyMergePatch(known, body) as KubeObject;
    case "strategic":
      return isBuiltIn(known)
        ? (applyStrategicPatch(known, body as JsonObject, builtInRules(known)) as KubeObject | undefined)
        : undefined;
    case "json":
      try {
        return jsonPatch.applyPatch(known, structuredClone(body) as unknown as Operation[], true, false).newDocument;
      } catch {
        return undefined;
      }
  }
}

/** The top-level fields that a body writes to. A JSON patch of the whole object gives "". */
export function fieldsIn(body: Patch["body"]): string[] {
  if (!Array.isArray(body)) return Object.keys(body);
  return body
    .flatMap(({ op, path, from }) => (op === "test" ? [] : op === "move" ? [path, from] : [path]))
    .map((pointer) => String(pointer).split("/")[1] ?? "");
}

/** Without the empty lists and maps that a patch adds, and the server leaves out again. */
function withoutOmitted(kind: Kind, after: unknown, before: unknown, path: readonly string[] = []): unknown {
  if (after === before || !isJsonObject(after)) return after;
  const fields = Object.entries(after).flatMap(([name, value]) => {
    const [old, at] = [fieldOf(before, name), [...path, name]];
    const omitted = old === undefined && isEmpty(value) && omitsEmpty(kind, at, value);
    return omitted ? [] : [[name, withoutOmitted(kind, value, old, at)]];
  });
  return Object.fromEntries(fields);
}

/** What the server would store. There is no prediction for a patch of which the server may ignore a part. */
export function predictPatch(kind: Kind, known: KubeObject, patch: Patch): KubeObject | undefined {
  const { subresource } = patch;
  const after =
    (subresource ?? "status") === "status"
      ? (withoutOmitted(kind, afterPatch(known, patch), known) as KubeObject | undefined)
      : undefined;
  if (!isJsonObject(after)) return undefined;
  if (subresource) return sameObject(after, { ...known, status: after.status } as KubeObject) ? after : undefined;
  return !kind.statusSubresource || jsonEqual(after.status, fieldOf(known, "status")) ? after : undefined;
}

/** Whether two objects are equal. An empty list or map in `metadata` counts as absent, since the server stores none. */
export function sameObject(a: KubeObject, b: KubeObject): boolean {
  const tidy = (object: KubeObject): unknown => ({
    ...object,
    metadata: Object.fromEntries(Object.entries(object.metadata ?? {}).filter(([, value]) => !isEmpty(value))),
  });
  return a === b || jsonEqual(tidy(a), tidy(b));
}
