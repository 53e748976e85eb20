import { z, type ZodType } from "zod";

const MARK = Symbol.for("kube-reckon.moduleSetting");

/**
 * A setting that names a module, relative to the configuration file. The controller gets the module's default export,
 * which must be a function, and the module's code counts towards its revision. Tests pass the function itself.
 * It works at the top level of the settings object.
 */
export function moduleSetting<Fn extends (...parameters: never[]) => unknown>(): ZodType<Fn, Fn | string> {
  const schema = z.custom<Fn>((value) => typeof value === "function", {
    error: "needs the path of a module whose default export is a function, such as ./flow.js",
  });
  return Object.assign(schema, { [MARK]: true });
}

/** The names of the settings that `moduleSetting` made, seen through `.optional()` and the like. */
export function moduleSettingNames(settings: ZodType | undefined): string[] {
  const isMarked = (schema: unknown): boolean =>
    schema instanceof z.ZodType && (MARK in schema || ("innerType" in schema.def && isMarked(schema.def.innerType)));
  if (!(settings instanceof z.ZodObject)) return [];
  return Object.keys(settings.shape).filter((name) => isMarked(settings.shape[name]));
}
