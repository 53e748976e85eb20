import { appliedBy } from "../../protocol/applied.js";
import { compiled } from "../../protocol/compiled.js";
import { keyOf, objectId } from "../../protocol/key.js";
import { targetId, writeSchema, type Target, type Write } from "../../protocol/write.js";
import { mergeCondition, type Condition, type StoredCondition } from "../../sdk/conditions.js";
import type { CreateOptions, DeleteOptions, EventDraft, GuardOptions, PatchOptions } from "../../sdk/context.js";
import { TerminalError } from "../../sdk/errors.js";
import type { Kind } from "../../sdk/kind.js";
import { fieldOf, isJsonObject } from "../../sdk/merge-patch.js";
import type { KubeObject, ObjectKey } from "../../sdk/object.js";
import { isKind } from "../controller/definition.js";
import { UndeclaredError } from "../controller/errors.js";
import { explainIssues } from "../controller/issues.js";
import { sameKind, writableKind } from "../controller/plan.js";
import type { WriteFlags } from "../run/outbox.js";
import { generatedName, prefixOf } from "../run/random.js";
import type { Clusters } from "../view/clusters.js";
import { inScope } from "../view/overlay.js";
import { isPartial } from "../view/partial.js";
import type { Chosen, StateReader } from "../view/reader.js";
import type { Snapshots } from "../view/snapshot.js";
import { whyTaken } from "./children.js";
import { storableCondition } from "./conditions.js";
import { checkStringData, completeDraft, targetOf, type Body } from "./draft.js";
import { patchesSpec, type Known, type KnownObjects } from "./known-objects.js";
import { OwnerRules, type OwnerRulesOptions } from "./owner-rules.js";
import { sameObject } from "./patches.js";
import { refusalOf } from "./permissions.js";
import { remoteFinalizer } from "./remote-owner.js";
import { inexactIn } from "./values.js";

export interface WriteBuilderOptions extends OwnerRulesOptions {
  readonly key: ObjectKey;
  readonly reader: StateReader;
  readonly clusters: Clusters;
  readonly doubts?: readonly Target[];
  readonly known: KnownObjects;
  readonly snapshots: Snapshots;
  readonly now: () => Date;
  readonly nameRandom: () => number;
  readonly emit: (write: Write, before: Known | undefined, flags?: WriteFlags) => void;
  /** Told of each write that is not emitted. */
  readonly drop: (write: Write, why: "unchanged" | "held-back") => void;
}

interface PatchFlags {
  readonly isCondition?: true;
  readonly gate?: true;
}

/** Turns the `ctx` write calls into checked, guarded writes, and drops those that would change nothing. */
export class WriteBuilder {
  readonly #owners: OwnerRules;
  /** The own object's ID, once this run has added the finalizer for children in other clusters. */
  #gated: string | undefined;
  readonly #retried = new Set<Target>();

  constructor(private readonly options: WriteBuilderOptions) {
    this.#owners = new OwnerRules(options);
  }

  create(kind: Kind, draft: unknown, { owner, force = false }: CreateOptions = {}, chosen?: Chosen): void {
    const { target, body } = this.#complete("create", kind, draft, owner, chosen);
    const write = this.#checked({ verb: "create", target, body: this.#owners.unblocking(body, owner, undefined) });
    const admitted = force ? write : this.#owners.admit(write, owner, undefined);
    if (admitted && this.#holdOwner(write, owner, force)) this.options.emit(admitted, undefined);
    else this.options.drop(write, "held-back");
  }

  apply(kind: Kind, draft: unknown, options: CreateOptions & GuardOptions = {}, chosen?: Chosen): void {
    const { owner, guard = true, force = false } = options;
    const { plan, reader, known, rules, emit, drop } = this.options;
    const { target, body: completed } = this.#complete("apply", kind, draft, owner, chosen);
    const bare = this.#checked({ verb: "apply", target, body: completed });
    const { seenBy, object, missing } = reader.peek(kind, target);
    const applied = object && reader.appliedTo(object);
    const fields = this.#owners.unblocking(completed, owner, object);
    const body = rules.withDigest(kind, fields, { controller: plan.name, object, applied });
    const taken = object && owner && whyTaken(object, body);
    if (taken) throw new Error(taken);
    if (!this.#holdOwner(bare, owner, force)) return drop(bare, "held-back");

    if (object) {
      const entry = appliedBy(plan.name, applied);
      const certain = !force && !isPartial(object) && !known.hasUnsent(targetId(target));
      if (certain && rules.isApplied(kind, body, object, entry)) return drop(bare, "unchanged");
    }
    const before = object && known.of(object);
    // Not finding the object proves that it is absent only if some input's namespace and selector would match it.
    // An apply that might take a hidden child goes as one for an absent object too, so that the writer looks first.
    const drafted = body as unknown as KubeObject;
    const absent =
      !object &&
      (reader.mayBeTaken(seenBy, drafted) || (guard && (missing ?? seenBy.some((input) => inScope(input, drafted)))));
    const write = { ...bare, body, ...(object && before && guardOf(object, before, guard)), ...(absent && { absent }) };
    const admitted = force ? write : this.#owners.admit(write, owner, object);
    if (admitted) emit(admitted, before, { force });
    else drop(write, "held-back");
  }

  patch(object: KubeObject, given: unknown, options: PatchOptions = {}, { isCondition, gate }: PatchFlags = {}): void {
    const { known, rules, emit, drop } = this.options;
    const { type = "merge", subresource, guard = true, force = false } = options;
    const body = this.#exact("The patch", given);
    if (type === "json" ? !Array.isArray(body) : !isJsonObject(body)) {
      throw new TypeError('ctx.patch needs an object as its body, or a list of operations with { type: "json" }.');
    }
    const kind = this.#kindOf("patch", object);
    const before = known.of(object);
    const write = this.#checked({
      verb: "patch",
      target: targetOf(kind, object.metadata),
      type,
      ...(subresource !== undefined && { subresource }),
      body: withoutCluster(body),
      ...(gate && { gate }),
      ...guardOf(object, before, guard),
    });
    if (force) return emit(write, before, { force });
    const certain = before.exact && !(rules.strict && before.specPatched && patchesSpec(write));
    const after = certain && (subresource ?? "status") === "status" && rules.predictPatch(kind, before.object, write);
    if (after && sameObject(after, before.object)) return drop(write, "unchanged");
    const admitted = this.#owners.admit(write, undefined, before.stored ?? object);
    if (admitted) emit(admitted, before, { isCondition });
    else drop(write, "held-back");
  }

