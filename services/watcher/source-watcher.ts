import { BusError } from "../../libs/bus/errors.js";
import type { Cluster } from "../../libs/cluster/cluster.js";
import { ApiError, hasStatus, UnreachableError } from "../../libs/cluster/errors.js";
import { firstObject, watch } from "../../libs/cluster/list-watch.js";
import { sameKind, type Plan } from "../../libs/core/controller/plan.js";
import { linkedAbort } from "../../libs/platform/abort.js";
import type { Clock } from "../../libs/platform/clock.js";
import { messageOf } from "../../libs/platform/error-message.js";
import type { Marker } from "../../libs/protocol/event.js";
import { isAtLeast } from "../../libs/protocol/key.js";
import { remoteOf } from "../../libs/protocol/shard.js";
import { describeSource, isSecret, type Source } from "../../libs/protocol/source.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { checkContinuity } from "./continuity.js";
import { Mirror } from "./mirror.js";
import { loadSourceIndex, readMarker } from "./source-index.js";
import { SourcePublisher, type SourcePublisherOptions, type Stamp } from "./source-publisher.js";
import type { WatchStatus } from "./source-status.js";
import { UnsupportedKindError } from "./versions.js";
import {
  backoffMs,
  CATCH_UP_MS,
  nextState,
  startAt,
  type WatchFault,
  type WatchOutcome,
  type WatchState,
} from "./watch-state.js";

const REPAIR_AFTER_MS = 100;
/** A watcher that the cluster answers more slowly than this takes no source from another. */
const TRIAL_MS = 5000;

function faultOf(error: unknown): WatchFault {
  if (hasStatus(error, 410) || (hasStatus(error, 504) && /too large resource version/i.test(error.message)))
    return "expired";
  if (hasStatus(error, 404)) return "not-found";
  return error instanceof UnsupportedKindError
    ? "unsupported"
    : error instanceof UnreachableError
      ? "unreachable"
      : "other";
}

function mayWrite({ cluster, grants, families }: Plan, source: Source): boolean {
  const isThere = (remote: string | undefined): boolean =>
    remoteOf(source) === undefined ? (remote ?? cluster) === source.cluster : remote !== undefined;
  return (
    families.some((family) => family.source.id === source.id && family.verbs.length > 0) ||
    grants.some(
      ({ kind, remote, verbs, subresources }) =>
        isThere(remote) && sameKind(kind, source) && verbs.length + subresources.length > 0,
    )
  );
}

export interface SourceWatcherOptions<Status> extends Pick<
  SourcePublisherOptions,
  "source" | "onPublished" | "conceal"
> {
  readonly client: Cluster;
  readonly membership: Membership;
  readonly context: ServiceContext;
  readonly status: Status;
  /** For the markers. A watch resumes only from one with the same. */
  readonly server: string;
  /** The cluster lacks changes that the log has. If this returns, the source is listed again. */
  readonly onReplaced: () => Promise<void> | void;
}

/** Keeps one source's log true while this watcher holds its lease. It does the work of each state in `watch-state.ts`. */
export class SourceWatcher<Status extends WatchStatus> {
  readonly source: Source;
  readonly status: Status;
  private readonly membership: Membership;
  private readonly context: ServiceContext;
  #publisher: SourcePublisher | undefined;
  #handOver: ((heir: string) => void) | undefined;
  readonly #name: string;
  readonly #clock: Clock;
  /** No controller of this configuration needs the kind to be served. Of a shard, each judges that by the roster. */
  readonly #isOptional: boolean;

  constructor(private readonly options: SourceWatcherOptions<Status>) {
    const { source, membership, context } = options;
    [this.source, this.status, this.membership, this.context] = [source, options.status, membership, context];
    this.#name = describeSource(source);
    this.#clock = membership.clock;
    this.#isOptional =
      source.shard !== undefined ||
      context.config.plans.every(
        ({ sources, optional }) => optional.includes(source.id) || sources.every(({ id }) => id !== source.id),
      );
  }

  get objects(): number {
    return this.#publisher?.size ?? 0;
  }

