import { fieldSchema, itemSchema } from "../../core/controller/object-schema.js";
import { PRESERVE, type Schema } from "../../core/controller/structural-schema.js";

export interface Gaps {
  /** Fields that the API server would drop. */
  readonly pruned: string[];
  /** Fields of which it would refuse a value. */
  readonly refused: string[];
}

function accepts(installed: Schema, wanted: Schema): boolean {
  const [has, needs] = [installed.type, wanted.type];
  const sameType = !has || !needs || has === needs || (has === "number" && needs === "integer");
  const allowed = installed.enum;
  return sameType && (!allowed || (wanted.enum ?? []).every((value) => allowed.includes(value)));
}

/** Adds to `gaps` where a CRD's schema has no room for what the configuration's schema describes. */
export function findGaps(
  wanted: Schema,
  holder: Schema,
  installed: Schema | undefined,
  path: string,
  gaps: Gaps,
): void {
  if (!installed) return void (holder[PRESERVE] || holder.additionalProperties === true || gaps.pruned.push(path));
  if (!accepts(installed, wanted)) return void gaps.refused.push(path);
  for (const [name, field] of Object.entries(wanted.properties ?? {})) {
    const isKept = installed["x-kubernetes-embedded-resource"] && ["apiVersion", "kind", "metadata"].includes(name);
    if (!isKept) findGaps(field, installed, fieldSchema(installed, name), `${path}.${name}`, gaps);
  }
  const items = itemSchema(wanted);
  if (items) findGaps(items, installed, itemSchema(installed), `${path}[]`, gaps);
  const [entries, installedEntries] = [wanted, installed].map(({ additionalProperties: rest }) =>
    typeof rest === "object" ? rest : undefined,
  );
  if (entries) findGaps(entries, installed, installedEntries, `${path}.*`, gaps);
  else if (wanted[PRESERVE] && installed.type === "object" && !installedEntries)
    findGaps({}, installed, undefined, `${path}.*`, gaps);
}