  delete(
    object: KubeObject,
    { guard = true, force = false, propagationPolicy = "Background" }: DeleteOptions = {},
  ): void {
    const target = targetOf(this.#kindOf("delete", object), object.metadata);
    const before = this.options.known.of(object);
    const write = this.#checked({ verb: "delete", target, propagationPolicy, ...guardOf(object, before, guard) });
    if (force || !before.exact || before.object.metadata.deletionTimestamp === undefined)
      this.options.emit(write, before);
    else this.options.drop(write, "unchanged");
  }

  setCondition(object: KubeObject, given: Condition): void {
    const kind = this.#kindOf("setCondition", object);
    if (typeof given?.type !== "string" || !["True", "False", "Unknown"].includes(given.status)) {
      throw new TypeError('ctx.setCondition needs a type, and a status of "True", "False" or "Unknown".');
    }
    const { known, rules, now } = this.options;
    const before = known.of(object);
    if (isPartial(before.stored ?? object)) {
      throw new TerminalError(
        `ctx.setCondition needs the whole ${kind.kind}, to keep its other conditions. Get it with ctx.fetch, or remove \`metadataOnly\`.`,
      );
    }
    const listed = fieldOf(fieldOf(before.object, "status"), "conditions");
    const current = (Array.isArray(listed) ? listed : []) as StoredCondition[];
    const storable = rules.strict ? storableCondition(kind, given) : given;
    const condition = { observedGeneration: object.metadata.generation, ...storable };
    const merged = mergeCondition(current, condition, now());
    const existing = current.find(({ type }) => type === condition.type);
    const body = { status: { conditions: rules.standsFor?.(existing, condition) ? current : merged } };
    this.patch(object, body, { subresource: kind.statusSubresource ? "status" : undefined }, { isCondition: true });
  }

  event(object: KubeObject, { type, reason, message }: EventDraft): void {
    checkObject("event", object);
    const target = targetOf({ apiVersion: object.apiVersion, kind: object.kind, plural: "events" }, object.metadata);
    const text = this.options.snapshots.of("The Event", message);
    this.options.emit(
      this.#checked({ verb: "event", target, uid: object.metadata.uid, type, reason, message: text }),
      undefined,
    );
  }

  /** Gives an owner in another cluster than the child its finalizer first. Returns false if it takes no child. */
  #holdOwner(
    write: Extract<Write, { verb: "create" | "apply" }>,
    owner: KubeObject | undefined,
    force: boolean,
  ): boolean {
    if (!owner || owner.metadata.cluster === write.target.cluster) return true;
    const { plan, known, run } = this.options;
    const own = run.own?.metadata.uid === owner.metadata.uid ? run.own : owner;
    const current = known.of(own).object;
    const first = this.#owners.beforeRemoteChild(write, current, force);
    if (first !== "finalizer" || (this.#gated && known.hasUnsent(this.#gated))) return first !== "hold-back";
    const finalizers = [...(current.metadata.finalizers ?? []), remoteFinalizer(plan.name)];
    this.patch(own, { metadata: { finalizers } }, { force: true }, { gate: true });
    this.#gated = objectId(own, keyOf(own.metadata));
    return true;
  }

  /** A family's kind gets its grant when it is first looked up. */
  #declare(type: Pick<Kind, "apiVersion" | "kind">, cluster: string | undefined): void {
    const { plan, clusters } = this.options;
    if (plan.families.length === 0) return;
    if (!plan.grants.some((grant) => sameKind(grant.kind, type) && clusters.covers(grant, cluster)))
      clusters.inputsFor(type, cluster);
  }

  #complete(
    call: string,
    kind: Kind,
    given: unknown,
    owner: KubeObject | undefined,
    chosen: Chosen | undefined,
  ): ReturnType<typeof completeDraft> {
    if (!isKind(kind)) throw new TypeError(`ctx.${call} needs a kind first, from \`kinds\` or \`defineKind\`.`);
    if (owner !== undefined) checkObject(`${call}'s owner`, owner);
    const draft = this.#exact(`The ${kind.kind}`, given) as Body | undefined;
    if (this.options.rules.strict) checkStringData(kind, draft);
    const { name, generateName, namespace } = draft?.metadata ?? {};
    const resolved =
      name ?? (call === "create" && generateName ? generatedName(generateName, this.options.nameRandom) : undefined);
    if (!draft || resolved === undefined) throw new TypeError(`ctx.${call}(${kind.kind}) needs metadata.name.`);
    const key = { name: resolved, namespace: namespace ?? owner?.metadata.namespace ?? this.options.key.namespace };
    const cluster = this.options.reader.clusterFor(kind, call, chosen);
    this.#declare(kind, cluster);
    const placed = { ...key, cluster };
    return completeDraft(kind, draft, name === undefined ? this.#retrying(kind, placed) : placed, owner);
  }

  /** A request that was given up on can still arrive. Under the same name, it then makes no second object. */
  #retrying(kind: Kind, key: ObjectKey): ObjectKey {
    const isLike = (one: Target): boolean =>
      !this.#retried.has(one) &&
      sameKind(one, kind) &&
      one.cluster === key.cluster &&
      (one.namespace ?? key.namespace) === key.namespace &&
      prefixOf(one.name) === prefixOf(key.name);
    const earlier = this.options.doubts?.find(isLike);
    if (earlier) this.#retried.add(earlier);
    return { ...key, name: earlier?.name ?? key.name };
  }

