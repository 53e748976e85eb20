import type { ZodType } from "zod";
import { keyOf } from "../../protocol/key.js";
import { TerminalError } from "../../sdk/errors.js";
import type { Kind } from "../../sdk/kind.js";
import { fieldOf, isJsonObject } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { describeError } from "../controller/errors.js";
import { explainIssues } from "../controller/issues.js";

/** Terminal, because only a change to the object can help. */
export class InvalidObjectError extends TerminalError {}

const parsed = new WeakMap<Kind, WeakMap<KubeObject, KubeObject | InvalidObjectError>>();
const originals = new WeakMap<KubeObject, KubeObject>();

export function freeze<T>(value: T): T {
  if (typeof value !== "object" || value === null || Object.isFrozen(value) || ArrayBuffer.isView(value)) return value;
  Object.freeze(value);
  for (const name in value) freeze(value[name]);
  return value;
}

type Parsed = ReturnType<ZodType["safeParse"]>;

/** An absent or null spec reads as an empty one, unless the schema has its own answer. */
function parseSpec(schema: ZodType, spec: unknown): Parsed {
  const first = schema.safeParse(spec);
  return first.error && spec === undefined ? schema.safeParse({}) : first;
}

/**
 * `ctx.setCondition` writes `conditions` whatever the schema says, so they can always be read. Where the schema leaves
 * them out they are not enumerable: code that copies or compares a status sees only the fields that it declared.
 */
function parseStatus(schema: ZodType, status: unknown): Parsed {
  const first = schema.safeParse(status);
  if (!isJsonObject(status) || !Array.isArray(status.conditions)) return first;
  const isRefused = first.error?.issues.some(
    (issue) => issue.code === "unrecognized_keys" && issue.path.length === 0 && issue.keys.includes("conditions"),
  );
  const { conditions, ...rest } = status;
  const { data, error } = isRefused ? schema.safeParse(rest) : first;
  if (error) return { success: false, error };
  const isPlain = isJsonObject(data) && Object.getPrototypeOf(data) === Object.prototype;
  if (!isPlain || "conditions" in data) return { success: true, data };
  return { success: true, data: Object.defineProperty({ ...data }, "conditions", { value: freeze(conditions) }) };
}

function parse(kind: Kind, raw: KubeObject): KubeObject | InvalidObjectError {
  const parts: Record<string, unknown> = {};
  const problems: string[] = [];
  for (const field of ["spec", "status"] as const) {
    const schema = kind[field];
    const value = fieldOf(raw, field) ?? undefined;
    if (!schema || (field === "status" && value === undefined)) continue;
    try {
      const { data, error } = (field === "spec" ? parseSpec : parseStatus)(schema, value);
      if (error) problems.push(...explainIssues(error, schema, [field]));
      else parts[field] = data;
    } catch (error) {
      problems.push(`${field}: the schema threw ${describeError(error)}`);
    }
  }
  if (problems.length > 0) {
    return new InvalidObjectError(`${kind.kind} ${keyOf(raw.metadata)} fails its schema: ${problems.join("; ")}`);
  }
  const object = freeze({ ...raw, ...parts });
  originals.set(object, raw);
  return object;
}

/** The object as a controller sees it: checked by the kind's schemas, once, and frozen. */
export function typed(kind: Kind, raw: KubeObject): KubeObject | InvalidObjectError {
  if (!kind.spec && !kind.status) return freeze(raw);
  let cache = parsed.get(kind);
  if (!cache) parsed.set(kind, (cache = new WeakMap()));
  let result = cache.get(raw);
  if (!result) cache.set(raw, (result = parse(kind, raw)));
  return result;
}

export function typedOrThrow(kind: Kind, raw: KubeObject): KubeObject {
  const object = typed(kind, raw);
  if (object instanceof InvalidObjectError) throw object;
  return object;
}

/** The stored form of an object that a schema has parsed, which may have dropped or defaulted fields. */
export function storedFormOf(object: KubeObject): KubeObject | undefined {
  return originals.get(object);
}
