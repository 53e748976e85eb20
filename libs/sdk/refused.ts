/**
 * `unknown` if `Found` is `never`, else `Message`, which no argument is. While `Found` depends on a type parameter, the
 * compiler checks against the key's widest type, which is `string`. So generic code passes.
 */
export type RefusedIf<Found, Message> = {
  readonly [key: string]: unknown;
  readonly refused: Message;
}[[Found] extends [never] ? string : "refused"];
