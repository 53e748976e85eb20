// The types that tie a version's converters to its schemas and to those of the stored version.
import type { input, output, ZodType } from "zod";
import type { VersionDetails } from "./kind-details.js";
import type { KubeObject, ObjectMeta, Stored } from "./object.js";

type Fields = Readonly<Record<string, unknown>>;

/** What a schema takes in, with its defaults filled in. A converter sees no transforms. */
type Sent<Schema> = Schema extends ZodType
  ? Stored<output<Schema> extends input<Schema> ? output<Schema> : input<Schema>>
  : Fields;
type Storable<Schema> = Schema extends ZodType ? Stored<input<Schema>> : Fields;

/** Gives the object in another version. What it leaves out of the result stays as it was. */
type Converter<FromSpec, FromStatus, ToSpec, ToStatus> = (
  object: KubeObject & { readonly spec: Sent<FromSpec>; readonly status?: Sent<FromStatus> },
) => { readonly metadata?: ObjectMeta; readonly spec: Storable<ToSpec>; readonly status?: Storable<ToStatus> };

interface Converters<Spec, Status, OwnSpec, OwnStatus> {
  readonly toStored: Converter<OwnSpec, OwnStatus, Spec, Status>;
  readonly fromStored: Converter<Spec, Status, OwnSpec, OwnStatus>;
}

type StatusOf<Statuses, Name, Inherited> = Name extends keyof Statuses
  ? Statuses[Name] extends ZodType
    ? Statuses[Name]
    : Inherited
  : Inherited;

/** The further versions of a kind. One mapped type can infer one schema for each version, so there are two. */
export type Versions<Spec, Status, Specs, Statuses> = {
  readonly [Name in keyof Specs]: VersionDetails & { readonly spec: Specs[Name] & ZodType } & NoInfer<
      Converters<Spec, Status, Specs[Name], StatusOf<Statuses, Name, Status>>
    >;
} & {
  readonly [Name in keyof Statuses]: {
    /** Default: the stored version's. */
    readonly status?: Statuses[Name] & ZodType;
  };
};
