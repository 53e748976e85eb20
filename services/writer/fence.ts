import type { Decision, DecisionBatch } from "../../libs/protocol/decision.js";
import { partitionOf } from "../../libs/protocol/key.js";
import { partitionLeasesSchema, type PartitionLeases } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";

/** Tells whether a decision's worker still holds the key's partition, or is finishing this run of it. */
export class Fence {
  #leases: { readonly value?: PartitionLeases; readonly seq: number } = { seq: 0 };

  constructor(
    private readonly membership: Membership,
    private readonly controller: string,
  ) {}

  /**
   * Call it after a batch arrives and before its first write. A successor takes the lease and then looks for open
   * decisions, so every decision is either refused here or waited for there. A cached lease could miss both.
   */
  async refresh(): Promise<void> {
    const { state } = this.membership.bus;
    const message = await state.last(subjects.partitionLeases(this.controller));
    if (!message || message.seq <= this.#leases.seq) return;
    const value = await state.decode(message, partitionLeasesSchema);
    if (message.seq > this.#leases.seq) this.#leases = { value, seq: message.seq };
  }

  holds(batch: DecisionBatch, { key, token, run }: Decision): boolean {
    const followed = this.membership.live.partitions.get(this.controller);
    const { value } = followed && followed.seq > this.#leases.seq ? followed : this.#leases;
    const lease = value?.partitions[partitionOf(key)];
    const isOwn = (one: { holder?: string; token: string } | undefined): boolean =>
      one?.holder === batch.worker && one.token === token;
    const isFinishing = (): boolean => value?.finishing?.some((one) => one.run === run && isOwn(one)) ?? false;
    return batch.generation === this.membership.generation && (isOwn(lease) || isFinishing());
  }
}
