// Conversion as a client of the API server would see it, and the check that it loses nothing.
import type { TestObject } from "../cluster/memory/object-store.js";
import {
  convertObject,
  defaulted,
  hasVersions,
  kindsOf,
  servedSchema,
  versionNamed,
  versionsOf,
} from "../core/controller/conversion.js";
import { explainIssues, formatPath } from "../core/controller/issues.js";
import { pruned } from "../core/controller/object-schema.js";
import type { Plan } from "../core/controller/plan.js";
import { keyOf } from "../protocol/key.js";
import { versionOf } from "../sdk/kind-details.js";
import { groupOf, type Kind } from "../sdk/kind.js";
import { fieldOf, isJsonObject, jsonEqual } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";
import type { Given, TestOptions } from "./controller-test.js";

type Fields = Readonly<Record<string, unknown>>;
type Type = Pick<Kind, "apiVersion" | "kind">;

const nameOf = ({ kind, metadata: { name = "", namespace } }: TestObject): string =>
  `${kind} ${keyOf({ name, namespace })}`;

/** What the API server would keep of the object: the fields that its version has, and their defaults. */
export function asServed(kind: Kind, object: TestObject): KubeObject {
  const version = versionNamed(kind, object.apiVersion);
  const kept = pruned(servedSchema(kind, version), JSON.parse(JSON.stringify(object)), true) as KubeObject;
  return defaulted(version, kept);
}

/** Why the object's `spec` fails its version's schema, if it does. A status may be only partly written. */
function problemIn(kind: Kind, object: KubeObject): string | undefined {
  const { spec } = versionNamed(kind, object.apiVersion);
  const error = spec?.safeParse(fieldOf(object, "spec")).error;
  return spec && error && explainIssues(error, spec, ["spec"]).join("; ");
}

/** One step to or from the stored version. */
function step(kind: Kind, object: KubeObject, apiVersion: string): KubeObject {
  const converted = asServed(kind, convertObject(kind, object, apiVersion));
  const problem = problemIn(kind, converted);
  if (!problem) return converted;
  const what = `${nameOf(object)}, converted from ${object.apiVersion} to ${apiVersion}`;
  throw new Error(`${what}, fails that version's schema: ${problem}. Change the converter or the schema.`);
}

/** The values of `before` that `after` lacks or has changed. */
function losses(before: unknown, after: unknown, path: readonly (string | number)[]): string[] {
  if (isJsonObject(before) && (isJsonObject(after) || after === undefined))
    return Object.entries(before).flatMap(([name, field]) => losses(field, fieldOf(after, name), [...path, name]));
  if (Array.isArray(before) && Array.isArray(after) && before.length === after.length)
    return before.flatMap((item, at) => losses(item, after[at], [...path, at]));
  if (jsonEqual(before, after)) return [];
  const now = after === undefined ? "is gone" : `came back as ${JSON.stringify(after)}`;
  return [`${formatPath(path)} was ${JSON.stringify(before)} and ${now}`];
}

function checkRoundTrip(kind: Kind, object: KubeObject, through: string): void {
  const lost = losses(object, step(kind, step(kind, object, through), object.apiVersion), []);
  if (lost.length === 0) return;
  const [start, middle] = [versionOf(object.apiVersion), versionOf(through)];
  throw new Error(
    `${nameOf(object)} loses data on its way from ${start} to ${middle} and back: ${lost.join("; ")}. ` +
      `Convert it both ways, or keep what ${middle} has no field for in an annotation. ` +
      "If the loss is meant, set `roundTrips: false`.",
  );
}

/** Throws unless the object comes back whole from every version. One that fails its own schema is not checked. */
function checkRoundTrips(kind: Kind, given: TestObject): void {
  const object = asServed(kind, given);
  if (problemIn(kind, object)) return;
  const [, ...further] = versionsOf(kind);
  if (object.apiVersion !== kind.apiVersion) checkRoundTrip(kind, object, kind.apiVersion);
  const stored = step(kind, object, kind.apiVersion);
  for (const { apiVersion } of further) checkRoundTrip(kind, stored, apiVersion);
}

function inVersion(kind: Kind, given: TestObject, apiVersion: string): KubeObject {
  const object = asServed(kind, given);
  const problem = problemIn(kind, object);
  if (problem) throw new Error(`${nameOf(given)} fails the schema of ${given.apiVersion}: ${problem}.`);
  return object.apiVersion === apiVersion ? object : step(kind, step(kind, object, kind.apiVersion), apiVersion);
}

/**
 * The object as the API server would serve it in another version of its kind, such as `v2`. It throws if a round trip
 * through any version loses something.
 */
export function convert(
  kind: Kind,
  object: Given,
  version: string,
  { roundTrips = true }: Pick<TestOptions, "roundTrips"> = {},
): TestObject & { readonly spec?: Fields; readonly status?: Fields } {
  if (object.kind !== kind.kind) throw new TypeError(`convert got a ${object.kind} for the kind ${kind.kind}.`);
  const converted = inVersion(kind, object, `${groupOf(kind.apiVersion)}/${versionOf(version)}`);
  if (roundTrips) checkRoundTrips(kind, object);
  return converted;
}

/** The versions of one controller's kinds. The kit keeps each object in the version that the controller declares. */
export class KitVersions {
  readonly #declared: readonly Kind[];

  constructor(
    private readonly plan: Plan,
    private readonly roundTrips: boolean,
  ) {
    this.#declared = kindsOf(plan).filter(hasVersions);
  }

  /** Whether objects of one type can be converted to the other. */
  converts(from: Type, to: Type): boolean {
    const kind = this.#kindOf(from);
    return kind !== undefined && kind === this.#kindOf(to);
  }

  /** The `apiVersion` under which the kit keeps objects of this type. */
  keptAs(type: Type): string {
    const held = [...this.plan.inputs, ...this.plan.grants, ...this.plan.fetches].flatMap(({ kind }) =>
      this.converts(type, kind) ? [kind.apiVersion] : [],
    );
    return held.includes(type.apiVersion) ? type.apiVersion : (held[0] ?? type.apiVersion);
  }

  /** The object in another version of its kind. One that is in that version already is left exactly as it is. */
  as<T extends TestObject>(apiVersion: string, object: T): T {
    const kind = this.#kindOf(object);
    return kind && object.apiVersion !== apiVersion ? (inVersion(kind, object, apiVersion) as TestObject as T) : object;
  }

  /** Throws if a round trip loses something of the object. */
  check(object: TestObject): void {
    const kind = this.#kindOf(object);
    if (kind && this.roundTrips) checkRoundTrips(kind, object);
  }

  #kindOf(type: Type): Kind | undefined {
    return this.#declared.find(
      ({ apiVersion, kind }) => kind === type.kind && groupOf(apiVersion) === groupOf(String(type.apiVersion)),
    );
  }
}
