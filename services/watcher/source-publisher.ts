import { eventBehind } from "../../libs/bus/behind-garbage.js";
import { WrongSequenceError } from "../../libs/bus/errors.js";
import type { Stream } from "../../libs/bus/stream.js";
import { takeApplied, takeManagedFields } from "../../libs/cluster/managed-fields.js";
import { partitionFor } from "../../libs/core/view/own-children.js";
import type { Clock } from "../../libs/platform/clock.js";
import {
  formatSummary,
  parseSummary,
  type LogEntry,
  type Marker,
  type ObjectEvent,
} from "../../libs/protocol/event.js";
import { FORMAT } from "../../libs/protocol/format.js";
import { changeId, isAtLeast, keyOf, PARTITIONS } from "../../libs/protocol/key.js";
import { remoteOf } from "../../libs/protocol/shard.js";
import { isSecret, type Source } from "../../libs/protocol/source.js";
import { partitionIn, subjects } from "../../libs/protocol/subjects.js";
import type { Readiness } from "../../libs/runtime/host/readiness.js";
import { publishWithBackpressure } from "../../libs/runtime/membership/backpressure.js";
import type { KubeObject } from "../../libs/sdk/object.js";
import { detached, eventAt, loggedFrom, type Logged, type SourceIndex } from "./source-index.js";

export interface SourcePublisherOptions {
  readonly events: Stream;
  readonly source: Source;
  readonly epoch: number;
  readonly clock: Clock;
  readonly readiness: Readiness;
  readonly onPublished: (event: ObjectEvent) => void;
  /** Takes out of an object what must not go on the bus. */
  readonly conceal?: (object: KubeObject, cluster: string) => void;
}

export type Stamp = Pick<Marker, "generation" | "server" | "keyId">;
type EventFields = Pick<ObjectEvent, "type" | "object" | "listed" | "unselected" | "moved" | "managers" | "applied">;
type SubjectTask = (subject: string, known: Logged | undefined) => Promise<void>;

/**
 * One source's part of EVENTS. It publishes only what the log lacks, so the same change can be offered twice. Each
 * publish is a compare-and-set on the object's subject: a deposed watcher cannot put an old state after a newer one.
 *
 * In a source that is partitioned by owner, an object's subject changes with its owner. It is deleted on the old one
 * before it is created on the new, and a repeat of the change does whichever of the two is still missing.
 */
export class SourcePublisher {
  readonly #objects: Map<string, Logged>;
  readonly #deleted = new Set<string>();
  /** By `#laneOf`. One object's publishes wait for each other, since each names its predecessor. */
  readonly #tails = new Map<string, Promise<void>>();
  #marker: Marker | undefined;
  #markerSeq: number;
  #listedAfter: number | undefined;
  #lastDelete: Logged | undefined;

  constructor(
    private readonly options: SourcePublisherOptions,
    index: SourceIndex,
  ) {
    this.#objects = index.objects;
    this.#marker = index.marker;
    this.#markerSeq = index.markerSeq;
    this.#listedAfter = index.marker?.listedAfter;
    this.#lastDelete = index.lastDelete;
    for (const [subject, { state }] of index.objects) if (state === "deleted") this.#deleted.add(subject);
  }

  get size(): number {
    return this.#objects.size - this.#deleted.size;
  }

  get marker(): Marker | undefined {
    return this.#marker;
  }

  get markerSeq(): number {
    return this.#markerSeq;
  }

