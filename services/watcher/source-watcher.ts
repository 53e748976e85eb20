import { createHash } from "node:crypto";
import { BusError } from "../../libs/bus/errors.js";
import type { KubeClient } from "../../libs/cluster/client.js";
import { ApiError, hasStatus, UnreachableError } from "../../libs/cluster/errors.js";
import { sameKind } from "../../libs/core/controller/plan.js";
import { linkedAbort, pause } from "../../libs/platform/abort.js";
import { messageOf } from "../../libs/platform/error-message.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import { describeSource, isSecret, type Source } from "../../libs/protocol/source.js";
import type { SourceState } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { endGeneration } from "../../libs/runtime/membership/generation.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { checkContinuity } from "./continuity.js";
import { Mirror } from "./mirror.js";
import { loadSourceIndex } from "./source-index.js";
import { SourcePublisher, type Stamp } from "./source-publisher.js";
import { UnsupportedKindError } from "./versions.js";
import { backoffMs } from "./watch-state.js";

const REPAIR_AFTER_MS = 100;
/** A watch that lasts this long ends a run of failures. */
const STEADY_AFTER_MS = 2000;
/** Asking for a kind that is not served costs a healthy server little, and someone is waiting for its CRD to be seen. */
const LONGEST_WAIT_FOR_CRD_MS = 2000;
/** An aggregated API whose versions jump about must not keep starting every controller afresh. */
const REPLACED_AT_MOST_EVERY_MS = 3_600_000;
/** A watcher that cannot reach the cluster for this long lets another one try. */
const STAND_DOWN_AFTER_MS = 10_000;

/** Keeps one source's log true while this watcher holds its lease: list, watch, wait, in whatever order is needed. */
export class SourceWatcher {
  /** When the API server last sent something for this source. */
  heardAtMs = Date.now();
  #state: Pick<SourceState, "state" | "problem"> = { state: "standby" };
  #log: SourcePublisher | undefined;
  readonly #name: string;

  constructor(
    readonly source: Source,
    private readonly client: KubeClient,
    private readonly membership: Membership,
    private readonly context: ServiceContext,
    private readonly onPublished: (event: ObjectEvent) => void,
    /** When each source last ended a generation. It outlasts this watcher, which that ends too. */
    private readonly replacedAtMs: Map<string, number>,
  ) {
    this.#name = describeSource(source);
  }

