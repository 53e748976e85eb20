// What the writer and the API server would do with a plan's writes.
import { refOf } from "../../cluster/memory/object-store.js";
import { asStored, immutableChanged } from "../../cluster/memory/server-defaults.js";
import { kindsOf } from "../../core/controller/conversion.js";
import { sameKind, writableKind, type Plan } from "../../core/controller/plan.js";
import { redactFor } from "../../core/run/redact.js";
import { Answers, isDown, notReady, type Answered } from "../../core/writes/answers.js";
import { APPLIED_ANNOTATION } from "../../core/writes/applied.js";
import { isBuiltIn } from "../../core/writes/built-in-fields.js";
import { afterPatch, fieldsIn } from "../../core/writes/patches.js";
import type { Result, WriteResult } from "../../protocol/result.js";
import { describeWrite, targetId, type Target, type Write } from "../../protocol/write.js";
import { fieldOf, jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { draftOf, MemoryWriter } from "../../testing/memory-writer.js";
import { asServed, KitVersions } from "../../testing/versions.js";
import { callWebhooks } from "../../testing/webhooks.js";
import { quietLog } from "../replay/quiet-log.js";
import { Dependents } from "./dependents.js";
import type { KnownCluster, Knowledge } from "./known-cluster.js";

type Change = Exclude<Write, { verb: "event" }>;

/** One step of one object. With a `doubt`, the two may be the same. */
export interface Step {
  readonly before: KubeObject | undefined;
  readonly after: KubeObject | undefined;
  /** Why what the write would do is not known. */
  readonly doubt?: string;
  /** It rests on the object being as it was last seen. */
  readonly lastSeen?: boolean;
  /** The garbage collector does it, since an owner or the namespace is gone. */
  readonly collected?: true;
}

const UNVERSIONED = { resourceVersion: undefined, generation: undefined };

const isSame = (a: KubeObject, b: KubeObject): boolean =>
  jsonEqual(
    { ...a, metadata: { ...a.metadata, ...UNVERSIONED } },
    { ...b, metadata: { ...b.metadata, ...UNVERSIONED } },
  );

function doubtAbout(
  write: Change,
  knowledge: Knowledge,
  before: KubeObject | undefined,
  hasEntries: boolean,
): string | undefined {
  if (knowledge === "unknown") return "no watch or earlier run shows the object";
  if (write.verb === "create" || write.verb === "delete") return undefined;
  if (knowledge === "metadata" && (write.verb === "apply" || fieldsIn(write.body).some((name) => name !== "metadata")))
    return "only the object's metadata is on record";
  if (write.verb === "apply") {
    const digestIn = (one: unknown): unknown =>
      fieldOf(fieldOf(fieldOf(one, "metadata"), "annotations"), APPLIED_ANNOTATION);
    const isBlind = !hasEntries && digestIn(before) !== undefined && digestIn(before) !== digestIn(write.body);
    return isBlind ? "the log does not say which fields were applied before, so none is shown as removed" : undefined;
  }
  if ((write.subresource ?? "status") !== "status") return `the subresource ${write.subresource} is not simulated`;
  const isOpaque = write.type === "strategic" && before && isBuiltIn(before) && !afterPatch(before, write);
  return isOpaque ? "this strategic merge is not simulated" : undefined;
}

/** Takes one decision at a time, since the writer's answers must not depend on how runs interleave. */
export class PlannedServer {
  readonly #dependents: Dependents;
  readonly #admitters: readonly { readonly plan: Plan; readonly versions: KitVersions }[];
  #busy: Promise<unknown> = Promise.resolve();

  constructor(
    readonly cluster: KnownCluster,
    plans: readonly Plan[],
  ) {
    this.#dependents = new Dependents(cluster.store);
    this.#admitters = plans
      .filter(({ definition }) => definition.webhooks?.length)
      .map((plan) => ({ plan, versions: new KitVersions(plan, false) }));
  }

  /** `undefined` if the object is not known well enough. */
  fetch(target: Target): (Pick<Result, "status" | "fetched"> & Pick<Step, "lastSeen">) | undefined {
    const { store } = this.cluster;
    const [knowledge, object] = [this.cluster.knowledgeOf(target), store.get(refOf(target))];
    if (knowledge === "metadata" || knowledge === "unknown") return undefined;
    const fetched = object && { object, applied: store.appliedTo(object) };
    return { status: "applied", fetched, lastSeen: knowledge === "last-seen" };
  }

  send(plan: Plan, writes: readonly Write[], settle: boolean, onStep: (step: Step) => void): Promise<Answered> {
    const sent = this.#busy.then(async () => {
      const [answers, written] = [new Answers(writes, settle), new Set<string>()];
      for (const [, write] of answers.pending()) {
        if (write.verb === "event") {
          answers.add({ status: "applied" });
          continue;
        }
        // A write that follows another to the same object is guarded by the version that the other one made.
        const follows = write.verb !== "create" && written.has(targetId(write.target));
        const unguarded = follows ? { ...write, resourceVersion: undefined, absent: undefined } : write;
        const result = await this.#write(plan, unguarded, onStep);
        if (result.status === "applied") written.add(targetId(write.target));
        answers.add(result);
      }
      return answers.result;
    });
    this.#busy = sent.catch(() => undefined);
    return sent;
  }

  async #write(plan: Plan, write: Change, onStep: (step: Step) => void): Promise<WriteResult> {
    const { cluster } = this;
    const [{ store }, { target }, ref] = [cluster, write, refOf(write.target)];
    if (isDown(target)) return notReady(target);
    const makes = write.verb === "create" || write.verb === "apply";
    const knowledge = cluster.knowledgeOf(target, makes ? (draftOf(write) as KubeObject) : undefined);
    if (knowledge === "unknown" && write.verb !== "create" && !store.get(ref) && (!makes || write.uid)) {
      const { uid = "unknown", resourceVersion = "1" } = write;
      store.adopt({ ...ref, metadata: { ...ref.metadata, name: target.name, uid, resourceVersion } }, undefined);
    }
    const before = store.get(ref);
    const hasEntries = write.verb === "apply" && !!before && Object.keys(store.appliedTo(before)).length > 0;
    const doubt = doubtAbout(write, knowledge, before, hasEntries);

    const [answer = { status: "skipped" as const }] = new MemoryWriter(store, plan).send([write], false).writes;
    if (answer.status === "conflict" || (answer.status !== "applied" && !doubt)) return answer;
    const raw = store.get(ref);
    const after = await this.#stored(plan, write, before, raw, doubt !== undefined);
    if (typeof after === "string") {
      store.reset(ref, before);
      return { status: "failed", message: `${describeWrite(write)}: ${after}` };
    }
    store.reset(ref, after, after === before ? undefined : raw);
    if (!before || !after) cluster.learn(target, after && doubt ? "unknown" : "watched");
    else if (knowledge === "unknown") cluster.learn(target, knowledge);
    onStep({ before, after, doubt, lastSeen: knowledge === "last-seen" });
    const orphans = write.verb === "delete" && write.propagationPolicy === "Orphan";
    for (const step of this.#dependents.after(before, after, orphans)) onStep({ ...step, collected: true });
    const id = targetId(target);
    const gone = before && { id, goneUid: before.metadata.uid };
    return { status: "applied", saw: after ? { id, object: after, applied: store.appliedTo(after) } : gone };
  }

  /** The object as the server would store it, or why it would refuse. It is `before` itself if nothing changes. */
  async #stored(
    plan: Plan,
    write: Change,
    before: KubeObject | undefined,
    raw: KubeObject | undefined,
    inDoubt: boolean,
  ): Promise<KubeObject | string | undefined> {
    const isPartial = inDoubt || (before !== undefined && this.cluster.isPartial(before));
    const kind = writableKind(plan, write.target);
    const isOwn = kind?.spec !== undefined && !kind.external && !isBuiltIn(kind) && !isPartial;
    let object = raw && raw !== before ? (isOwn ? asServed(kind, raw) : asStored(raw, before)) : raw;
    for (const { plan: admitter, versions } of isPartial || write.target.cluster !== undefined ? [] : this.#admitters) {
      const subject = write.verb === "delete" ? before : object;
      if (!subject || !kindsOf(admitter).some((one) => sameKind(one, subject))) continue;
      const operation = write.verb === "delete" ? "DELETE" : before ? "UPDATE" : "CREATE";
      const subresource = write.verb === "patch" ? write.subresource : undefined;
      const old = operation === "UPDATE" ? before : undefined;
      const verdict = await callWebhooks(admitter, versions, quietLog, subject, { operation, subresource, old });
      if (!verdict.allowed)
        return `the webhook ${verdict.called.at(-1)} refuses it: ${redactFor([subject, old], verdict.message ?? "")}`;
      if (verdict.patch.length > 0) object = verdict.object;
    }
    if (!before || !object) return object;
    if (isSame(before, object)) return before;
    const immutable = !isPartial && immutableChanged(before, object);
    if (immutable) return `${immutable} is immutable.`;

    const { store } = this.cluster;
    const { generation, deletionTimestamp } = before.metadata;
    const moves = store.changesGeneration(before, object) || deletionTimestamp !== object.metadata.deletionTimestamp;
    const resourceVersion = String(store.nextVersion());
    return {
      ...object,
      metadata: { ...object.metadata, resourceVersion, generation: generation && generation + Number(moves) },
    };
  }
}
