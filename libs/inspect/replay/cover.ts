import { formatFields, meetsFields, parseFields } from "../../core/controller/field-selector.js";
import { sameKind, type Input } from "../../core/controller/plan.js";
import { inScope } from "../../core/view/overlay.js";
import { UNLISTED } from "../../core/view/standing.js";
import type { SourceView } from "../../core/view/store.js";
import { statusIn, stateName } from "../../protocol/roster.js";
import { hasKind } from "../../protocol/shard.js";
import type { Source } from "../../protocol/source.js";
import { jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { formatSelector, matchesLabels, parseSelector } from "../../sdk/selector.js";

const termsOf = ({ selector = "" }: Source): string[] => parseSelector(selector).map((term) => formatSelector([term]));
const fieldsOf = ({ fields = "" }: Source): string[] => parseFields(fields).map((term) => formatFields([term]));

/** Metadata alone can be narrowed by no other fields than it was recorded under. */
function hasFieldsOf(source: Source, wanted: Source): boolean {
  if (source.metadataOnly) return wanted.metadataOnly === true && source.fields === wanted.fields;
  return fieldsOf(source).every((term) => fieldsOf(wanted).includes(term));
}

/** The recorded sources that are sure to hold every object of `wanted`: itself first. */
export function coversOf(wanted: Source, recorded: Iterable<Source>): Source[] {
  const terms = termsOf(wanted);
  return [...recorded]
    .filter(
      (source) =>
        source.cluster === wanted.cluster &&
        source.across === wanted.across &&
        (!wanted.groups || source.id === wanted.id) &&
        (!source.owner || jsonEqual(source.owner, wanted.owner)) &&
        sameKind(source, wanted) &&
        (source.namespace ?? wanted.namespace) === wanted.namespace &&
        hasFieldsOf(source, wanted) &&
        termsOf(source).every((term) => terms.includes(term)),
    )
    .sort((a, b) => Number(b.id === wanted.id) - Number(a.id === wanted.id));
}

/** A wider source as the input would show it. */
export function narrowed(view: SourceView, input: Omit<Input, "kind">, from: Source | undefined): SourceView {
  return {
    position: view.position,
    get(key) {
      const entry = view.get(key);
      return entry && inScope(input, entry.object, from) ? entry : undefined;
    },
    keys: () => view.keys(),
    lookup: (name, index, value) => view.lookup(name, index, value),
  };
}

/**
 * Translates a roster's entries for code whose sources are taken from others. `from` gives the recorded source for each
 * such ID, or `undefined` for one that is taken to be empty.
 */
export function rosterTranslator(from: ReadonlyMap<string, string | undefined>): (entry: KubeObject) => KubeObject {
  const translated = new WeakMap<KubeObject, KubeObject>();
  const translate = (entry: KubeObject): KubeObject => {
    const [{ name }, status] = [entry.metadata, statusIn(entry)];
    const added = [...from].map(([id, recorded]) => [
      stateName({ id }, name),
      recorded === undefined ? { state: "current" } : (status.shards[stateName({ id: recorded }, name)] ?? UNLISTED),
    ]);
    const result = { ...entry, status: { ...status, shards: { ...status.shards, ...Object.fromEntries(added) } } };
    translated.set(entry, result);
    return result;
  };
  return (entry) => (from.size === 0 ? entry : (translated.get(entry) ?? translate(entry)));
}

/** Whether the source would hold this object. */
export function wouldShow(source: Source, object: KubeObject): boolean {
  return (
    hasKind(source, object) &&
    (source.namespace ?? object.metadata.namespace) === object.metadata.namespace &&
    (source.selector === undefined || matchesLabels(source.selector, object.metadata.labels)) &&
    (source.fields === undefined || meetsFields(parseFields(source.fields), object))
  );
}
