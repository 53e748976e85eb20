import type { Applied } from "../../protocol/applied.js";
import type { Read } from "../../protocol/decision.js";
import { isAtLeast, keyOf, objectId, parseKey } from "../../protocol/key.js";
import { shardName, storedKey, type KindName } from "../../protocol/shard.js";
import type { Source } from "../../protocol/source.js";
import type { ListQuery, Log } from "../../sdk/context.js";
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject, ObjectKey } from "../../sdk/object.js";
import { isKind } from "../controller/definition.js";
import { UndeclaredError } from "../controller/errors.js";
import { primaryFor, sameKind, type Input, type Plan } from "../controller/plan.js";
import { ownerOf } from "../writes/remote-owner.js";
import type { Clusters } from "./clusters.js";
import { inScope, overlaid, type KnownState, type Overlay } from "./overlay.js";
import { childrenOf, isShownTo, ownerKeyIn, type ChildView } from "./own-children.js";
import { isPartial, storedIn, typedUnlessPartial } from "./partial.js";
import { compileQuery } from "./query.js";
import { shardView } from "./shard-view.js";
import type { SourceView } from "./store.js";
import { topics } from "./topics.js";
import { InvalidObjectError, typedOrThrow } from "./typed.js";

/**
 * Gives the state for one read. `what` is the read as it is recorded, so that a replay can find its position.
 * `unrecorded` marks a read that a replay makes in place of an effect, which matches none in the record.
 */
export type ViewProvider = (source: Source, what: string, unrecorded?: boolean) => SourceView;

export interface ReaderOptions {
  readonly plan: Plan;
  readonly view: ViewProvider;
  readonly log: Log;
  /** The default namespace of a get. */
  readonly namespace?: string;
  /**
   * The one object of the `for` kind that can be read without declaring the kind again, and the owner of what `ownOnly`
   * inputs show. A trigger has none.
   */
  readonly ownKey?: string;
  readonly overlay?: Overlay;
  readonly record?: (read: Read) => void;
  /** Whether the cluster lacks the kind of this optional source. */
  readonly isAbsent?: (source: Source) => boolean;
  /** Told of each object that a read gives, as it is stored. */
  readonly onFound?: (object: KubeObject) => void;
  readonly clusters: Clusters;
  /** Told of what is read in a family, for which no trigger is declared. */
  readonly need?: (topic: string) => void;
}

/** The cluster that `ctx.in` has chosen. `undefined` is the controller's own. */
export interface Chosen {
  readonly cluster: string | undefined;
}

interface Peeked {
  /** Empty if no input could show it. */
  readonly seenBy: readonly Input[];
  readonly object?: KubeObject;
  /** A fetch has found that there is none. */
  readonly missing?: true;
}

const covers = ({ source }: Input, namespace: string | undefined): boolean =>
  source.namespace === undefined || source.namespace === namespace;

const wholeFirst = (inputs: Input[]): Input[] =>
  inputs.sort((a, b) => Number(a.source.metadataOnly ?? false) - Number(b.source.metadataOnly ?? false));

const byNamespaceThenName = ({ metadata: a }: KubeObject, { metadata: b }: KubeObject): number =>
  a.namespace === b.namespace ? (a.name < b.name ? -1 : 1) : (a.namespace ?? "") < (b.namespace ?? "") ? -1 : 1;

/** `ctx.get` and `ctx.list` over the declared inputs. */
export class StateReader {
  #applied: Map<KubeObject, Applied> | undefined;
  #fetched: Map<string, KubeObject | undefined> | undefined;

  constructor(private readonly options: ReaderOptions) {}

