import { FORMAT } from "../../../libs/protocol/format.js";
import { PARTITIONS } from "../../../libs/protocol/key.js";
import type { PartitionLeases } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { ignoreLostRace } from "../../../libs/runtime/membership/generation.js";
import type { ControllerScope } from "../controller-scope.js";

/** Something to do about the leases. Only one step of a controller is under way at a time. */
export type Step = () => Promise<unknown>;

const NO_LEASES: PartitionLeases = {
  v: FORMAT,
  revisions: [],
  partitions: Array.from({ length: PARTITIONS }, () => ({ epoch: 0, token: "" })),
};

/** All leases of one controller, which are one message that is replaced by compare-and-set. */
export class LeaseTable {
  #written = { value: NO_LEASES, seq: 0 };

  constructor(
    private readonly scope: ControllerScope,
    private readonly controller: string,
  ) {}

  get value(): PartitionLeases {
    return this.#latest.value;
  }

  /** Replaces `basis`. If another worker was first, this returns false once their version has arrived. */
  async write(basis: PartitionLeases, changes: Partial<PartitionLeases>): Promise<boolean> {
    const { scope } = this;
    const { value: current, seq: expect } = this.#latest;
    scope.signal.throwIfAborted();
    if (current !== basis) return false;
    const value = { ...basis, ...changes };
    const seq = await scope.bus.state
      .publish(subjects.partitionLeases(this.controller), value, { expect })
      .catch(ignoreLostRace);
    if (seq === undefined) await scope.until(() => this.#latest.seq > expect);
    else this.#written = { value, seq };
    return seq !== undefined;
  }

  /** Tries until it has won. */
  async update(change: (leases: PartitionLeases) => Partial<PartitionLeases>): Promise<void> {
    for (let written = false; !written;) written = await this.write(this.value, change(this.value));
  }

  get #latest(): { value: PartitionLeases; seq: number } {
    const followed = this.scope.membership.live.partitions.get(this.controller);
    return followed && followed.seq > this.#written.seq
      ? { value: followed.value ?? NO_LEASES, seq: followed.seq }
      : this.#written;
  }
}
