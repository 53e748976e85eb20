// How the compiler learns from a controller's definition which kinds it may read.
import type { RefusedIf } from "./refused.js";

/** The names of the kinds that each way of reading may be given. As it stands, it allows all. */
export interface Readable {
  readonly get: PropertyKey;
  readonly list: PropertyKey;
  readonly fetch: PropertyKey;
}

type Named<Name extends PropertyKey> = { readonly _name?: { readonly [Key in Name]?: unknown } };
type Input<Name extends PropertyKey, Part> = Part & Named<Name> & { readonly kind: Part & Named<Name> };
type Inputs<Name extends PropertyKey, Part> = Part & readonly Input<Name, Part>[];

/**
 * Shows the compiler where a definition names its kinds. It infers from both branches and then takes the first, so
 * this demands nothing of the definition. `Part` becomes `any` if a list, an input or a kind is.
 */
export type Declarations<For extends PropertyKey, Read extends PropertyKey, Fetched extends PropertyKey, Part> = [
  For,
] extends [PropertyKey]
  ? unknown
  : {
      readonly for: Input<For, unknown>;
      readonly owns?: Inputs<Read, Part>;
      readonly watches?: Inputs<Read, Part>;
      readonly reads?: Inputs<Read, Part>;
      readonly fetches?: Inputs<Fetched, Part>;
    };

/** What no list adds to. If not even the name in `for` was inferred, as with explicit type arguments, all is allowed. */
export type NoKinds<For> = [For] extends [never] ? string : never;

export type ReadableFrom<
  For extends PropertyKey,
  Read extends PropertyKey,
  Fetched extends PropertyKey,
  Part,
> = 0 extends 1 & Part
  ? Readable
  : { readonly get: For | NoKinds<For> | Read; readonly list: Read; readonly fetch: Fetched };

type Undeclared<Name, Declared> = string extends Name ? never : [Name & Declared] extends [never] ? Name : never;

/** Refuses a kind whose name is known, and is not among those declared. */
export type IfDeclared<Name, Declared, Field extends string> = RefusedIf<
  Undeclared<Name, Declared>,
  { readonly undeclaredKind: Name; readonly addItTo: Field }
>;
