// How the compiler finds a misspelt field in a patch.
import type { RefusedIf } from "./refused.js";

/** Whether two texts that start differently are one added, dropped, changed or swapped letter apart. */
type OneSlipAt<A, RestA extends string, B extends string, RestB extends string> = RestA extends RestB | `${B}${RestB}`
  ? true
  : RestB extends `${A & string}${infer Tail}`
    ? RestA extends Tail | `${B}${Tail}`
      ? true
      : false
    : false;

type OneSlipApart<A, B> = A extends `${infer FirstA}${infer RestA}`
  ? B extends `${infer FirstB}${infer RestB}`
    ? FirstA extends FirstB
      ? OneSlipApart<RestA, RestB>
      : OneSlipAt<FirstA, RestA, FirstB, RestB>
    : RestA extends ""
      ? true
      : false
  : B extends `${string}${infer RestB}`
    ? RestB extends ""
      ? true
      : false
    : true;

/** Each placeholder but the last takes exactly one letter. */
type HasFourLetters<Text> = Text extends `${string}${string}${string}${infer Rest}`
  ? Rest extends ""
    ? false
    : true
  : false;

/** Those of `Known` that `Given` misspells. Short names such as `id` and `ip` are too close to each other to tell. */
type Meant<Given extends string, Known> = Known extends string
  ? Lowercase<Given> extends Lowercase<Known>
    ? Known
    : [HasFourLetters<Known>, OneSlipApart<Lowercase<Given>, Lowercase<Known>>] extends [true, true]
      ? Known
      : never
  : never;

type FieldsOf<T> = T extends object ? keyof T : never;
type FieldOf<T, Name> = T extends object ? (Name extends keyof T ? T[Name] : never) : never;
type ItemOf<T> = T extends readonly (infer Item)[] ? Item : never;

/** A sentence for each misspelt field of `Body`. `Depth` ends the search in types that contain themselves. */
type Misspellings<T, Body, Path extends string, Depth extends unknown[]> = Depth["length"] extends 12
  ? never
  : unknown extends T | Body
    ? never
    : Body extends readonly (infer Item)[]
      ? Misspellings<ItemOf<T>, Item, `${Path}[]`, [...Depth, 0]>
      : Body extends object
        ? { [Name in keyof Body & string]: InField<T, Name, Body[Name], Path, Depth> }[keyof Body & string]
        : never;

type InField<T, Name extends string, Value, Path extends string, Depth extends unknown[]> = string extends Name
  ? never
  : Name extends FieldsOf<T>
    ? Misspellings<FieldOf<T, Name>, Value, `${Path}.${Name}`, [...Depth, 0]>
    : `${Path}.${Name}: did you mean ${Meant<Name, FieldsOf<T>>}?`;

/**
 * Refuses a patch with a field that `T` lacks, if it differs from one that `T` has by case or by one letter. Any other
 * unknown field passes, since a type may describe only a part of its objects.
 */
export type IfSpeltRight<T, Body> = RefusedIf<
  Misspellings<T, Body, "", []>,
  { readonly misspeltField: Misspellings<T, Body, "", []> }
>;
