// One entry of a CRD's `versions`.
import type { Version } from "../../core/controller/conversion.js";
import { objectSchema } from "../../core/controller/object-schema.js";
import type { Schema } from "../../core/controller/structural-schema.js";
import { UsageError } from "../../platform/usage-error.js";
import type { Column, DetailedKind, ScalePaths, ValidationRule, VersionDetails } from "../../sdk/kind-details.js";
import { jsonEqual } from "../../sdk/merge-patch.js";
import { findField, missingInRule } from "./schema-paths.js";

const READY: Column = { name: "Ready", type: "string", path: '.status.conditions[?(@.type=="Ready")].status' };
const AGE: Column = { name: "Age", path: ".metadata.creationTimestamp" };
const SCALARS: readonly unknown[] = ["string", "integer", "boolean"];
const VALIDATIONS = "x-kubernetes-validations";

export interface CrdVersion {
  readonly selectableFields?: readonly object[];
  readonly schema: object;
  readonly [field: string]: unknown;
}

type Refuse = (problem: string) => never;

function columnOf(root: Schema, { name, path, type, description, wide }: Column, refuse: Refuse): object {
  const found = findField(root, path);
  if (found.state === "missing") refuse(`the column ${name} shows ${path}. ${found.reason}`);
  const field = found.state === "declared" ? found.schema : {};
  const natural =
    field.format === "date-time" ? "date" : [...SCALARS, "number"].includes(field.type) ? field.type : "string";
  return {
    name,
    type: type ?? natural,
    jsonPath: path,
    ...(description && { description }),
    ...(wide && { priority: 1 }),
  };
}

function addRule(root: Schema, { path = "", ...rule }: ValidationRule, refuse: Refuse): void {
  const found = findField(root, path);
  if (found.state === "missing") refuse(`a rule is on ${path}. ${found.reason}`);
  if (found.state === "open" || !(found.schema.type ?? found.schema["x-kubernetes-int-or-string"]))
    refuse(`a rule is on ${path}, which CEL cannot see unless a schema gives it one type.`);
  const problem = [rule.rule, rule.messageExpression ?? ""].map((one) => missingInRule(root, path, one)).find(Boolean);
  if (problem) refuse(`the rule ${JSON.stringify(rule.rule)} names a missing field. ${problem}`);
  found.schema[VALIDATIONS] = [...((found.schema[VALIDATIONS] as unknown[] | undefined) ?? []), rule];
}

function scaleOf(root: Schema, { specPath, statusPath, selectorPath }: ScalePaths, refuse: Refuse): object {
  for (const [path, type] of [
    [specPath, "integer"],
    [statusPath, "integer"],
    [selectorPath, "string"],
  ] as const) {
    const found = path === undefined ? undefined : findField(root, path);
    if (found?.state === "missing") refuse(`scale uses ${path}. ${found.reason}`);
    const given = (found?.state === "declared" && found.schema.type) || type;
    if (given !== type && !(given === "number" && type === "integer"))
      refuse(`scale uses ${path}, whose type is ${String(given)}. It must be ${type}.`);
  }
  return {
    specReplicasPath: specPath,
    statusReplicasPath: statusPath,
    ...(selectorPath && { labelSelectorPath: selectorPath }),
  };
}

function selectableOf(root: Schema, jsonPath: string, refuse: Refuse): object {
  const found = findField(root, jsonPath);
  if (found.state === "missing") refuse(`selectableFields has ${jsonPath}. ${found.reason}`);
  if (found.state === "open" || !SCALARS.includes(found.schema.type))
    refuse(`selectableFields has ${jsonPath}, which a schema must declare as a string, an integer or a boolean.`);
  return { jsonPath };
}

/** Throws `UsageError` if a column, a rule or the like names a field that this version lacks. */
export function crdVersion(kind: DetailedKind, version: Version, storage: boolean): CrdVersion {
  const root = objectSchema(version);
  const own: VersionDetails = version.further ?? kind;
  const refusing =
    (detail: keyof VersionDetails): Refuse =>
    (problem) => {
      const none = detail === "scale" ? "`false`" : "`[]`";
      const fix = own[detail] ? "" : ` Give versions.${version.name} its own \`${detail}\`, or ${none} for none.`;
      throw new UsageError(`In ${kind.kind} of ${version.apiVersion}, ${problem}${fix}`);
    };
  // A version does without an inherited column whose field it lacks. To drop a rule or the scale subresource in that
  // way would change what the version accepts, so those are refused.
  const exists = (path: string): boolean => findField(root, path).state !== "missing";
  const columns = own.columns ?? kind.columns?.filter(({ path }) => exists(path)) ?? [READY];
  const selectable = own.selectableFields ?? [];
  const scale = own.scale ?? kind.scale;
  for (const rule of own.rules ?? kind.rules ?? []) addRule(root, rule, refusing("rules"));

  const subresources = {
    ...(kind.statusSubresource && { status: {} }),
    ...(scale && { scale: scaleOf(root, scale, refusing("scale")) }),
  };
  const age = columns.some(({ name }) => name.toLowerCase() === "age") ? [] : [AGE];
  return {
    name: version.name,
    served: true,
    storage,
    ...(own.deprecated && { deprecated: true }),
    ...(typeof own.deprecated === "string" && { deprecationWarning: own.deprecated }),
    ...(Object.keys(subresources).length > 0 && { subresources }),
    additionalPrinterColumns: [...columns, ...age].map((column) => columnOf(root, column, refusing("columns"))),
    ...(selectable.length > 0 && {
      selectableFields: selectable.map((path) => selectableOf(root, path, refusing("selectableFields"))),
    }),
    schema: { openAPIV3Schema: root },
  };
}

/**
 * The API server refuses a CRD whose versions all have the same list of selectable fields and not the same schema: it
 * takes the list for one of the whole CRD, which then has no schema to check it against. Another order gets past that.
 */
export function withAcceptedSelectors(kind: DetailedKind, versions: readonly CrdVersion[]): readonly CrdVersion[] {
  const [first, ...others] = versions;
  const allHave = (field: keyof CrdVersion): boolean => others.every((one) => jsonEqual(one[field], first?.[field]));
  if (!first?.selectableFields || !allHave("selectableFields") || allHave("schema")) return versions;
  if (first.selectableFields.length > 1)
    return [{ ...first, selectableFields: first.selectableFields.toReversed() }, ...others];
  throw new UsageError(
    `Every version of ${kind.kind} has the same single selectable field, which Kubernetes refuses when their schemas ` +
      "differ. Add a second one to `selectableFields`, or leave it out of one version.",
  );
}