  describe(): SourceState {
    return { source: this.source, objects: this.#log?.size ?? 0, ...this.#state };
  }

  /** Returns when the service stops, or to give the lease up. */
  async run(epoch: number): Promise<void> {
    const { bus, signal } = this.membership;
    const { stopping, log, readiness } = this.context;
    this.heardAtMs = Date.now();
    for (let overwritten = false; ; overwritten = true) {
      const attempt = linkedAbort(signal, stopping);
      bus.events.overhear(subjects.source(this.source.id), () => attempt.abort(), attempt.signal);
      try {
        await this.#mirror(epoch, overwritten, attempt.signal);
        if (!attempt.signal.aborted || stopping.aborted) break;
      } finally {
        attempt.abort();
      }
      signal.throwIfAborted();
      log.warn({ source: this.#name }, "Something else published to this source. Listing it again to repair the log");
      await pause(REPAIR_AFTER_MS, signal);
    }
    this.#state = { state: "standby" };
    this.#log = undefined;
    readiness.clear(this.#name);
  }

  async #mirror(epoch: number, overwritten: boolean, signal: AbortSignal): Promise<void> {
    const { source, client, membership, onPublished } = this;
    const { config, keyring, readiness } = this.context;
    const { events } = membership.bus;
    readiness.pending(this.#name, `Loading ${this.#name}`);
    const index = await loadSourceIndex(events, source.id);
    const log = (this.#log = new SourcePublisher({ events, source, epoch, readiness, onPublished }, index));
    const stamp: Stamp = {
      generation: membership.generation,
      server: createHash("sha256").update(client.server.href).digest("hex").slice(0, 12),
      keyId: isSecret(source) ? keyring.currentId : undefined,
    };
    const written = config.plans
      .flatMap(({ cluster, grants }) => (cluster === source.cluster ? grants : []))
      .some(({ kind, verbs, subresources }) => sameKind(kind, source) && verbs.length + subresources.length > 0);
    const mirror = new Mirror({
      client,
      source,
      written,
      log,
      stamp,
      signal,
      watchTimeoutMs: config.watchTimeoutMs,
      onFailure: (error) => membership.fail(error),
      onHeard: () => {
        this.heardAtMs = Date.now();
        if (this.#state.state === "watching") return;
        this.#state = { state: "watching" };
        readiness.clear(this.#name);
      },
    });
    const { marker } = index;
    const resumable =
      marker?.listed &&
      marker.generation === stamp.generation &&
      marker.server === stamp.server &&
      marker.keyId === stamp.keyId;
    if (resumable && !overwritten && !index.suspect) mirror.version = marker.resourceVersion;

    await this.#follow(mirror);
    await mirror.mark();
  }

  /** Lists and watches until the signal aborts, or until another watcher should try. */
  async #follow(mirror: Mirror): Promise<void> {
    const { log, stamp, signal, watchTimeoutMs } = mirror.options;
    let failures = 0;
    // A watch that ran its full time was not cut by a restart of the API server.
    let unbroken = false;
    while (!signal.aborted) {
      let [watchedFromMs, error]: [number, unknown] = [Infinity, undefined];
      try {
        if (mirror.version !== undefined && !unbroken) await this.#checkCluster(mirror, mirror.version);
        if (mirror.version === undefined) await this.#list(mirror, log);
        watchedFromMs = Date.now();
        if (mirror.version !== undefined) await mirror.watch(mirror.version);
      } catch (thrown) {
        error = thrown;
        await log.settled();
        if (error instanceof BusError) throw error;
        if (signal.aborted) break;
        const unserved = hasStatus(error, 404) || error instanceof UnsupportedKindError;
        if (
          unserved ||
          hasStatus(error, 410) ||
          (hasStatus(error, 504) && /too large resource version/i.test(error.message))
        )
          mirror.version = undefined;
        if (unserved && log.marker?.listed !== false) await log.mark(stamp, false, "");
        if (hasStatus(error, 410))
          this.context.log.info({ source: this.#name }, "The watch has expired. Listing again");
        else this.#wait(error);
      }
      const watchedMs = this.heardAtMs >= watchedFromMs ? Date.now() - watchedFromMs : 0;
      unbroken = error === undefined && watchedMs >= watchTimeoutMs;
      failures = unbroken ? 0 : watchedMs >= STEADY_AFTER_MS ? 1 : failures + 1;
      if (!(await this.#backOff(failures, error, signal))) break;
    }
  }

  /** Returns false if this watcher should stand down. */
  async #backOff(failures: number, error: unknown, signal: AbortSignal): Promise<boolean> {
    const waitMs = backoffMs(failures, Math.random(), hasStatus(error, 404) ? LONGEST_WAIT_FOR_CRD_MS : undefined);
    const untilMs = Date.now() + Math.max(waitMs, (error instanceof ApiError && error.retryAfterMs) || 0);
    while (!(error instanceof UnreachableError && this.#shouldStandDown())) {
      if (signal.aborted || Date.now() >= untilMs) return true;
      await pause(Math.min(untilMs - Date.now(), 1000), signal);
    }
    return false;
  }

  async #checkCluster(mirror: Mirror, version: string): Promise<void> {
    const { bus, generation } = this.membership;
    const continuity = await checkContinuity(bus.events, mirror.options, version);
    if (continuity === "same") return;
    mirror.version = undefined;
    const again = Date.now() - (this.replacedAtMs.get(this.source.id) ?? 0) < REPLACED_AT_MOST_EVERY_MS;
    if (continuity === "unknown" || again)
      return this.context.log.info({ source: this.#name }, "The watch has expired. Listing again");
    // Every other source of the cluster is as wrong, and so is whatever the workers remember of their own writes.
    this.replacedAtMs.set(this.source.id, Date.now());
    await endGeneration(bus, generation, this.source.cluster);
    throw new BusError(
      `Cluster "${this.source.cluster}" was replaced or restored: it lacks changes to ${this.#name} that the log has.`,
    );
  }

  async #list(mirror: Mirror, log: SourcePublisher): Promise<void> {
    if (this.#state.state !== "waiting") this.#state = { state: "listing" };
    await mirror.list();
    this.context.log.info({ source: this.#name, objects: log.size }, "Listed");
  }

  #wait(error: unknown): void {
    const { apiVersion, kind } = this.source;
    const problem = hasStatus(error, 404)
      ? `The cluster does not serve ${kind} in ${apiVersion}. Install its CRD.`
      : messageOf(error);
    this.#state = { state: "waiting", problem };
    this.context.readiness.fail(this.#name, `Waiting for ${this.#name}. ${problem}`);
  }

  #shouldStandDown(): boolean {
    const { live, id } = this.membership;
    const standsBy = ({ source, state }: SourceState): boolean => source.id === this.source.id && state === "standby";
    return (
      Date.now() - this.heardAtMs > STAND_DOWN_AFTER_MS &&
      live
        .present("watcher")
        .some((other) => other.id !== id && other.state === "active" && other.sources.some(standsBy))
    );
  }
}