  get<T extends KubeObject>(kind: Kind<T>, name: string, namespace?: string, chosen?: Chosen): T | undefined {
    const cluster = this.clusterFor(kind, "get", chosen);
    const { inputs: declared, unserved } = this.#inputsOf(kind, cluster);
    if (unserved) return undefined;
    if (typeof name !== "string") throw new TypeError(`ctx.get(${kind.kind}) needs a name, and got ${String(name)}.`);
    const only = declared.length === 1 ? declared[0]?.source.namespace : undefined;
    const key = {
      name,
      namespace: kind.namespaced ? (namespace ?? only ?? this.options.namespace) : undefined,
      cluster,
    };
    if (kind.namespaced && !key.namespace) throw new Error(`ctx.get(${kind.kind}, "${name}") needs a namespace.`);
    const inputs = this.#inputsFor(kind, key, declared);
    if (inputs.length === 0) throw this.#undeclared(kind, key);
    const raw = this.#find(
      inputs.filter((input) => this.#shows(input, cluster, true)),
      key,
    );
    return raw && ((isPartial(raw) ? raw : typedOrThrow(kind, raw)) as T);
  }

  list<T extends KubeObject>(kind: Kind<T>, query: ListQuery = {}, chosen?: Chosen): T[] {
    const { view, overlay, record, log, onFound, need } = this.options;
    const cluster = this.clusterFor(kind, "list", chosen);
    const { inputs: declared, unserved } = this.#inputsOf(kind, cluster);
    if (unserved) return [];
    const inputs =
      query.namespace === undefined ? declared : declared.filter((input) => covers(input, query.namespace));
    if (!inputs[0]) throw this.#undeclared(kind, { namespace: query.namespace, cluster });
    const shard = inputs[0].source.across && shardName(inputs[0].source, cluster, kind);
    const { what, candidates, matches } = compileQuery(kind, declared, query, shard);
    const prefix = objectId(kind, "");
    const written = [...(overlay?.keys() ?? [])]
      .filter((id) => id.startsWith(prefix))
      .map((id) => id.slice(prefix.length))
      .filter((key) => parseKey(key).cluster === cluster);

    const found = new Map<string, KubeObject>();
    for (const input of new Map(inputs.map((one) => [one.source.id, one])).values()) {
      if (!this.#shows(input, cluster, true)) continue;
      const { source } = input;
      const state = shard ? shardView(view(source, what), source, shard) : view(source, what);
      const shown = this.#shownIn(source, state);
      const namespace = kind.namespaced ? query.namespace : undefined;
      if (source.groups && shard)
        need?.(query.owner ? topics.children(query.owner.metadata.uid) : topics.list(source, shard, namespace));
      const before = found.size;
      for (const key of [...(source.owner ? shown.keys() : candidates(state)), ...written]) {
        const raw = this.#overlaid(
          input,
          shown.get(key)?.object,
          written.length > 0 ? overlay?.get(prefix + key) : undefined,
        );
        if (!raw || found.has(key) || !matches(raw)) continue;
        const stored = storedIn(input, raw);
        const object = typedUnlessPartial(kind, stored);
        onFound?.(stored);
        if (object instanceof InvalidObjectError) log.warn(`Left out of a list: ${object.message}`);
        else found.set(key, object);
      }
      record?.({ source: input.source.id, what, at: state.position, found: found.size - before });
    }
    return [...found.values()].sort(byNamespaceThenName) as T[];
  }

