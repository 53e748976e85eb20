import { createHash } from "node:crypto";
import { BusError } from "../../libs/bus/errors.js";
import type { KubeClient } from "../../libs/kube/client.js";
import { ApiError, hasStatus, UnreachableError } from "../../libs/kube/errors.js";
import type { Membership } from "../../libs/membership/membership.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import { describeSource, isSecret, type Source } from "../../libs/protocol/source.js";
import type { SourceState } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { messageOf } from "../../libs/service/logger.js";
import { linkedAbort, pause } from "../../libs/service/pause.js";
import type { ServiceContext } from "../../libs/service/service.js";
import { Mirror } from "./mirror.js";
import { loadSourceIndex } from "./source-index.js";
import { SourceLog, type Stamp } from "./source-log.js";

const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [100, 1000];
/** A watcher that cannot reach the cluster for this long lets another one try. */
const STAND_DOWN_AFTER_MS = 10_000;

/** Keeps one source's log true while this watcher holds its lease: list, watch, wait, in whatever order is needed. */
export class SourceWatcher {
  /** When the API server last sent something for this source. */
  heardAtMs = Date.now();
  #state: Pick<SourceState, "state" | "problem"> = { state: "standby" };
  #log: SourceLog | undefined;
  readonly #name: string;

  constructor(
    readonly source: Source,
    private readonly client: KubeClient,
    private readonly membership: Membership,
    private readonly context: ServiceContext,
    private readonly onPublished: (event: ObjectEvent) => void,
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
      await pause(FIRST_RETRY_MS, signal);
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
    const log = (this.#log = new SourceLog({ events, source, epoch, readiness, onPublished }, index));
    const stamp: Stamp = {
      generation: membership.generation,
      server: createHash("sha256").update(client.server.href).digest("hex").slice(0, 12),
      keyId: isSecret(source) ? keyring.currentId : undefined,
    };
    let failures = 0;
    const mirror = new Mirror({
      client,
      source,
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

    while (!signal.aborted) {
      const beganAtMs = Date.now();
      let waitMs = 0;
      try {
        if (mirror.version === undefined) await this.#list(mirror, log);
        if (mirror.version !== undefined) await mirror.watch(mirror.version);
      } catch (error) {
        await log.settled();
        if (error instanceof BusError) throw error;
        if (signal.aborted) break;
        if (hasStatus(error, 404, 410) || (hasStatus(error, 504) && /too large resource version/i.test(error.message)))
          mirror.version = undefined;
        if (hasStatus(error, 404) && log.marker?.listed !== false) await log.mark(stamp, false, "");
        if (hasStatus(error, 410))
          this.context.log.info({ source: this.#name }, "The watch has expired. Listing again");
        else this.#wait(error);
        if (error instanceof UnreachableError && this.#shouldStandDown()) break;
        if (error instanceof ApiError) waitMs = error.retryAfterMs ?? 0;
      }
      failures = Date.now() - beganAtMs > 2 * LONGEST_RETRY_MS ? 0 : failures + 1;
      if (failures > 0 || waitMs > 0)
        await pause(Math.max(waitMs, Math.min(FIRST_RETRY_MS * 2 ** (failures - 1), LONGEST_RETRY_MS)), signal);
    }
    await mirror.mark();
  }

  async #list(mirror: Mirror, log: SourceLog): Promise<void> {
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