  subjectOf(object: KubeObject): string {
    const { source } = this.options;
    return subjects.event(source.id, this.#keyOf(object), source.owner && partitionFor(source, object));
  }

  /** The living object that changed last, and the last deletion if that came later. */
  newest(): { living?: Logged; deleted?: Logged } {
    const isNewer = (one: Logged, than: Logged | undefined): boolean =>
      !than || !isAtLeast(than.resourceVersion, one.resourceVersion);
    let living: Logged | undefined;
    for (const one of this.#objects.values()) if (one.state === "present" && isNewer(one, living)) living = one;
    const last = this.#lastDelete;
    return { living, deleted: last && last.seq > (this.#listedAfter ?? 0) && isNewer(last, living) ? last : undefined };
  }

  /** Call this before a list. Returns the subjects on which the log shows an object, or garbage. */
  async beginList(): Promise<Set<string>> {
    this.#listedAfter = (await this.options.events.info()).lastSeq;
    return new Set([...this.#objects.keys()].filter((subject) => !this.#deleted.has(subject)));
  }

  /** Resolves when nothing is under way, whether it failed or not. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.#tails.values());
  }

  /** `rewrite` publishes even an unchanged object, to encrypt it with the current key. */
  put(object: KubeObject, seen: "watch" | "list" | "rewrite"): Promise<void> {
    this.#prepare(object);
    const managed = takeManagedFields(object);
    const { uid, resourceVersion } = object.metadata;
    const listed = seen === "watch" ? undefined : true;
    return this.#onSubject(this.subjectOf(object), async (subject, known) => {
      const former = this.#formerSubjects(subject);
      for (const other of former) await this.#leave(other, object, listed);
      const elsewhere = former.flatMap((other) => this.#objects.get(other) ?? []);
      const isSame = (one: Logged): boolean => one.uid === uid && one.resourceVersion === resourceVersion;
      const same = known && isSame(known);
      // A resumed watch repeats changes. A list counts even if its version is lower, as after a restore of etcd.
      const hasSeen = (one: Logged): boolean =>
        !(one.state === "deleted" && one.seq <= (this.#listedAfter ?? 0)) &&
        isAtLeast(one.resourceVersion, resourceVersion);
      if (
        seen === "watch"
          ? (known && hasSeen(known)) || elsewhere.some((one) => hasSeen(one) && !isSame(one))
          : same && known.state === "present" && seen === "list" && !known.garbageSeq
      )
        return;
      const replaced =
        known?.state === "present" && known.uid !== uid ? await eventAt(this.options.events, known) : undefined;
      if (replaced) await this.#publish(subject, { type: "delete", object: replaced.object, listed });
      const isUpdate = known?.state === "present" && known.uid === uid;
      await this.#publish(subject, {
        type: isUpdate ? "update" : "create",
        object,
        listed,
        moved: (!isUpdate && elsewhere.some(isSame)) || undefined,
        ...managed,
      });
    });
  }

  /** A deletion that the watch reported. */
  remove(object: KubeObject, stillExists: () => Promise<boolean>): Promise<void> {
    this.#prepare(object);
    takeApplied(object);
    return this.#onSubject(this.subjectOf(object), async (subject, known) => {
      for (const other of this.#formerSubjects(subject)) await this.#leave(other, object, undefined, stillExists);
      if (!known || known.state === "deleted") return;
      const { resourceVersion } = object.metadata;
      if (known.resourceVersion !== resourceVersion && isAtLeast(known.resourceVersion, resourceVersion)) return;
      await this.#publish(subject, { type: "delete", object, unselected: (await stillExists()) || undefined });
    });
  }

  /**
   * A deletion that only a list shows. Like the watch's, it carries the last state under the later version. `limit`
   * bounds how many such states are loaded at once.
   */
  removeMissing(
    subject: string,
    resourceVersion: string,
    stillExists: (last: KubeObject) => Promise<boolean>,
    limit: (task: () => Promise<void>) => Promise<void>,
  ): Promise<void> {
    const remove = async (known: Logged | undefined): Promise<void> => {
      if (!known || (known.state === "deleted" && !known.garbageSeq)) return;
      const last = known.state === "present" ? (await eventAt(this.options.events, known))?.object : undefined;
      if (last) {
        const object = { ...last, metadata: { ...last.metadata, resourceVersion } };
        const unselected = (await stillExists(last)) || undefined;
        return this.#publish(subject, { type: "delete", object, listed: true, unselected });
      }
      return this.#takeAway(known);
    };
    return this.#onSubject(subject, (_, known) => limit(() => remove(known)));
  }

  /** Publishes a marker. Call it only once every publish up to this version has succeeded. */
  mark(stamp: Stamp, state: "listed" | "unlisted" | "absent" | "dropped", resourceVersion: string): Promise<void> {
    const { events, source, epoch } = this.options;
    const subject = subjects.marker(source.id, source.shard);
    return this.#inTurn(subject, async () => {
      const absent = state === "absent" || undefined;
      const turns = (this.#marker?.turns ?? 0) + Number(absent !== this.#marker?.absent) || undefined;
      for (;;) {
        const marker: Marker = {
          v: FORMAT,
          type: "marker",
          atMs: this.options.clock.nowMs(),
          epoch,
          prev: this.#markerSeq,
          source,
          ...stamp,
          listed: state === "listed",
          absent,
          ...(state === "dropped" && { dropped: true }),
          turns,
          resourceVersion,
          listedAfter: this.#listedAfter,
        };
        try {
          this.#markerSeq = await this.#store(subject, marker);
          this.#marker = marker;
          break;
        } catch (error) {
          if (!(error instanceof WrongSequenceError)) throw error;
          const last = await events.last(subject);
          if ((parseSummary(last?.summary)?.epoch ?? 0) > epoch && this.#marker?.epoch === epoch) throw error;
          this.#markerSeq = last?.seq ?? 0;
        }
      }
      // Deleted objects are forgotten here, to bound the memory. If one is created again, its publish loses the
      // compare-and-set once, reads the tombstone from the log, and is tried again.
      for (const gone of this.#deleted) if (!this.#tails.has(this.#laneOf(gone))) this.#note(gone, undefined);
    });
  }

  #keyOf({ metadata: { name, namespace } }: KubeObject): string {
    return keyOf({ name, namespace, cluster: this.options.source.shard });
  }

  #prepare(object: KubeObject): void {
    const { source, conceal } = this.options;
    conceal?.(object, source.cluster);
    if (remoteOf(source) !== undefined) Object.assign(object.metadata, { cluster: source.cluster });
    else if (object.metadata.cluster !== undefined) Reflect.deleteProperty(object.metadata, "cluster");
  }

  /** What all subjects of one object have in common. */
  #laneOf(subject: string): string {
    const { id, owner } = this.options.source;
    return owner ? subject.slice(subject.indexOf(".", id.length + 1)) : subject;
  }

  /** The object's subjects in other partitions, as far as they are remembered. */
  #formerSubjects(subject: string): string[] {
    const { id, owner } = this.options.source;
    if (!owner) return [];
    const lane = this.#laneOf(subject);
    const all = Array.from({ length: PARTITIONS }, (_, partition) => `${id}.${partition}${lane}`);
    return all.filter((one) => this.#objects.has(one) && one !== subject);
  }

  /**
   * Deletes the object on a subject that it has left. The event has the last state there, which names the owner that
   * has to run. `stillExists` is given if the object has left the whole source.
   */
  #leave(
    subject: string,
    { metadata: { uid, resourceVersion } }: KubeObject,
    listed: true | undefined,
    stillExists?: () => Promise<boolean>,
  ): Promise<void> {
    return this.#untilStored(subject, async (_, known) => {
      if (known?.state !== "present" || (!listed && isAtLeast(known.resourceVersion, resourceVersion))) return;
      const last = (await eventAt(this.options.events, known))?.object;
      if (!last) return this.#takeAway(known);
      const object = { ...last, metadata: { ...last.metadata, resourceVersion } };
      const unselected = (known.uid === uid && (!stillExists || (await stillExists()))) || undefined;
      const moved = stillExists ? undefined : unselected;
      await this.#publish(subject, { type: "delete", object, listed, unselected, moved });
    });
  }

  /** No delete can be made of what cannot be read, so it is taken away. */
  async #takeAway({ seq, garbageSeq }: Logged): Promise<never> {
    await this.options.events.remove(garbageSeq ?? seq);
    throw new WrongSequenceError("Look again.");
  }

  #inTurn(subject: string, task: () => Promise<void>): Promise<void> {
    const lane = this.#laneOf(subject);
    const tail = this.#tails.get(lane)?.then(task) ?? task();
    this.#tails.set(lane, tail);
    const forget = (): void => void (this.#tails.get(lane) === tail && this.#tails.delete(lane));
    tail.then(forget, forget);
    return tail;
  }

  #onSubject(subject: string, task: SubjectTask): Promise<void> {
    return this.#inTurn(subject, () => this.#untilStored(subject, task));
  }

  async #untilStored(subject: string, task: SubjectTask): Promise<void> {
    for (;;) {
      try {
        const known = this.#objects.get(subject);
        if (known?.state === "garbage") await this.#lookBehind(subject, known);
        return await task(subject, this.#objects.get(subject));
      } catch (error) {
        if (!(error instanceof WrongSequenceError)) throw error;
        const last = await this.options.events.last(subject);
        this.#note(subject, last && loggedFrom(last));
      }
    }
  }

  /** The next event must name the real one before it. Compaction would else keep that, and bring a deleted object back. */
  async #lookBehind(subject: string, { seq }: Logged): Promise<void> {
    const hidden = await eventBehind(this.options.events, { subject, seq });
    if (hidden) this.#note(subject, { ...loggedFrom(hidden), garbageSeq: seq });
  }

  #note(subject: string, logged: Logged | undefined): void {
    if (logged) this.#objects.set(this.#objects.has(subject) ? subject : detached(subject), logged);
    else this.#objects.delete(subject);
    if (logged?.state === "deleted") this.#deleted.add(subject);
    else this.#deleted.delete(subject);
  }

  async #publish(subject: string, fields: EventFields): Promise<void> {
    const { source, epoch, onPublished } = this.options;
    const { seq: prev = 0, garbageSeq } = this.#objects.get(subject) ?? {};
    const event: ObjectEvent = {
      v: FORMAT,
      id: changeId(fields.object),
      source: source.id,
      ...(source.groups && { key: this.#keyOf(fields.object) }),
      ...(source.owner && { partition: partitionIn(subject) }),
      atMs: this.options.clock.nowMs(),
      epoch,
      prev,
      ...fields,
    };
    const seq = await this.#store(subject, event, garbageSeq);
    const { uid, resourceVersion } = fields.object.metadata;
    const logged: Logged = { seq, state: fields.type === "delete" ? "deleted" : "present", uid, resourceVersion };
    this.#note(subject, logged);
    if (logged.state === "deleted") this.#lastDelete = logged;
    onPublished(event);
  }

  #store(subject: string, entry: LogEntry, expect = entry.prev): Promise<number> {
    const { events, readiness, source } = this.options;
    const encrypt = entry.type !== "marker" && isSecret(source);
    return publishWithBackpressure(events, readiness, subject, entry, {
      expect,
      summary: formatSummary(entry),
      encrypt,
    });
  }
}