  /** Returns when the service stops, or to give the lease up. After `handOver`, it returns who is to have the lease. */
  async run(epoch: number, passed = false): Promise<string | undefined> {
    const ending = linkedAbort(this.membership.signal, this.context.stopping);
    let heir: string | undefined;
    this.#handOver = (to) => {
      heir = to;
      ending.abort();
    };
    this.status.leased(passed);
    await this.#keepMirroring(epoch, ending.signal).finally(() => ending.abort());
    this.#publisher = undefined;
    this.status.standBy();
    if (heir !== undefined) this.context.log.info({ source: this.#name, to: heir }, "Handed over a source");
    return heir;
  }

  /** Ends the watch with a marker, from which another watcher goes on. */
  handOver(heir: string): void {
    this.#handOver?.(heir);
  }

  /** Whether this watcher could take over from the holder without a list. It tries the requests that it would need. */
  async couldResume(): Promise<boolean> {
    const { source, client, membership } = this.options;
    const { stopping, log } = this.context;
    const version = this.#resumesAt((await readMarker(membership.bus.events, source.id)).marker);
    if (version === undefined) return false;
    const trial = linkedAbort(membership.signal, stopping);
    const cancel = this.#clock.after(TRIAL_MS, () => trial.abort());
    try {
      await firstObject(client, source, {}, trial.signal);
      for await (const _ of watch(client, source, version, CATCH_UP_MS, trial.signal)) return true;
    } catch (error) {
      if (!stopping.aborted) log.warn({ source: this.#name }, `Leaving this source to its holder. ${messageOf(error)}`);
    } finally {
      cancel();
      trial.abort();
    }
    return false;
  }

  get #stamp(): Stamp {
    const keyId = isSecret(this.source) ? this.context.keyring.currentId : undefined;
    return { generation: this.membership.generation, server: this.options.server, keyId };
  }

  #resumesAt(marker: Marker | undefined): string | undefined {
    const { generation, server, keyId } = this.#stamp;
    const isAlike = marker?.generation === generation && marker.server === server && marker.keyId === keyId;
    return isAlike && marker.listed ? marker.resourceVersion : undefined;
  }

  async #keepMirroring(epoch: number, stopping: AbortSignal): Promise<void> {
    const { bus, signal } = this.membership;
    const { log } = this.context;
    for (let [overwritten, failures] = [false, 0]; !stopping.aborted;) {
      const attempt = linkedAbort(signal, stopping);
      const onOverwritten = (): void => {
        overwritten = true;
        attempt.abort();
      };
      bus.events.overhear(subjects.source(this.source.id, this.source.shard), onOverwritten, attempt.signal);
      let delayMs = REPAIR_AFTER_MS;
      try {
        await this.#mirror(epoch, overwritten, attempt.signal);
        if (!attempt.signal.aborted || stopping.aborted) break;
        log.warn({ source: this.#name }, "Something else published to this source. Listing it again to repair the log");
      } catch (error) {
        // Only the bus is shared with the other sources. Any other fault costs this one alone.
        if (error instanceof BusError || signal.aborted) throw error;
        this.status.failed(error);
        delayMs = backoffMs(++failures, this.membership.platform.random());
      } finally {
        attempt.abort();
        this.status.setUpToDate(undefined);
      }
      await this.#clock.pause(delayMs, stopping);
    }
    signal.throwIfAborted();
  }

  async #mirror(epoch: number, overwritten: boolean, signal: AbortSignal): Promise<void> {
    const { source, client, membership, onPublished, conceal } = this.options;
    const { config, readiness } = this.context;
    const { events } = membership.bus;
    const index = await loadSourceIndex(events, source.id, source.shard);
    const clock = this.#clock;
    const publisher = (this.#publisher = new SourcePublisher(
      { events, source, epoch, clock, readiness, onPublished, conceal },
      index,
    ));
    const written = config.plans.some((plan) => mayWrite(plan, source));
    const mirror = new Mirror({
      client,
      source,
      written,
      publisher,
      clock,
      stamp: this.#stamp,
      signal,
      watchTimeoutMs: config.watchTimeoutMs,
      onFailure: (error) => membership.fail(error),
      onUpToDate: (position) => this.status.setUpToDate(signal.aborted ? undefined : position),
      onHeard: () => this.status.heard(),
    });
    await this.#drive(mirror, startAt(overwritten || index.suspect ? undefined : this.#resumesAt(index.marker)));
    await publisher.settled();
    await mirror.mark();
  }

