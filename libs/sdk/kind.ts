import type { output, ZodType } from "zod";
import type { StoredCondition } from "./conditions.js";
import { DefinitionError } from "./errors.js";
import { checkDetails, type KindDetails } from "./kind-details.js";
import type { Versions } from "./kind-versions.js";
import type { KubeObject, Stored } from "./object.js";

export interface KindNames {
  /** `group/version`, or `v1` for the core group. */
  readonly apiVersion: string;
  readonly kind: string;
  /** The resource's name in URLs, such as `websites`. */
  readonly plural: string;
  readonly namespaced: boolean;
  /** Whether status is written through the `status` subresource. Default: true. */
  readonly statusSubresource?: boolean;
  /** Someone else installs this kind, so `reckon manifests` prints no CRD for it. Default: false. */
  readonly external?: boolean;
}

/** A kind of object, and the type `T` that reads of it have. `Name` lets the compiler check that a read was declared. */
export interface Kind<T extends KubeObject = KubeObject, Name extends string = string> extends Required<KindNames> {
  readonly spec?: ZodType;
  readonly status?: ZodType;
  /** Carries the type only. It is never set. */
  readonly _object?: T;
  /** Carries the name only, in a form that leaves kinds of different names assignable to each other. It is never set. */
  readonly _name?: { readonly [Key in Name | 0]?: true };
}

/** The type of a kind's objects: `ObjectOf<typeof kinds.Pod>`. */
export type ObjectOf<K> = K extends Kind<infer T> ? T : never;

type Named<Name> = KindNames & KindDetails & { readonly kind: Name };
type OneVersion<Name> = Named<Name> & { readonly versions?: undefined };
type Fields = Readonly<Record<string, unknown>>;
type WithConditions<Status> = "conditions" extends keyof Status
  ? Status
  : Status & { readonly conditions?: readonly StoredCondition[] };
type CustomObject<Spec, Status> = KubeObject & {
  readonly spec: Stored<Spec>;
  readonly status?: WithConditions<Stored<Status>>;
};

const NAME_RULES = [
  ["apiVersion", /^([a-z0-9]([a-z0-9.-]*[a-z0-9])?\/)?[a-z0-9]+$/, '"example.com/v1"'],
  ["kind", /^[A-Za-z][A-Za-z0-9-]*$/, '"Website"'],
  ["plural", /^[a-z][a-z0-9-]*$/, '"websites"'],
] as const;

/**
 * Describes a kind. With `spec` or `status` schemas, objects are checked against them and typed by them. Without,
 * nothing is checked, and a type can be given: `defineKind<Website>({ ... })`.
 */
export function defineKind<
  T extends KubeObject = KubeObject & { readonly spec?: Fields; readonly status?: Fields },
  Name extends string = string,
>(definition: OneVersion<Name> & { readonly spec?: undefined; readonly status?: undefined }): Kind<T, Name>;
export function defineKind<Spec = Fields | undefined, Status = Fields, Name extends string = string>(
  definition: OneVersion<Name> & { readonly spec?: ZodType<Spec>; readonly status?: ZodType<Status> },
): Kind<CustomObject<Spec, Status>, Name>;
/** Describes a kind that is stored as `apiVersion` and also served in `versions`. Controllers see the stored version. */
export function defineKind<
  Spec extends ZodType,
  Specs,
  Statuses,
  Status extends ZodType = ZodType<Fields, Fields>,
  Name extends string = string,
>(
  definition: Named<Name> & {
    readonly spec: Spec;
    readonly status?: Status;
    readonly versions: Versions<Spec, Status, Specs, Statuses>;
  },
): Kind<CustomObject<output<Spec>, output<Status>>, Name>;
export function defineKind(definition: KindNames & { readonly spec?: ZodType; readonly status?: ZodType }): Kind {
  for (const [field, rule, example] of NAME_RULES) {
    const value: unknown = definition[field];
    if (typeof value !== "string" || !rule.test(value)) {
      throw new DefinitionError(`defineKind: ${field} is ${JSON.stringify(value)}. Use a value such as ${example}.`);
    }
  }
  if (typeof definition.namespaced !== "boolean") {
    throw new DefinitionError(`defineKind: set namespaced to true or false for ${definition.kind}.`);
  }
  for (const field of ["spec", "status"] as const) {
    if (definition[field] !== undefined && typeof definition[field].safeParse !== "function") {
      throw new DefinitionError(`defineKind: ${field} of ${definition.kind} must be a zod schema: z.object({ ... }).`);
    }
  }
  checkDetails(definition);
  return Object.freeze({
    ...definition,
    statusSubresource: definition.statusSubresource ?? true,
    external: definition.external ?? false,
  });
}

/** A guard that picks one kind's objects out of mixed ones: `(await ctx.flush()).find(ofKind(kinds.Service))`. */
export function ofKind<T extends KubeObject>({
  apiVersion,
  kind,
}: Kind<T>): (object: KubeObject | undefined) => object is T {
  return (object): object is T => object?.kind === kind && object.apiVersion === apiVersion;
}

/** The API group in an `apiVersion`; empty for the core group. */
export function groupOf(apiVersion: string): string {
  return apiVersion.slice(0, Math.max(0, apiVersion.indexOf("/")));
}
