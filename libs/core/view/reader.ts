import type { Applied } from "../../protocol/applied.js";
import type { Read } from "../../protocol/decision.js";
import { isAtLeast, keyOf, objectId } from "../../protocol/key.js";
import type { Source } from "../../protocol/source.js";
import type { ListQuery, Log, Reader } from "../../sdk/context.js";
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject, ObjectKey } from "../../sdk/object.js";
import { isKind } from "../controller/definition.js";
import { UndeclaredError } from "../controller/errors.js";
import { primaryFor, sameKind, type Input, type Plan } from "../controller/plan.js";
import { overlaid, type Overlay } from "./overlay.js";
import { isPartial, storedIn, typedUnlessPartial } from "./partial.js";
import { compileQuery } from "./query.js";
import type { SourceView } from "./store.js";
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
  /** The one object of the `for` kind that can be read without declaring the kind again. */
  readonly ownKey?: string;
  readonly overlay?: Overlay;
  readonly record?: (read: Read) => void;
  /** Whether the cluster lacks the kind of this optional source. */
  readonly isAbsent?: (source: Source) => boolean;
  /** Told of each object that a read gives, as it is stored. */
  readonly onFound?: (object: KubeObject) => void;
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
export class StateReader implements Reader {
  #applied: Map<KubeObject, Applied> | undefined;
  #fetched: Map<string, KubeObject | undefined> | undefined;

  constructor(private readonly options: ReaderOptions) {}

  get<T extends KubeObject>(kind: Kind<T>, name: string, namespace?: string): T | undefined {
    const declared = this.#inputsOf(kind, "get");
    if (typeof name !== "string") throw new TypeError(`ctx.get(${kind.kind}) needs a name, and got ${String(name)}.`);
    const only = declared.length === 1 ? declared[0]?.source.namespace : undefined;
    const key = { name, namespace: kind.namespaced ? (namespace ?? only ?? this.options.namespace) : undefined };
    if (kind.namespaced && !key.namespace) throw new Error(`ctx.get(${kind.kind}, "${name}") needs a namespace.`);
    const inputs = this.#inputsFor(kind, key);
    if (inputs.length === 0) throw this.#undeclared(kind, key.namespace);
    const raw = this.#find(inputs, keyOf(key));
    return raw && ((isPartial(raw) ? raw : typedOrThrow(kind, raw)) as T);
  }

  list<T extends KubeObject>(kind: Kind<T>, query: ListQuery = {}): T[] {
    const { view, overlay, record, log, onFound } = this.options;
    const declared = this.#inputsOf(kind, "list");
    const inputs =
      query.namespace === undefined ? declared : declared.filter((input) => covers(input, query.namespace));
    if (inputs.length === 0) throw this.#undeclared(kind, query.namespace);
    const { what, candidates, matches } = compileQuery(kind, declared, query);
    const prefix = objectId(kind, "");
    const written = [...(overlay?.keys() ?? [])]
      .filter((id) => id.startsWith(prefix))
      .map((id) => id.slice(prefix.length));

    const found = new Map<string, KubeObject>();
    for (const input of new Map(inputs.map((one) => [one.source.id, one])).values()) {
      if (this.#isAbsent(input)) continue;
      const state = view(input.source, what);
      const before = found.size;
      for (const key of [...candidates(state), ...written]) {
        const raw = overlaid(
          input,
          state.get(key)?.object,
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

  has(kind: Kind): boolean {
    const inputs = this.#inputsOf(kind, "has");
    if (sameKind(this.options.plan.primary.kind, kind)) return true;
    if (inputs.length === 0) throw this.#undeclared(kind, undefined);
    return inputs.every((input) => !this.#isAbsent(input));
  }

  /** The stored form of an object, for the engine's own use. */
  peek(kind: Pick<Kind, "apiVersion" | "kind">, key: ObjectKey): Peeked {
    const seenBy = this.#inputsFor(kind, key);
    const viewed = this.#find(seenBy, keyOf(key));
    const id = this.#fetched && objectId(kind, keyOf(key));
    if (id === undefined || !this.#fetched?.has(id)) return { seenBy, object: viewed };
    const object = this.#fetched.get(id);
    if (!object) return { seenBy, missing: true };
    const isOlder = viewed && !isAtLeast(object.metadata.resourceVersion, viewed.metadata.resourceVersion);
    return { seenBy, object: isOlder ? viewed : object };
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
    return this.#read(primaryFor(this.options.plan, key), key);
  }

  #isAbsent({ source, optional }: Input): boolean {
    return optional === true && this.options.isAbsent?.(source) === true;
  }

  #find(inputs: readonly Input[], key: string): KubeObject | undefined {
    for (const input of inputs) {
      const { object } = this.#read(input, key);
      if (object) return object;
    }
    return undefined;
  }

  #read(input: Input, key: string): { logged?: KubeObject; object?: KubeObject } {
    const { view, overlay, record, onFound } = this.options;
    if (this.#isAbsent(input)) return {};
    const what = `get ${key}`;
    const state = view(input.source, what);
    const entry = state.get(key);
    record?.({ source: input.source.id, what, at: state.position, found: entry?.seq ?? 0 });
    const observed = overlay?.size ? overlay.get(objectId(input.kind, key)) : undefined;
    const newest = overlaid(input, entry?.object, observed);
    const object = newest && storedIn(input, newest);
    const shown = observed && "object" in observed && observed.object === newest ? observed : entry;
    if (object && shown?.applied) (this.#applied ??= new Map()).set(object, shown.applied);
    if (object) onFound?.(object);
    return { logged: entry?.object, object };
  }

  #inputsOf(kind: Kind, call: string): Input[] {
    if (!isKind(kind)) throw new TypeError(`ctx.${call} needs a kind, from \`kinds\` or \`defineKind\`.`);
    return wholeFirst(this.options.plan.inputs.filter((input) => input.role !== "for" && sameKind(input.kind, kind)));
  }

  #inputsFor(kind: Pick<Kind, "apiVersion" | "kind">, key: ObjectKey): Input[] {
    const { plan, ownKey } = this.options;
    const shows = (input: Input): boolean =>
      input.role === "for" ? keyOf(key) === ownKey && input === primaryFor(plan, ownKey) : covers(input, key.namespace);
    return wholeFirst(plan.inputs.filter((input) => sameKind(input.kind, kind) && shows(input)));
  }

  #undeclared(kind: Kind, namespace: string | undefined): Error {
    const { plan } = this.options;
    const which = sameKind(plan.primary.kind, kind) ? `other ${kind.plural}` : kind.plural;
    return new UndeclaredError(
      `${plan.name} did not declare that it reads ${which}${namespace ? ` in ${namespace}` : ""}. Add the kind to its \`reads\`.`,
    );
  }
}
