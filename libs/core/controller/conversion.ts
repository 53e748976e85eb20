// Converts an object between the versions of its kind, always through the stored one.
import { keyOf } from "../../protocol/key.js";
import { versionOf, type DetailedKind, type FurtherVersion } from "../../sdk/kind-details.js";
import { groupOf, type Kind } from "../../sdk/kind.js";
import { fieldOf, isJsonObject, type JsonObject } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { inexactIn, lossInJson } from "../writes/values.js";
import { withDefaults, type FillOptions } from "./defaults.js";
import { describeError } from "./errors.js";
import { fieldSchema, objectSchema } from "./object-schema.js";
import type { Plan } from "./plan.js";
import type { Schema } from "./structural-schema.js";

/** The message names the kind, both versions and the object. */
export class ConversionError extends Error {
  override readonly name = "ConversionError";
}

/** One served version of a kind. */
export interface Version extends Pick<Kind, "apiVersion" | "spec" | "status"> {
  readonly name: string;
  /** Absent for the stored version. */
  readonly further?: FurtherVersion;
}

/** Every kind that a controller declares, that of `for` first. */
export function kindsOf({ inputs, grants, fetches, definition }: Plan): DetailedKind[] {
  return [...inputs, ...grants, ...fetches, ...(definition.webhooks ?? [])].map(({ kind }) => kind);
}

export function hasVersions({ versions = {} }: DetailedKind): boolean {
  return Object.keys(versions).length > 0;
}

/** The stored version first. */
export function versionsOf({ apiVersion, spec, status, versions = {} }: DetailedKind): [Version, ...Version[]] {
  const others = Object.entries(versions).map(([name, further]) => ({
    name,
    apiVersion: `${groupOf(apiVersion)}/${name}`,
    spec: further.spec,
    status: further.status ?? status,
    further,
  }));
  return [{ name: versionOf(apiVersion), apiVersion, spec, status }, ...others];
}

/** Throws `ConversionError` if the kind is not served as this `apiVersion`. */
export function versionNamed(kind: Kind, apiVersion: string): Version {
  const versions = versionsOf(kind);
  const found = versions.find((version) => version.apiVersion === apiVersion);
  if (found) return found;
  const known = versions.map((version) => version.apiVersion).join(", ");
  throw new ConversionError(
    `${kind.kind} has no version ${apiVersion}. Add it to \`versions\`, or use one of: ${known}.`,
  );
}

const schemas = new WeakMap<Kind, Map<string, Schema>>();

/** The version's schema in the CRD. Do not change it. */
export function servedSchema(kind: Kind, version: Version): Schema {
  const known = schemas.get(kind) ?? new Map<string, Schema>();
  const schema = known.get(version.name) ?? objectSchema(version);
  schemas.set(kind, known.set(version.name, schema));
  return schema;
}

/** The object with the defaults of its version's schemas. An absent `spec` counts as empty, as for a controller. */
export function defaulted(version: Version, object: KubeObject, { served, required }: FillOptions = {}): KubeObject {
  const [spec, status] = [fieldOf(object, "spec") ?? undefined, fieldOf(object, "status") ?? undefined];
  const parts: Record<string, unknown> = {};
  if (version.spec) {
    const options = { required, served: spec === undefined ? undefined : fieldSchema(served, "spec") };
    parts.spec = withDefaults(version.spec, spec, options);
    if (parts.spec === undefined && !version.spec.safeParse(undefined).success)
      parts.spec = withDefaults(version.spec, {}, options);
  }
  if (version.status && status !== undefined)
    parts.status = withDefaults(version.status, status, { required, served: fieldSchema(served, "status") });
  return { ...object, ...parts };
}

/** Kubernetes lets a conversion change the labels and annotations, and nothing else of the metadata. */
function metadataAfter({ metadata: before }: KubeObject, given: unknown): unknown {
  if (given === undefined) return before;
  if (!isJsonObject(given) || given.name !== before.name)
    throw new TypeError("its metadata lacks the object's name. Spread the object's own: { ...object.metadata }");
  const maps = ["labels", "annotations"].map((name) => [
    name,
    Object.keys(given[name] ?? {}).length > 0 ? given[name] : undefined,
  ]);
  return { ...before, ...Object.fromEntries(maps) };
}

/** `ctx.setCondition` writes conditions whatever the schema says, so a converter need not know of them. */
function statusAfter(object: KubeObject, answer: JsonObject): unknown {
  const { status } = { status: fieldOf(object, "status"), ...answer };
  const conditions = fieldOf(fieldOf(object, "status"), "conditions");
  return isJsonObject(status) && conditions !== undefined ? { conditions, ...status } : status;
}

function runConverter(converter: FurtherVersion["toStored"], object: KubeObject, to: Version): KubeObject {
  const answer = converter(structuredClone(object));
  if (answer instanceof Promise) {
    answer.catch(() => {});
    throw new TypeError("it is async. Return the object itself");
  }
  if (!isJsonObject(answer) || !("spec" in answer)) throw new TypeError("it must return an object with a `spec`");
  const converted = {
    ...object,
    apiVersion: to.apiVersion,
    metadata: metadataAfter(object, answer.metadata),
    spec: answer.spec,
    status: statusAfter(object, answer),
  };
  // A number that was rounded on reading may be shown, so that lists go on working, but never stored.
  const problem = to.further ? lossInJson(converted) : inexactIn(converted, object);
  if (problem) throw new TypeError(problem);
  return JSON.parse(JSON.stringify(converted)) as KubeObject;
}

/**
 * One step, to or from the stored version.
 *
 * During a server-side apply, the API server also converts copies from which it has taken fields, to learn which
 * fields remain in the other version. Filling those in again would keep a field that its manager has given up. So an
 * object that is `sent` gets only the defaults that its CRD lacks, and is completed only if the converter needs that.
 */
function step(kind: Kind, from: Version, to: Version, object: KubeObject, sent: boolean): KubeObject {
  const [further, name] = from.further ? [from.further, "toStored" as const] : [to.further, "fromStored" as const];
  if (!further) return object;
  try {
    return runConverter(further[name], defaulted(from, object, sent ? { served: servedSchema(kind, from) } : {}), to);
  } catch (cause) {
    try {
      return runConverter(further[name], defaulted(from, object, { required: true }), to);
    } catch {
      throw new Error(`${name} of ${(from.further ? from : to).name} failed`, { cause });
    }
  }
}

/** The object, which has its CRD's defaults, in another version of its kind. Throws `ConversionError`. */
export function convertObject(kind: Kind, object: KubeObject, apiVersion: string): KubeObject {
  try {
    const [from, to] = [versionNamed(kind, object.apiVersion), versionNamed(kind, apiVersion)];
    if (from.name === to.name) return object;
    const [stored] = versionsOf(kind);
    return step(kind, stored, to, step(kind, from, stored, object, true), !from.further);
  } catch (cause) {
    const { name = "(no name yet)", namespace } = object.metadata;
    const what = `${kind.kind} ${keyOf({ name, namespace })} from ${object.apiVersion} to ${apiVersion}`;
    throw new ConversionError(`Cannot convert ${what}: ${describeError(cause)}`, { cause });
  }
}
