import type { ListQuery } from "../../sdk/context.js";
import type { Kind } from "../../sdk/kind.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { formatSelector, meetsAll, parseSelector } from "../../sdk/selector.js";
import { UndeclaredError } from "../controller/errors.js";
import type { Input } from "../controller/plan.js";
import { ownerUidOf } from "../writes/remote-owner.js";
import { shownBy } from "./partial.js";
import type { IndexFunction, SourceView } from "./store.js";
import { InvalidObjectError } from "./typed.js";

export interface CompiledQuery {
  /** The query as it is recorded. */
  readonly what: string;
  /** A superset of the matching keys, from the narrowest index at hand. */
  readonly candidates: (state: SourceView) => Iterable<string>;
  readonly matches: (object: KubeObject) => boolean;
}

interface Lookup {
  readonly name: string;
  readonly valuesOf: IndexFunction;
  readonly value: string;
}

const QUERY_FIELDS = ["namespace", "labels", "owner", "index"];
const present = (value: unknown): string[] => (typeof value === "string" ? [value] : []);

function declaredIndex(kind: Kind, inputs: readonly Input[], name: string): IndexFunction {
  const input = inputs.find(({ indexes }) => indexes && Object.hasOwn(indexes, name));
  const index = input?.indexes?.[name];
  if (!index)
    throw new UndeclaredError(`There is no index "${name}" on ${kind.plural}. Declare it in the input's \`indexes\`.`);
  return (raw) => {
    const object = shownBy(input, raw);
    if (object instanceof InvalidObjectError) return [];
    try {
      return [index(object) ?? []].flat();
    } catch {
      // Indexes are kept up while the log is folded, where one odd object must not stop the others.
      return [];
    }
  };
}

export function compileQuery(kind: Kind, inputs: readonly Input[], query: ListQuery, shard?: string): CompiledQuery {
  const unknown = Object.keys(query).find((field) => !QUERY_FIELDS.includes(field));
  if (unknown) throw new TypeError(`ctx.list: unknown query field "${unknown}". Use ${QUERY_FIELDS.join(", ")}.`);
  const requirements = parseSelector(query.labels ?? "");
  const owner = query.owner?.metadata.uid;

  const lookups: Lookup[] = Object.entries(query.index ?? {}).map(([name, value]) => ({
    name: `index ${name}`,
    valuesOf: declaredIndex(kind, inputs, name),
    value,
  }));
  if (owner !== undefined) lookups.push({ name: "owner", valuesOf: (one) => present(ownerUidOf(one)), value: owner });
  for (const { key, operator, values } of requirements) {
    const [value] = values;
    if (operator !== "In" || value === undefined || values.length > 1) continue;
    lookups.push({ name: `label ${key}`, valuesOf: (one) => present(fieldOf(one.metadata.labels, key)), value });
  }
  if (query.namespace !== undefined && kind.namespaced) {
    lookups.push({ name: "namespace", valuesOf: (one) => present(one.metadata.namespace), value: query.namespace });
  }

  const labels = query.labels === null ? null : formatSelector(requirements) || undefined;
  const [first] = lookups;
  return {
    what: `list ${JSON.stringify({ namespace: query.namespace, labels, owner, index: query.index, shard })}`,
    candidates: (state) => (first ? state.lookup(first.name, first.valuesOf, first.value) : state.keys()),
    matches: (object) =>
      labels !== null &&
      meetsAll(requirements, object.metadata.labels) &&
      lookups.every(({ valuesOf, value }) => valuesOf(object).includes(value)),
  };
}