  has(kind: Kind, chosen?: Chosen): boolean {
    const { plan, clusters } = this.options;
    const cluster = this.clusterFor(kind, "has", chosen);
    if (sameKind(plan.primary.kind, kind) && clusters.covers(plan.primary, cluster)) return true;
    const { inputs, unserved } = this.#inputsOf(kind, cluster);
    if (inputs.length === 0 && !unserved) throw this.#undeclared(kind, { cluster });
    return !unserved && inputs.every((input) => this.#shows(input, cluster, true));
  }

  watch(type: KindName, chosen?: Chosen): Kind | undefined {
    const { plan, clusters } = this.options;
    if (typeof type?.apiVersion !== "string" || typeof type.kind !== "string")
      throw new TypeError(
        'ctx.watch needs { apiVersion, kind }, such as { apiVersion: "apps/v1", kind: "Deployment" }.',
      );
    const cluster = chosen ? chosen.cluster : clusters.usualFor(type);
    const inputs = clusters.inputsFor(type, cluster);
    if (inputs) return inputs[0]?.kind;
    throw new UndeclaredError(
      `${plan.name} has no family for ${type.kind} in ${type.apiVersion}${cluster ? ` in cluster "${cluster}"` : ""}. Add its group to its \`families\`.`,
    );
  }

  /** The cluster that a call on this kind means. */
  clusterFor(kind: Kind, call: string, chosen: Chosen | undefined): string | undefined {
    if (!isKind(kind)) throw new TypeError(`ctx.${call} needs a kind, from \`kinds\` or \`defineKind\`.`);
    return chosen ? chosen.cluster : this.options.clusters.usualFor(kind);
  }

  /** The stored form of an object, for the engine's own use. */
  peek(kind: Pick<Kind, "apiVersion" | "kind">, key: ObjectKey): Peeked {
    const inputs = this.#inputsFor(kind, key, this.#inputsOf(kind, key.cluster).inputs);
    // A write to a cluster that is not listed fails by itself, and must not put off those to other clusters.
    const seenBy = inputs.filter((input) => input.remote === undefined || this.#shows(input, key.cluster, false));
    const viewed = this.#find(seenBy, key);
    const id = this.#fetched && objectId(kind, keyOf(key));
    if (id === undefined || !this.#fetched?.has(id)) return { seenBy, object: viewed };
    const object = this.#fetched.get(id);
    if (!object) return { seenBy, missing: true };
    const isOlder = viewed && !isAtLeast(object.metadata.resourceVersion, viewed.metadata.resourceVersion);
    return { seenBy, object: isOlder ? viewed : object };
  }

  /**
   * For a draft of an object that `peek` did not find: whether another owner may have a child of that name, which an
   * `ownOnly` input would hide. Throws if no later run of this key could tell either.
   */
  mayBeTaken(seenBy: readonly Input[], draft: KubeObject): boolean {
    const inputs = seenBy.filter((input) => inScope(input, draft));
    if (!inputs[0] || inputs.some(({ source }) => !source.owner) || !ownerOf(draft)) return false;
    const { plan, ownKey } = this.options;
    const owner = ownerKeyIn(inputs[0].source, draft) ?? ownKey;
    if (owner === ownKey) return true;
    throw new UndeclaredError(
      `${plan.name} owns ${inputs[0].kind.plural} with \`ownOnly\`, so the run of ${ownKey} cannot apply a child of ${owner}. Leave that to the owner's run, or remove \`ownOnly\`.`,
    );
  }

  /** The controllers' `managedFields` entries in an object that `peek` gave. */
  appliedTo(object: KubeObject): Applied | undefined {
    return this.#applied?.get(object);
  }

  /** From now on `peek` gives what a fetch found, unless an input has a later version. */
  fetched(id: string, object: KubeObject | undefined, applied: Applied | undefined): void {
    (this.#fetched ??= new Map()).set(id, object);
    if (object && applied) (this.#applied ??= new Map()).set(object, applied);
  }

  /** The object has been written since it was fetched. */
  forgetFetched(id: string): void {
    this.#fetched?.delete(id);
  }

  /** The key's own object as the log has it, and with the overlay on top. */
  own(key: string): { logged?: KubeObject; object?: KubeObject } {
    return this.#read(primaryFor(this.options.plan, key), parseKey(key), key);
  }

  #shownIn(source: Source, state: SourceView): ChildView {
    return source.owner ? childrenOf(this.options.ownKey ?? "", source, state) : state;
  }

  /** A write can give a child away, and a conflict can show one that is another's. */
  #overlaid(input: Input, logged: KubeObject | undefined, observed: KnownState | undefined): KubeObject | undefined {
    const object = overlaid(input, logged, observed);
    return object === logged || (object && isShownTo(this.options.ownKey, input.source, object)) ? object : undefined;
  }

  #shows(input: Input, cluster: string | undefined, wait: boolean): boolean {
    if (input.source.groups) return true;
    return cluster === undefined ? !this.#isAbsent(input) : this.options.clusters.shows(input, cluster, wait);
  }

  #isAbsent({ source, optional }: Input): boolean {
    return optional === true && this.options.isAbsent?.(source) === true;
  }

  #find(inputs: readonly Input[], key: ObjectKey): KubeObject | undefined {
    for (const input of inputs) {
      const { object } = this.#read(input, key);
      if (object) return object;
    }
    return undefined;
  }