  /** Steps the state machine until the signal aborts, or until another watcher should try. */
  async #drive(mirror: Mirror, first: WatchState): Promise<void> {
    const { signal, watchTimeoutMs } = mirror.options;
    for (let state = first; !signal.aborted;) {
      const startedAtMs = this.#clock.monotonicMs();
      const watchedMs = (): number =>
        (state.type === "watching" || state.type === "catching-up") && this.status.heardAtMs >= startedAtMs
          ? this.#clock.monotonicMs() - startedAtMs
          : 0;
      const outcome = await this.#perform(mirror, state, watchedMs).catch((error: unknown) =>
        this.#failed(mirror, state, error, watchedMs()),
      );
      if (!outcome) return;
      state = nextState(state, outcome, watchTimeoutMs, this.membership.platform.random());
    }
  }

  /** Does one state's work. There is no outcome if this watcher should stand down. */
  async #perform(mirror: Mirror, state: WatchState, watchedMs: () => number): Promise<WatchOutcome | undefined> {
    switch (state.type) {
      case "listing": {
        mirror.forgetVersion();
        this.status.listing();
        const version = await mirror.list();
        this.context.log.info({ source: this.#name, objects: mirror.options.publisher.size }, "Listed");
        return { type: "up-to-date", version };
      }
      case "checking":
        return this.#checkCluster(mirror, state.version);
      case "catching-up": {
        const caughtUp = await mirror.watch(state.version, CATCH_UP_MS, state.target);
        return { type: "stopped", version: mirror.version, watchedMs: watchedMs(), caughtUp };
      }
      case "watching":
        await mirror.watch(state.version, mirror.options.watchTimeoutMs);
        return { type: "stopped", version: mirror.version, watchedMs: watchedMs() };
      case "backing-off": {
        if (!mirror.options.publisher.marker?.absent) this.status.setUpToDate(undefined);
        const { signal } = mirror.options;
        const untilMs = this.#clock.monotonicMs() + state.delayMs;
        while (!this.status.shouldStandDown()) {
          const leftMs = untilMs - this.#clock.monotonicMs();
          if (signal.aborted || leftMs <= 0) return { type: "waited" };
          await this.#clock.pause(Math.min(leftMs, 1000), signal);
        }
        return undefined;
      }
    }
  }

  async #failed(
    mirror: Mirror,
    state: WatchState,
    error: unknown,
    watchedMs: number,
  ): Promise<WatchOutcome | undefined> {
    const { publisher, stamp, signal } = mirror.options;
    await publisher.settled();
    if (error instanceof BusError) throw error;
    if (signal.aborted) return undefined;
    const fault = faultOf(error);
    if (fault === "not-found" || fault === "unsupported") {
      mirror.forgetVersion();
      const { marker } = publisher;
      const absent = fault === "not-found";
      if (marker?.listed !== false || marker.generation !== stamp.generation || (marker.absent ?? false) !== absent)
        await publisher.mark(stamp, absent ? "absent" : "unlisted", "");
    }
    if (hasStatus(error, 410)) this.context.log.info({ source: this.#name }, "The watch has expired. Listing again");
    else if (fault === "not-found" && this.#isOptional) this.status.absent();
    else this.status.failed(error);
    // To say that the kind is absent is to be up to date, for the controllers that can do without it.
    this.status.setUpToDate(fault === "not-found" ? publisher.markerSeq : undefined);
    const version = state.type === "checking" ? state.version : mirror.version;
    const retryAfterMs = error instanceof ApiError ? error.retryAfterMs : undefined;
    return { type: "stopped", fault, version, watchedMs, retryAfterMs };
  }

  async #checkCluster(mirror: Mirror, version: string): Promise<WatchOutcome> {
    const { bus } = this.membership;
    const continuity = await checkContinuity(bus.events, mirror.options, version);
    if (typeof continuity === "object")
      return isAtLeast(version, continuity.reached)
        ? { type: "up-to-date", version }
        : { type: "behind", version, target: continuity.reached };
    mirror.forgetVersion();
    if (continuity === "replaced") await this.options.onReplaced();
    this.context.log.info({ source: this.#name }, "The watch has expired. Listing again");
    return { type: "unconfirmed" };
  }
}
