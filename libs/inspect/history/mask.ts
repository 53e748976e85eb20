import { MASK } from "../../core/run/redact.js";
import { digestOf } from "../../core/writes/digest.js";
import { isSecret } from "../../protocol/source.js";
import type { Write } from "../../protocol/write.js";
import { isJsonObject } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Step } from "./field-path.js";

export { MASK };

export type Hides = (path: readonly Step[], value: unknown) => boolean;

/** Whether the value at this path is, or could hold, one of a Secret's values. Tools copy those into annotations. */
export function isSecretField(type: Pick<KubeObject, "apiVersion" | "kind">, path: readonly Step[]): boolean {
  if (!isSecret(type)) return false;
  const [first, second] = path;
  if (first === "data" || first === "stringData") return true;
  return first === "metadata" && second === "annotations";
}

/** The same shape, with every value hidden that `hides` names. `null` stays, since in a patch it means removal. */
export function maskValues(value: unknown, hides: Hides = () => true, path: readonly Step[] = []): unknown {
  if (Array.isArray(value)) return value.map((item, index) => maskValues(item, hides, [...path, index]));
  if (!isJsonObject(value)) return value === null || value === undefined || !hides(path, value) ? value : MASK;
  return Object.fromEntries(
    Object.entries(value).map(([name, one]) => [name, maskValues(one, hides, [...path, name])]),
  );
}

export function maskObject(object: KubeObject): KubeObject {
  return isSecret(object) ? (maskValues(object, (path) => isSecretField(object, path)) as KubeObject) : object;
}

/** Tells which values of a run's writes and public effects could hold a Secret's. */
export type Concealed = (value: unknown) => boolean;

export const NOTHING_CONCEALED: Concealed = () => false;

/** `sealed`: the controller touches Secrets. Each of `lists` is the `hidden` of a run. Without it, any value could. */
export function concealedIn(sealed: boolean, ...lists: (readonly string[] | undefined)[]): Concealed {
  if (!sealed) return NOTHING_CONCEALED;
  if (lists.includes(undefined)) return () => true;
  const digests = new Set(lists.flat());
  const concealed: Concealed = (value) =>
    typeof value === "object" && value !== null ? Object.values(value).some(concealed) : digests.has(digestOf(value));
  return digests.size > 0 ? concealed : NOTHING_CONCEALED;
}

/** Which values of the write's body are masked. */
export function hidesIn(write: Write, concealed: Concealed): Hides {
  // A JSON patch's `op` and `path` say where it writes, as the keys of any other body do.
  if (write.verb === "patch" && write.type === "json")
    return (path, value) => (path[1] ?? "value") === "value" && (isSecret(write.target) || concealed(value));
  return (path, value) => (write.verb !== "event" && isSecretField(write.target, path)) || concealed(value);
}

export function maskWrite(write: Write, concealed: Concealed): Write {
  if (write.verb === "delete" || (concealed === NOTHING_CONCEALED && !isSecret(write.target))) return write;
  if (write.verb === "event") return concealed(write.message) ? { ...write, message: MASK } : write;
  return { ...write, body: maskValues(write.body, hidesIn(write, concealed)) } as Write;
}

/** For an effect's input or result. */
export function hidesInEffect(effect: { readonly public?: true }, sealed: boolean, concealed: Concealed): Hides {
  return (_, value) => sealed && (!effect.public || concealed(value));
}
