import { BusError, hasCode, JETSTREAM_CODES } from "../../libs/bus/errors.js";
import { MissingKeyError } from "../../libs/bus/keyring.js";
import { messageOf } from "../../libs/platform/error-message.js";
import type { ControllerState, Member } from "../../libs/protocol/state.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import type { Demand } from "./decision-puller.js";
import { DecisionTaker, type DecisionTakerOptions } from "./decision-taker.js";

export interface ControllerWriterOptions extends Pick<
  DecisionTakerOptions,
  "plan" | "client" | "remotes" | "membership" | "readiness" | "onResult"
> {
  readonly log: Logger;
  readonly state: ControllerState;
}

/** A fault that lasts comes again sooner than this, so one that has not is over. */
const FAULT_LASTS_MS = 6000;

/**
 * One controller on one writer. It takes the decisions of its own revision, and stands in for each other revision that
 * has no active writer, so that services can roll in any order. Its faults reach no other controller.
 */
export class ControllerWriter {
  readonly name: string;
  /** For the heartbeat, once its own revision's decisions are taken. */
  state: ControllerState | undefined;
  /** By revision. */
  readonly #takers = new Map<string, DecisionTaker>();
  readonly #topic: string;
  #outage: string | undefined;
  #fault: { readonly message: string; readonly atMs: number } | undefined;

  constructor(private readonly options: ControllerWriterOptions) {
    this.name = options.plan.name;
    this.#topic = `the decisions of ${this.name}`;
  }

  /** Why it cannot apply this controller's decisions. */
  get problem(): string | undefined {
    return this.#outage ?? this.#fault?.message;
  }

  get idle(): boolean {
    return [...this.#takers.values()].every(({ idle }) => idle);
  }

  /** Decides which revisions to serve. Call it whenever the members or the leases have changed. */
  review(members: readonly Member[]): void {
    const { plan, membership } = this.options;
    // A revision whose workers have left can still have open decisions, and their successors wait for the results.
    const known = membership.live.partitions.get(this.name)?.value?.revisions ?? [];
    const demands = new Map<string, Demand>(known.map((revision) => [revision, "retired"]));
    demands.set(plan.revision, "idle");
    const served = new Set<string>();
    for (const { service, state, controllers } of members) {
      const { revision, running = 0, queued = 0 } = controllers[this.name] ?? {};
      if (revision === undefined) continue;
      if (service === "writer" && state === "active" && revision !== plan.revision) served.add(revision);
      if (service === "reconciler" && demands.get(revision) !== "busy")
        demands.set(revision, running + queued > 0 ? "busy" : "idle");
    }
    for (const revision of served) demands.delete(revision);
    for (const revision of demands.keys()) if (!this.#takers.has(revision)) this.#add(revision);
    for (const [revision, { puller }] of this.#takers) puller.setDemand(demands.get(revision));
  }

  beat(): void {
    const { membership, readiness } = this.options;
    for (const taker of this.#takers.values()) taker.beat();
    if (!this.#fault || membership.clock.monotonicMs() - this.#fault.atMs < FAULT_LASTS_MS) return;
    this.#fault = undefined;
    readiness.clear(this.#topic);
  }

  /** While this writer cannot reach the cluster, it hands decisions back, since another writer may be able to. */
  setOutage(outage: string | undefined): void {
    if (outage === this.#outage) return;
    this.#outage = outage;
    if (outage === undefined) for (const { puller } of this.#takers.values()) puller.beat();
    else this.handBack();
  }

  stopTaking(): void {
    for (const { puller } of this.#takers.values()) puller.setDemand(undefined);
  }

  handBack(): void {
    for (const taker of this.#takers.values()) taker.handBack();
  }

  #add(revision: string): void {
    const { plan, membership, state } = this.options;
    const taker = new DecisionTaker({
      ...this.options,
      revision,
      isReachable: () => this.#outage === undefined,
      onFault: (error, again) => this.#report(error, again),
      onOpen: () => {
        if (revision !== plan.revision || this.state) return;
        this.state = state;
        membership.announce();
      },
    });
    this.#takers.set(revision, taker);
  }

  #report(error: unknown, again: boolean): void {
    const { membership, readiness, log } = this.options;
    if (membership.signal.aborted) return;
    // Joining again makes the streams anew.
    if (hasCode(error, JETSTREAM_CODES.streamNotFound)) return membership.fail(error);
    // One request without an answer is what an election in NATS looks like.
    if (error instanceof BusError && !again) return;
    const message = `Cannot apply ${this.#topic}. ${messageOf(error)}`;
    if (!(error instanceof BusError || error instanceof MissingKeyError) && message !== this.#fault?.message)
      log.error({ err: error, controller: this.name }, "Unexpected failure");
    this.#fault = { message, atMs: membership.clock.monotonicMs() };
    readiness.fail(this.#topic, message);
  }
}
