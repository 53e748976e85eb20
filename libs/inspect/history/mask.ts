import { isSecret } from "../../protocol/source.js";
import type { Write } from "../../protocol/write.js";
import { isJsonObject } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Step } from "./field-path.js";

export const MASK = "(masked)";

/** kubectl keeps a copy of the whole Secret here, and other tools do likewise under other names. */
const COPIES = /last-applied|kapp\.k14s\.io\/original|objectset\.rio\.cattle\.io\/applied/;

/** Whether the value at this path is, or could hold, one of a Secret's values. */
export function isSecretField(type: Pick<KubeObject, "apiVersion" | "kind">, path: readonly Step[]): boolean {
  if (!isSecret(type)) return false;
  const [first, second, third] = path;
  if (first === "data" || first === "stringData") return true;
  return first === "metadata" && second === "annotations" && typeof third === "string" && COPIES.test(third);
}

/** The same shape, with every value hidden that `hides` names. `null` stays, since in a patch it means removal. */
export function maskValues(
  value: unknown,
  hides: (path: readonly Step[]) => boolean = () => true,
  path: readonly Step[] = [],
): unknown {
  if (Array.isArray(value)) return value.map((item, index) => maskValues(item, hides, [...path, index]));
  if (!isJsonObject(value)) return value === null || value === undefined || !hides(path) ? value : MASK;
  return Object.fromEntries(
    Object.entries(value).map(([name, one]) => [name, maskValues(one, hides, [...path, name])]),
  );
}

export function maskObject(object: KubeObject): KubeObject {
  return isSecret(object) ? (maskValues(object, (path) => isSecretField(object, path)) as KubeObject) : object;
}

/** A controller that touches Secrets may have copied a value into any write, so all of its bodies are hidden. */
export function hidesBody(write: Write, sealed: boolean): boolean {
  return sealed || isSecret(write.target);
}

export function maskWrite(write: Write, sealed: boolean): Write {
  if (!hidesBody(write, sealed) || write.verb === "delete") return write;
  if (write.verb === "event") return { ...write, message: MASK };
  // A JSON patch's `op` and `path` say where it writes, as the keys of any other body do.
  const hides = Array.isArray(write.body) ? (path: readonly Step[]) => path[1] === "value" : undefined;
  return { ...write, body: maskValues(write.body, hides) } as Write;
}
