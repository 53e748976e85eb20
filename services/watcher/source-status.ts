import { hasStatus, UnreachableError } from "../../libs/cluster/errors.js";
import { messageOf } from "../../libs/platform/error-message.js";
import { describeSource, type Source } from "../../libs/protocol/source.js";
import type { SourceState } from "../../libs/protocol/state.js";
import type { Readiness } from "../../libs/runtime/host/readiness.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";

/** A watcher that cannot reach the cluster for this long lets another one try. */
const UNREACHABLE_FOR_MS = 10_000;
/** So does one that has no rights to an adopted source. The time doubles, since the other may have none either. */
const [FIRST_FORBIDDEN_FOR_MS, LONGEST_FORBIDDEN_FOR_MS] = [1000, 60_000];

/** What a list-and-watch tells of itself. */
export interface WatchStatus {
  /** When the API server last sent something for this source, by the monotonic clock. */
  readonly heardAtMs: number;
  /** `passed`: another watcher has handed it over. */
  leased(passed: boolean): void;
  listing(): void;
  heard(): void;
  setUpToDate(position: number | undefined): void;
  absent(): void;
  failed(error: unknown): void;
  shouldStandDown(): boolean;
  standBy(): void;
}

/** How one source is doing on this watcher, as its heartbeats and its readiness say. */
export class SourceStatus implements WatchStatus {
  heardAtMs = 0;
  /** This watcher is asking the source's holder for it. */
  asks = false;
  #state: Pick<SourceState, "state" | "problem" | "absent"> = { state: "standby" };
  #upToDateAt: number | undefined;
  #fault: unknown;
  #forbiddenForMs = FIRST_FORBIDDEN_FOR_MS;
  readonly #name: string;

  constructor(
    private readonly source: Source,
    private readonly membership: Membership,
    private readonly readiness: Readiness,
    /** The configuration lacks the source, so this watcher may lack the rights to it. */
    private readonly adopted: boolean,
  ) {
    this.#name = describeSource(source);
  }

  describe(): Pick<SourceState, "state" | "problem" | "absent" | "upToDateAt" | "offered" | "asks"> {
    const offered = (this.#state.state === "watching" && this.#upToDateAt !== undefined) || undefined;
    return { ...this.#state, upToDateAt: this.#upToDateAt, offered, asks: this.asks || undefined };
  }

  /** Keeps the watcher unready until it watches the source, or sees that another watcher holds it. */
  async awaitHolder(stopping: AbortSignal): Promise<void> {
    const { membership } = this;
    const { live } = membership;
    const holder = (): string | undefined => live.leases.get(this.source.id)?.value?.holder;
    this.readiness.pending(this.#name, `Loading ${this.#name}`);
    await membership.until(() => live.isPresent(holder()), stopping, "shift");
    if (holder() !== membership.id) this.readiness.clear(this.#name);
  }

  leased(passed: boolean): void {
    this.heardAtMs = this.membership.clock.monotonicMs();
    // A watcher that takes its share must not drop out of a rollout for that.
    if (!passed) this.readiness.pending(this.#name, `Loading ${this.#name}`);
    this.asks = false;
  }

  listing(): void {
    if (this.#state.state !== "waiting") this.#state = { state: "listing" };
  }

  heard(): void {
    this.heardAtMs = this.membership.clock.monotonicMs();
    this.#fault = undefined;
    if (this.#state.state === "watching") return;
    this.#state = { state: "watching" };
    this.readiness.clear(this.#name);
  }

  /** The first position stands for as long as the watch does, so that workers have no moving goal to chase. */
  setUpToDate(position: number | undefined): void {
    if ((position === undefined) === (this.#upToDateAt === undefined)) return;
    this.#upToDateAt = position;
    this.membership.announce();
  }

  /** The cluster lacks a kind that no controller needs. That is no fault. */
  absent(): void {
    const { apiVersion, kind } = this.source;
    const problem = `The cluster does not serve ${kind} in ${apiVersion}, which is optional.`;
    [this.#state, this.#fault] = [{ state: "waiting", problem, absent: true }, undefined];
    this.heardAtMs = this.membership.clock.monotonicMs();
    this.readiness.clear(this.#name);
  }

  failed(error: unknown): void {
    const { apiVersion, kind } = this.source;
    const problem = hasStatus(error, 404)
      ? `The cluster does not serve ${kind} in ${apiVersion}. Install its CRD.`
      : messageOf(error);
    [this.#state, this.#fault] = [{ state: "waiting", problem }, error];
    this.readiness.fail(this.#name, `Waiting for ${this.#name}. ${problem}`);
  }

  /** Whether to give the lease up, since another watcher stands by and might do better. */
  shouldStandDown(): boolean {
    const { live, id, clock } = this.membership;
    const forbidden = this.adopted && hasStatus(this.#fault, 403);
    if (!forbidden && !(this.#fault instanceof UnreachableError)) return false;
    const standsBy = ({ source, state }: SourceState): boolean => source.id === this.source.id && state === "standby";
    return (
      clock.monotonicMs() - this.heardAtMs > (forbidden ? this.#forbiddenForMs : UNREACHABLE_FOR_MS) &&
      live
        .present("watcher")
        .some((other) => other.id !== id && other.state === "active" && other.sources.some(standsBy))
    );
  }

  standBy(): void {
    [this.#state, this.#fault] = [{ state: "standby" }, undefined];
    this.#forbiddenForMs = Math.min(2 * this.#forbiddenForMs, LONGEST_FORBIDDEN_FOR_MS);
    this.readiness.clear(this.#name);
  }
}