  /** A copy as JSON, of a value that the API server can store exactly. */
  #exact(what: string, given: unknown): unknown {
    const { snapshots, rules, run } = this.options;
    const copy = snapshots.of(what, given);
    const problem = rules.strict && inexactIn(given, run.own);
    if (problem) throw new TerminalError(`${what} cannot be stored exactly: ${problem}`);
    return copy;
  }

  #kindOf(call: string, object: KubeObject): Kind {
    checkObject(call, object);
    const { plan } = this.options;
    this.#declare(object, object.metadata.cluster);
    const kind = writableKind(plan, object);
    if (kind) return kind;
    throw new UndeclaredError(
      `${plan.name} did not declare that it writes ${object.kind}. Add the kind to its \`writes\`.`,
    );
  }

  /** A malformed write must fail its own run here; on the bus it would spoil a whole batch. */
  #checked<W extends Write>(given: W): W {
    const { plan, clusters } = this.options;
    const write = given.target.cluster ? { ...given, target: clusters.locate(given.target, plan.grants) } : given;
    const { error } = compiled(writeSchema).safeParse(write);
    if (error) throw new TypeError(`Bad ${write.verb}: ${explainIssues(error, writeSchema).join("; ")}`);
    const refusal = refusalOf(plan, write);
    if (refusal) throw new UndeclaredError(refusal);
    return write;
  }
}

/** A patch may be made from an object that was read, and the API server has no such field. */
function withoutCluster(body: unknown): Body {
  const metadata = fieldOf(body, "metadata");
  if (isJsonObject(metadata)) Reflect.deleteProperty(metadata, "cluster");
  return body as Body;
}

export function checkObject(call: string, object: KubeObject): void {
  if (typeof object?.kind === "string" && typeof object.apiVersion === "string" && object.metadata?.name) return;
  throw new TypeError(`ctx.${call} needs an object with apiVersion, kind and metadata, such as one from ctx.get.`);
}

function guardOf(
  object: KubeObject,
  { resourceVersion }: Known,
  guard: boolean,
): { uid?: string; resourceVersion?: string } {
  const { uid } = object.metadata;
  if (!guard) return uid === undefined ? {} : { uid };
  if (uid && resourceVersion) return { uid, resourceVersion };
  throw new TypeError(
    `${object.kind} ${keyOf(object.metadata)} has no uid or resourceVersion to guard the write with. Read it first, or pass { guard: false }.`,
  );
}