  #read(input: Input, named: ObjectKey, key = keyOf(named)): { logged?: KubeObject; object?: KubeObject } {
    const { view, overlay, record, onFound, need } = this.options;
    if (this.#isAbsent(input)) return {};
    const stored = input.source.groups ? storedKey(input.source, input.kind, named) : key;
    if (input.source.groups) need?.(topics.object(input.source, stored));
    const what = `get ${stored}`;
    const state = view(input.source, what);
    const entry = this.#shownIn(input.source, state).get(stored);
    record?.({ source: input.source.id, what, at: state.position, found: entry?.seq ?? 0 });
    const observed = overlay?.size ? overlay.get(objectId(input.kind, key)) : undefined;
    const newest = this.#overlaid(input, entry?.object, observed);
    const object = newest && storedIn(input, newest);
    const shown = observed && "object" in observed && observed.object === newest ? observed : entry;
    if (object && shown?.applied) (this.#applied ??= new Map()).set(object, shown.applied);
    if (object) onFound?.(object);
    return { logged: entry?.object, object };
  }

  /** Those besides `for`. `unserved`: the kind is in a family, and the cluster lacks it. */
  #inputsOf(kind: KindName, cluster: string | undefined): { inputs: Input[]; unserved?: boolean } {
    const { plan, clusters, ownKey } = this.options;
    const declared = plan.inputs.filter(
      (input) =>
        input.role !== "for" &&
        sameKind(input.kind, kind) &&
        clusters.covers(input, cluster) &&
        (ownKey !== undefined || !input.source.owner),
    );
    const found = declared.length === 0 && plan.families.length > 0 ? clusters.inputsFor(kind, cluster) : undefined;
    return { inputs: found ?? wholeFirst(declared), unserved: found?.length === 0 };
  }

  #inputsFor(kind: KindName, key: ObjectKey, others: readonly Input[]): Input[] {
    const { plan, ownKey } = this.options;
    const isOwn = ownKey !== undefined && sameKind(plan.primary.kind, kind) && keyOf(key) === ownKey;
    const covering = others.filter((input) => covers(input, key.namespace));
    return wholeFirst(isOwn ? [primaryFor(plan, ownKey), ...covering] : covering);
  }

  #undeclared(kind: Kind, { namespace, cluster }: Omit<ObjectKey, "name">): Error {
    const { plan, ownKey } = this.options;
    if (ownKey === undefined && plan.inputs.some((one) => one.source.owner && sameKind(one.kind, kind))) {
      return new UndeclaredError(
        `${plan.name} owns ${kind.plural} with \`ownOnly\`, so only a run can read them. For a trigger, add the kind to its \`reads\`.`,
      );
    }
    const which = sameKind(plan.primary.kind, kind) ? `other ${kind.plural}` : kind.plural;
    const isElsewhere = cluster === undefined && plan.inputs.some((one) => one.remote && sameKind(one.kind, kind));
    const where = `${namespace ? ` in ${namespace}` : ""}${cluster ? ` in cluster "${cluster}"` : ""}`;
    const fix = isElsewhere ? ", or choose a cluster with `ctx.in`" : "";
    return new UndeclaredError(
      `${plan.name} did not declare that it reads ${which}${where}. Add the kind to its \`reads\`${fix}.`,
    );
  }
}
