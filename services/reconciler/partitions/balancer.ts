import { BusError } from "../../../libs/bus/errors.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { PARTITIONS } from "../../../libs/protocol/key.js";
import { LEASE_MS, type PartitionLeases } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { ignoreLostRace } from "../../../libs/runtime/membership/generation.js";
import { newToken } from "../../../libs/runtime/membership/lease.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { shareOf, winningRevision } from "./assignment.js";
import { runsIn, type Partition } from "./partition.js";

/** What holds the partitions that the balancer leases. */
export interface PartitionHolder {
  readonly partitions: ReadonlyMap<number, Partition>;
  take(leases: readonly { readonly number: number; readonly token: string }[]): Promise<void>;
  /** Calls `onClosed` for each group of partitions that is ready to be handed on. */
  release(partitions: readonly Partition[], onClosed: (numbers: number[]) => Promise<void>): Promise<void>;
}

const REMEMBERED_REVISIONS = 20;
/** To even out the load, a run is cut short only after waiting this long for partitions without a long one. */
const PATIENCE_MS = 30_000;
const LONG_RUN_MS = 1000;

const NO_LEASES: PartitionLeases = {
  v: FORMAT,
  revisions: [],
  partitions: Array.from({ length: PARTITIONS }, () => ({ epoch: 0, token: "" })),
};

/** Takes and gives up one controller's partitions until this worker has its share. All leases are one message. */
export class Balancer {
  #written = { value: NO_LEASES, seq: 0 };
  #overShareSinceMs: number | undefined;

  constructor(
    private readonly membership: Membership,
    private readonly plan: Plan,
    private readonly holder: PartitionHolder,
  ) {}

  /** Returns, with every partition handed on, after `stopping` aborts. */
  async run(stopping: AbortSignal): Promise<void> {
    while (!stopping.aborted) {
      let step: (() => Promise<unknown>) | undefined;
      await this.membership.until(() => (step = this.#nextStep()) !== undefined, stopping);
      if (!stopping.aborted) await step?.();
    }
    await this.#release([...this.holder.partitions.values()]);
  }

  get #latest(): { value: PartitionLeases; seq: number } {
    const followed = this.membership.live.partitions.get(this.plan.name);
    return followed && followed.seq > this.#written.seq
      ? { value: followed.value ?? NO_LEASES, seq: followed.seq }
      : this.#written;
  }

  #nextStep(): (() => Promise<unknown>) | undefined {
    const { live, id, joinedAtMs } = this.membership;
    const { name, revision } = this.plan;
    const { value: leases } = this.#latest;
    const held = [...this.holder.partitions.values()];
    if (held.some(({ number, token }) => leases.partitions[number]?.token !== token)) {
      return () => Promise.reject(new BusError(`This worker has lost a partition of ${name}.`));
    }
    if (!leases.revisions.includes(revision)) {
      return () =>
        this.#write({ ...leases, revisions: [...leases.revisions, revision].slice(-REMEMBERED_REVISIONS) }, leases);
    }

    const members = live.present();
    const share = shareOf(id, name, winningRevision(name, leases, members), members);
    if (held.length > share) return this.#shed(held, share);
    this.#overShareSinceMs = undefined;
    // After an outage of the bus, the newer revision's workers get a moment to come back.
    const superseded = leases.revisions.indexOf(leases.serving ?? revision) > leases.revisions.indexOf(revision);
    if (superseded && this.membership.clock.nowMs() - joinedAtMs < LEASE_MS) return undefined;
    const free = leases.partitions.flatMap(({ holder }, number) => (live.isPresent(holder) ? [] : [number]));
    const wanted = free.slice(0, share - held.length).map((number) => ({ number, token: newToken(this.membership) }));
    return wanted.length > 0 ? () => this.#claim(leases, wanted) : undefined;
  }

  #shed(held: readonly Partition[], share: number): (() => Promise<void>) | undefined {
    const nowMs = this.membership.clock.nowMs();
    const patient = share > 0 && nowMs - (this.#overShareSinceMs ??= nowMs) < PATIENCE_MS;
    const extra = held
      .map((partition) => ({ partition, runs: runsIn(partition) }))
      .filter(({ runs }) => !(patient && runs.some(({ startedAtMs }) => nowMs - startedAtMs > LONG_RUN_MS)))
      .sort((a, b) => a.runs.length - b.runs.length)
      .slice(0, held.length - share)
      .map(({ partition }) => partition);
    return extra.length > 0 ? () => this.#release(extra) : undefined;
  }

  async #claim(leases: PartitionLeases, wanted: { number: number; token: string }[]): Promise<void> {
    const partitions = leases.partitions.map((lease, number) => {
      const token = wanted.find((one) => one.number === number)?.token;
      return token === undefined ? lease : { holder: this.membership.id, epoch: lease.epoch + 1, token };
    });
    if (await this.#write({ ...leases, serving: this.plan.revision, partitions }, leases))
      await this.holder.take(wanted);
  }

  #release(partitions: readonly Partition[]): Promise<void> {
    const { id } = this.membership;
    return this.holder.release(partitions, async (numbers) => {
      for (let written = false; !written;) {
        const { value } = this.#latest;
        const freed = value.partitions.map((lease, number) =>
          numbers.includes(number) && lease.holder === id ? { epoch: lease.epoch, token: "" } : lease,
        );
        written = await this.#write({ ...value, partitions: freed }, value);
      }
    });
  }

  /** Replaces `basis`. If another worker was first, this returns false once their version has arrived. */
  async #write(value: PartitionLeases, basis: PartitionLeases): Promise<boolean> {
    const { value: current, seq: expect } = this.#latest;
    if (current !== basis) return false;
    const seq = await this.membership.bus.state
      .publish(subjects.partitionLeases(this.plan.name), value, { expect })
      .catch(ignoreLostRace);
    if (seq === undefined) await this.membership.until(() => this.#latest.seq > expect);
    else this.#written = { value, seq };
    return seq !== undefined;
  }
}
