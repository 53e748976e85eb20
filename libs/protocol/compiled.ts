import { z, type ZodType } from "zod";

const cache = new WeakMap<ZodType, ZodType>();

/** The same check as generated code, for schemas that every message passes. Each is compiled on its first use. */
export function compiled<T>(schema: ZodType<T>): ZodType<T> {
  let fast = cache.get(schema);
  if (!fast) cache.set(schema, (fast = z.compile(schema)));
  return fast as ZodType<T>;
}
