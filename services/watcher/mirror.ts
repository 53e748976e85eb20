import type { Cluster } from "../../libs/cluster/cluster.js";
import { firstObject, listPages, watch, type WatchNotice } from "../../libs/cluster/list-watch.js";
import type { Cancel, Clock } from "../../libs/platform/clock.js";
import { isAtLeast } from "../../libs/protocol/key.js";
import { isSecret, isSelective, type Source } from "../../libs/protocol/source.js";
import type { KubeObject } from "../../libs/sdk/object.js";
import { Pipeline } from "./pipeline.js";
import type { SourcePublisher, Stamp } from "./source-publisher.js";
import { checkObject, checkVersion } from "./versions.js";

export interface MirrorOptions {
  readonly client: Cluster;
  readonly source: Source;
  /** Whether a controller may write the kind. */
  readonly written: boolean;
  readonly publisher: SourcePublisher;
  readonly stamp: Stamp;
  readonly clock: Clock;
  readonly watchTimeoutMs: number;
  readonly signal: AbortSignal;
  /** The API server has sent something on an open watch. */
  readonly onHeard: () => void;
  /** The log has caught up with the cluster by this position. Without one, the watch has broken. */
  readonly onUpToDate: (position: number | undefined) => void;
  readonly onFailure: (error: unknown) => void;
}

const MARKER_EVERY_MS = 1000;
/** A server that has changes left to replay does not stay silent for this long. */
const REPLAY_OVER_AFTER_MS = 500;

/** The two ways of bringing a source's log up to date with the cluster: one list, or one watch. */
export class Mirror {
  #version: string | undefined;
  #cancelMarker: Cancel | undefined;
  /** What the last list left unfinished, for the watch to take over. */
  #listing: Pipeline | undefined;

  constructor(readonly options: MirrorOptions) {}

  /** Every change up to this version is in the log. Absent until a list has ended or a watch has begun. */
  get version(): string | undefined {
    return this.#version;
  }

  /** Only a list can tell what is true now, so no marker may be written before one. */
  forgetVersion(): void {
    this.#version = undefined;
  }

  /**
   * Publishes the differences between the cluster and the log, then a marker. Returns the version to watch from. If
   * deletions still wait for their lookups, the watch begins beside them, and the marker follows when they are stored.
   */
  async list(): Promise<string> {
    const { client, source, written, publisher, stamp, watchTimeoutMs, signal } = this.options;
    const seen = isSecret(source) && publisher.marker?.keyId !== stamp.keyId ? "rewrite" : "list";
    const missing = await publisher.beginList();
    const pipeline = new Pipeline(signal);
    let version = "";
    try {
      for await (const { objects, resourceVersion } of listPages(client, source, watchTimeoutMs, pipeline.signal)) {
        checkVersion(resourceVersion, written);
        for (const object of objects) checkObject(object, written);
        version = resourceVersion;
        if (missing.size > 0) for (const object of objects) missing.delete(publisher.subjectOf(object));
        await pipeline.push(objects.map((object) => publisher.put(object, seen)));
      }
      const stillExists = (last: KubeObject): Promise<boolean> => this.#stillExists(last, pipeline.signal);
      for (const subject of missing) {
        const removal = publisher.removeMissing(subject, version, stillExists, (task) => pipeline.lookUp(task));
        pipeline.setAside(subject, removal, 0);
      }
      const hasLookups = missing.size > 0 && isSelective(source);
      pipeline.whenStored(async () => {
        await publisher.mark(stamp, "listed", version);
        this.#version = version;
        // Not left to the watch, whose answer a proxy may hold back until there is an event.
        if (!hasLookups) this.options.onUpToDate(publisher.markerSeq);
      });
      if (hasLookups) this.#listing = pipeline;
      return version;
    } finally {
      if (!this.#listing) await pipeline.finish();
    }
  }

  /**
   * Publishes changes until the server ends the watch. With `target`, the log is behind the cluster, which has got that
   * far. Returns whether it has caught up.
   */
  async watch(from: string, timeoutMs: number, target?: string): Promise<boolean> {
    const { client, source, written, clock, signal, onHeard, onUpToDate } = this.options;
    const pipeline = this.#listing ?? new Pipeline(signal);
    if (!this.#listing) this.#version = from;
    this.#listing = undefined;
    let [caughtUp, broken, readAtMs] = [false, false, clock.monotonicMs()];
    const report = async (): Promise<void> => {
      await this.mark();
      if (!broken) onUpToDate(this.options.publisher.markerSeq);
    };
    try {
      for await (const notices of watch(client, source, from, timeoutMs, pipeline.signal)) {
        onHeard();
        for (const { type, object } of notices) if (type !== "BOOKMARK") checkObject(object, written);
        const version = notices.at(-1)?.object.metadata.resourceVersion;
        const room = pipeline.push(notices.flatMap((notice) => this.#publish(notice, pipeline) ?? []));
        if (version !== undefined) pipeline.whenStored(() => this.#advance(version));
        if (!caughtUp && (target === undefined || isAtLeast(version ?? from, target))) {
          caughtUp = true;
          pipeline.whenStored(report);
        }
        await room;
        readAtMs = clock.monotonicMs();
      }
      return caughtUp || clock.monotonicMs() - readAtMs >= REPLAY_OVER_AFTER_MS;
    } catch (error) {
      broken = true;
      onUpToDate(undefined);
      throw error;
    } finally {
      await pipeline.finish();
    }
  }

  /** Records where the watch has got to, if the last marker does not say so. */
  async mark(): Promise<void> {
    const { publisher, stamp } = this.options;
    this.#cancelMarker?.();
    this.#cancelMarker = undefined;
    if (this.version !== undefined && this.version !== publisher.marker?.resourceVersion)
      await publisher.mark(stamp, "listed", this.version);
  }

  #advance(version: string): void {
    this.#version = version;
    const { clock, onFailure } = this.options;
    this.#cancelMarker ??= clock.after(MARKER_EVERY_MS, () => void this.mark().catch(onFailure));
  }

  /** Returns the publish, unless there is none or it was set aside. */
  #publish({ type, object }: WatchNotice, pipeline: Pipeline): Promise<void> | undefined {
    if (type === "BOOKMARK") return undefined;
    const { source, publisher } = this.options;
    const publish =
      type === "DELETED"
        ? publisher.remove(object, () => pipeline.lookUp(() => this.#stillExists(object, pipeline.signal)))
        : publisher.put(object, "watch");
    if (!isSelective(source)) return publish;
    const subject = publisher.subjectOf(object);
    if (type !== "DELETED" && !pipeline.hasSetAside(subject)) return publish;
    pipeline.setAside(subject, publish, JSON.stringify(object).length);
    return undefined;
  }

  /** A watch reports leaving its selector exactly as it reports a deletion. */
  async #stillExists({ metadata }: KubeObject, signal: AbortSignal): Promise<boolean> {
    const { client, source } = this.options;
    if (!isSelective(source)) return false;
    const whole = { ...source, selector: undefined, fields: undefined };
    const { object } = await firstObject(client, whole, { key: metadata }, signal);
    return object?.metadata.uid === metadata.uid;
  }
}
