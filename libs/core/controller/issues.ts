import { z } from "zod";

export function formatPath(path: readonly PropertyKey[]): string {
  return path
    .map((part, index) => (typeof part === "number" ? `[${part}]` : `${index ? "." : ""}${String(part)}`))
    .join("");
}

/** The schema that describes the value at `path`, as far as that can be told. */
function schemaAt(schema: unknown, path: readonly PropertyKey[]): unknown {
  if (schema instanceof z.ZodPipe) return schemaAt(schema.in instanceof z.ZodTransform ? schema.out : schema.in, path);
  if (schema instanceof z.ZodType && "innerType" in schema.def) return schemaAt(schema.def.innerType, path);
  const [part, ...rest] = path;
  if (part === undefined) return schema;
  if (schema instanceof z.ZodObject) return schemaAt(schema.shape[String(part)], rest);
  if (schema instanceof z.ZodArray) return schemaAt(schema.element, rest);
  return schema instanceof z.ZodRecord ? schemaAt(schema.valueType, rest) : undefined;
}

export interface Problem {
  readonly path: readonly PropertyKey[];
  readonly message: string;
}

/** One problem for each field at fault. The message for an unknown key lists the valid keys. */
export function problemsIn(error: z.ZodError, schema: z.ZodType): Problem[] {
  return error.issues.flatMap((issue) => {
    if (issue.code === "invalid_key") return [{ path: issue.path, message: issue.issues[0]?.message ?? issue.message }];
    if (issue.code !== "unrecognized_keys") {
      const missing = /^Invalid input: expected (\w+), received undefined$/.exec(issue.message);
      const message = missing ? `is missing (${missing[1]} expected)` : issue.message.replace(/^Invalid input: /, "");
      return [{ path: issue.path, message }];
    }
    const owner = schemaAt(schema, issue.path);
    const known = owner instanceof z.ZodObject ? Object.keys(owner.shape) : [];
    const message = `unknown key. Remove it${known.length > 0 ? `, or use one of: ${known.join(", ")}` : ""}`;
    return issue.keys.map((key) => ({ path: [...issue.path, key], message }));
  });
}

export function explainIssues(error: z.ZodError, schema: z.ZodType, prefix: readonly PropertyKey[] = []): string[] {
  return problemsIn(error, schema).map(({ path, message }) =>
    [formatPath([...prefix, ...path]), message].filter(Boolean).join(": "),
  );
}
