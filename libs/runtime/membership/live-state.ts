import type { RawMessage } from "../../bus/message.js";
import type { Stream } from "../../bus/stream.js";
import {
  installationSchema,
  leaseSchema,
  memberSchema,
  partitionLeasesSchema,
  type Installation,
  type Lease,
  type Member,
  type PartitionLeases,
} from "../../protocol/state.js";

/** A subject's last message. `value` is absent if there is none, or if it could not be read. */
export interface Latest<T> {
  readonly value?: T;
  readonly seq: number;
  readonly atMs: number;
}

export const NOTHING: Latest<never> = { seq: 0, atMs: 0 };

/** Members and leases, as far as the STATE stream has been read. */
export class LiveState {
  installation: Latest<Installation> = NOTHING;
  readonly members = new Map<string, Latest<Member>>();
  /** By controller. */
  readonly partitions = new Map<string, Latest<PartitionLeases>>();
  readonly leases = new Map<string, Latest<Lease>>();

  constructor(private readonly state: Stream) {}

  async fold(message: RawMessage): Promise<void> {
    const { subject, seq, atMs } = message;
    const [, group, name = ""] = subject.split(".");
    const { state } = this;
    if (group === "member") this.members.set(name, { value: await state.decode(message, memberSchema), seq, atMs });
    else if (group === "lease") this.leases.set(name, { value: await state.decode(message, leaseSchema), seq, atMs });
    else if (group === "partitions")
      this.partitions.set(name, { value: await state.decode(message, partitionLeasesSchema), seq, atMs });
    else if (subject === "live.installation")
      this.installation = { value: await state.decode(message, installationSchema), seq, atMs };
    else state.setAside(message, "its subject is unknown");
  }

  /** The members that have not left. */
  present(service?: Member["service"]): Member[] {
    const all = [...this.members.values()].flatMap(({ value }) => (value && value.state !== "left" ? [value] : []));
    return service ? all.filter((member) => member.service === service) : all;
  }

  isPresent(id: string | undefined): boolean {
    const state = id === undefined ? undefined : this.members.get(id)?.value?.state;
    return state !== undefined && state !== "left";
  }
}
