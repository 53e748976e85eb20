import type { Cluster } from "../../libs/cluster/cluster.js";
import { firstObject, listPages, watch, type WatchNotice } from "../../libs/cluster/list-watch.js";
import type { Cancel, Clock } from "../../libs/platform/clock.js";
import { isSecret, type Source } from "../../libs/protocol/source.js";
import type { KubeObject } from "../../libs/sdk/object.js";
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
  readonly onFailure: (error: unknown) => void;
}

const MARKER_EVERY_MS = 1000;
const DELETES_AT_ONCE = 16;

/** Lets one batch be stored while the next is fetched, and no more, which bounds the memory. */
class Pipeline {
  #storing: Promise<unknown> = Promise.resolve();

  async push(publishes: Promise<void>[], then?: () => void): Promise<void> {
    const before = this.#storing;
    this.#storing = Promise.all([before, ...publishes]).then(then);
    this.#storing.catch(() => undefined);
    await before;
  }

  async finish(): Promise<void> {
    await this.#storing;
  }
}

/** The two ways of bringing a source's log up to date with the cluster: one list, or one watch. */
export class Mirror {
  #version: string | undefined;
  #cancelMarker: Cancel | undefined;

  constructor(readonly options: MirrorOptions) {}

  /** Every change up to this version is in the log. Absent until a list has ended or a watch has begun. */
  get version(): string | undefined {
    return this.#version;
  }

  /** Only a list can tell what is true now, so no marker may be written before one. */
  forgetVersion(): void {
    this.#version = undefined;
  }

  /** Publishes the differences between the cluster and the log, then a marker. Returns the version to watch from. */
  async list(): Promise<string> {
    const { client, source, written, publisher, stamp, signal } = this.options;
    const seen = isSecret(source) && publisher.marker?.keyId !== stamp.keyId ? "rewrite" : "list";
    const missing = await publisher.beginList();
    const pipeline = new Pipeline();
    let version = "";
    for await (const { objects, resourceVersion } of listPages(client, source, this.options.watchTimeoutMs, signal)) {
      checkVersion(resourceVersion, written);
      for (const object of objects) checkObject(object, written);
      version = resourceVersion;
      if (missing.size > 0) for (const object of objects) missing.delete(publisher.subjectOf(object));
      await pipeline.push(objects.map((object) => publisher.put(object, seen)));
    }
    const gone = [...missing];
    for (let at = 0; at < gone.length; at += DELETES_AT_ONCE) {
      const some = gone.slice(at, at + DELETES_AT_ONCE);
      await pipeline.push(
        some.map((subject) => publisher.removeMissing(subject, version, (last) => this.#stillExists(last))),
      );
    }
    await pipeline.finish();
    await publisher.mark(stamp, true, version);
    return (this.#version = version);
  }

  /** Publishes changes until the server ends the watch. */
  async watch(from: string): Promise<void> {
    const { client, source, written, watchTimeoutMs, signal, onHeard, onFailure } = this.options;
    const pipeline = new Pipeline();
    this.#version = from;
    try {
      for await (const notices of watch(client, source, from, watchTimeoutMs, signal)) {
        onHeard();
        for (const { type, object } of notices) if (type !== "BOOKMARK") checkObject(object, written);
        const version = notices.at(-1)?.object.metadata.resourceVersion;
        if (version === undefined) continue;
        const publishes: Promise<void>[] = [];
        for (const notice of notices) {
          const unselected =
            notice.type === "DELETED" && source.selector !== undefined && (await this.#stillExists(notice.object));
          const publish = this.#publish(notice, unselected);
          // The watch may stay quiet for a long time, and a failure must not wait for its next batch.
          publish.catch(onFailure);
          publishes.push(publish);
        }
        await pipeline.push(publishes, () => this.#advance(version));
      }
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
      await publisher.mark(stamp, true, this.version);
  }

  #advance(version: string): void {
    this.#version = version;
    const { clock, onFailure } = this.options;
    this.#cancelMarker ??= clock.after(MARKER_EVERY_MS, () => void this.mark().catch(onFailure));
  }

  #publish({ type, object }: WatchNotice, unselected: boolean): Promise<void> {
    if (type === "BOOKMARK") return Promise.resolve();
    return type === "DELETED"
      ? this.options.publisher.remove(object, unselected)
      : this.options.publisher.put(object, "watch");
  }

  /** A watch reports leaving its selector exactly as it reports a deletion. */
  async #stillExists({ metadata }: KubeObject): Promise<boolean> {
    const { client, source, signal } = this.options;
    if (source.selector === undefined) return false;
    const { object } = await firstObject(client, { ...source, selector: undefined }, { key: metadata }, signal);
    return object?.metadata.uid === metadata.uid;
  }
}
