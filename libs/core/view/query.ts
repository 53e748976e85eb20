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

/** For answers that have no size: walks them side by side, as far as the shortest goes, and gives that one's keys. */
function shortestOf(answers: readonly Iterable<string>[]): string[] {
  const walks = answers.map((answer) => ({ rest: answer[Symbol.iterator](), keys: new Array<string>() }));
  for (;;) {
    for (const { rest, keys } of walks) {
      const next = rest.next();
      if (next.done) return keys;
      keys.push(next.value);
    }
  }
}

function candidatesIn(state: SourceView, lookups: readonly Lookup[]): Iterable<string> {
  let narrowest: Iterable<string> | undefined;
  let unsized: Iterable<string>[] | undefined;
  let fewest = Infinity;
  for (const { name, valuesOf, value } of lookups) {
    const keys = state.lookup(name, valuesOf, value);
    if (!(keys instanceof Set)) (unsized ??= []).push(keys);
    else if (keys.size < fewest) [narrowest, fewest] = [keys, keys.size];
  }
  return unsized ? shortestOf(narrowest ? [narrowest, ...unsized] : unsized) : (narrowest ?? state.keys());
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
  if (query.namespace !== undefined && kind.namespaced) {
    lookups.push({ name: "namespace", valuesOf: (one) => present(one.metadata.namespace), value: query.namespace });
  }
  const besideLabels = [...lookups];
  for (const { key, operator, values } of requirements) {
    const [value] = values;
    if (operator !== "In" || value === undefined || values.length > 1) continue;
    lookups.push({ name: `label ${key}`, valuesOf: (one) => present(fieldOf(one.metadata.labels, key)), value });
  }

  const labels = query.labels === null ? null : formatSelector(requirements) || undefined;
  return {
    what: `list ${JSON.stringify({ namespace: query.namespace, labels, owner, index: query.index, shard })}`,
    candidates: (state) => candidatesIn(state, lookups),
    matches: (object) =>
      labels !== null &&
      meetsAll(requirements, object.metadata.labels) &&
      besideLabels.every(({ valuesOf, value }) => valuesOf(object).includes(value)),
  };
}
