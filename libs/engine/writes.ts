import { compiled } from "../protocol/compiled.js";
import { keyOf } from "../protocol/key.js";
import { targetId, writeSchema, type Write } from "../protocol/write.js";
import { mergeCondition, type Condition, type StoredCondition } from "../sdk/conditions.js";
import type { CreateOptions, DeleteOptions, EventDraft, GuardOptions, PatchOptions } from "../sdk/context.js";
import type { Kind } from "../sdk/kind.js";
import { fieldOf, isJsonObject, jsonEqual } from "../sdk/merge-patch.js";
import type { KubeObject, ObjectKey } from "../sdk/object.js";
import { isKind } from "./definition.js";
import { checkNotTaken, completeDraft, targetOf, type Body } from "./draft.js";
import { explainIssues } from "./issues.js";
import type { Known, KnownObjects } from "./known-objects.js";
import { inScope } from "./overlay.js";
import { refusalOf } from "./permissions.js";
import { sameKind, type Plan } from "./plan.js";
import { generatedName } from "./random.js";
import type { StateReader } from "./reader.js";
import type { Snapshots } from "./snapshot.js";
import { afterPatch, hasApplied, sameObject, shapeOf } from "./unchanged.js";

/** Marks an applied object with the set of fields that were applied. */
export const APPLIED_ANNOTATION = "kube-reckon/applied-fields";

export interface WriteBuilderOptions {
  readonly plan: Plan;
  readonly key: ObjectKey;
  readonly reader: StateReader;
  readonly known: KnownObjects;
  readonly snapshots: Snapshots;
  readonly now: () => Date;
  readonly nameRandom: () => number;
  readonly emit: (write: Write, before: Known | undefined, isCondition?: boolean) => void;
}

/** Turns the `ctx` write calls into checked, guarded writes, and drops those that would change nothing. */
export class WriteBuilder {
  constructor(private readonly options: WriteBuilderOptions) {}

  create(kind: Kind, draft: unknown, { owner }: CreateOptions = {}): void {
    const write = { verb: "create", ...this.#complete("create", kind, draft, owner) } as const;
    this.options.emit(this.#checked(write), undefined);
  }

  apply(kind: Kind, draft: unknown, { owner, guard = true, force = false }: CreateOptions & GuardOptions = {}): void {
    const { reader, known, emit } = this.options;
    const { target, body: fields } = this.#complete("apply", kind, draft, owner);
    const annotations = { ...fields.metadata.annotations, [APPLIED_ANNOTATION]: shapeOf(fields) };
    const body = { ...fields, metadata: { ...fields.metadata, annotations } };
    const write = this.#checked({ verb: "apply", target, body });

    const { seenBy, object } = reader.peek(kind, target);
    if (!object) {
      // Only an input that would show the object can vouch that there is none.
      const absent = guard && seenBy.some((input) => inScope(input, body as unknown as KubeObject));
      return emit(absent ? { ...write, absent } : write, undefined);
    }
    if (owner) checkNotTaken(object, owner);
    // An apply leaves the status subresource alone.
    const compared = kind.statusSubresource ? { ...body, status: null } : body;
    if (!force && !known.hasUnsent(targetId(target)) && hasApplied(object, compared)) return;
    const before = known.of(object);
    emit({ ...write, ...guardOf(object, before, guard) }, before);
  }

  patch(object: KubeObject, given: unknown, options: PatchOptions = {}, isCondition = false): void {
    const { type = "merge", subresource, guard = true, force = false } = options;
    const body = this.options.snapshots.of("The patch", given);
    if (type === "json" ? !Array.isArray(body) : !isJsonObject(body)) {
      throw new TypeError('ctx.patch needs an object as its body, or a list of operations with { type: "json" }.');
    }
    const kind = this.#kindOf("patch", object);
    const before = this.options.known.of(object);
    const write = this.#checked({
      verb: "patch",
      target: targetOf(kind, object.metadata),
      type,
      ...(subresource !== undefined && { subresource }),
      body: body as Body,
      ...guardOf(object, before, guard),
    });
    const after = !force && before.exact && (subresource ?? "status") === "status" && afterPatch(before.object, write);
    if (!after || !sameObject(after, before.object)) this.options.emit(write, before, isCondition);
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
  }

  setCondition(object: KubeObject, given: Condition): void {
    const kind = this.#kindOf("setCondition", object);
    if (typeof given?.type !== "string" || !["True", "False", "Unknown"].includes(given.status)) {
      throw new TypeError('ctx.setCondition needs a type, and a status of "True", "False" or "Unknown".');
    }
    const listed = fieldOf(fieldOf(this.options.known.of(object).object, "status"), "conditions");
    const current = (Array.isArray(listed) ? listed : []) as StoredCondition[];
    const condition = { observedGeneration: object.metadata.generation, ...given };
    const conditions = mergeCondition(current, condition, this.options.now());

    // A schema may prune observedGeneration, and built-in kinds omit empty text. Neither is a reason to write again.
    const existing = current.find(({ type }) => type === condition.type);
    const same = ([field, value]: [string, unknown]): boolean =>
      fieldOf(existing, field) === undefined
        ? field === "observedGeneration" || !value
        : jsonEqual(fieldOf(existing, field), value);
    const body = { status: { conditions: Object.entries(condition).every(same) ? current : conditions } };
    this.patch(object, body, { subresource: kind.statusSubresource ? "status" : undefined }, true);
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

  #complete(call: string, kind: Kind, given: unknown, owner: KubeObject | undefined): ReturnType<typeof completeDraft> {
    if (!isKind(kind)) throw new TypeError(`ctx.${call} needs a kind first, from \`kinds\` or \`defineKind\`.`);
    if (owner !== undefined) checkObject(`${call}'s owner`, owner);
    const draft = this.options.snapshots.of(`The ${kind.kind}`, given) as Body | undefined;
    const { name, generateName, namespace } = draft?.metadata ?? {};
    const resolved =
      name ?? (call === "create" && generateName ? generatedName(generateName, this.options.nameRandom) : undefined);
    if (!draft || resolved === undefined) throw new TypeError(`ctx.${call}(${kind.kind}) needs metadata.name.`);
    const key = { name: resolved, namespace: namespace ?? owner?.metadata.namespace ?? this.options.key.namespace };
    return completeDraft(kind, draft, key, owner);
  }

  #kindOf(call: string, object: KubeObject): Kind {
    checkObject(call, object);
    const { plan } = this.options;
    const grant = plan.grants.find(({ kind }) => sameKind(kind, object));
    if (grant) return grant.kind;
    throw new Error(`${plan.name} did not declare that it writes ${object.kind}. Add the kind to its \`writes\`.`);
  }

  /** A malformed write must fail its own run here; on the bus it would spoil a whole batch. */
  #checked<W extends Write>(write: W): W {
    const { error } = compiled(writeSchema).safeParse(write);
    if (error) throw new TypeError(`Bad ${write.verb}: ${explainIssues(error, writeSchema).join("; ")}`);
    const refusal = refusalOf(this.options.plan, write);
    if (refusal) throw new Error(refusal);
    return write;
  }
}

function checkObject(call: string, object: KubeObject): void {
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
