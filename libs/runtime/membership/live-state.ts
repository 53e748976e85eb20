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

const BEAT = Buffer.from('"beat":');
/** What changes in a member's record while it merely works. */
const COUNTERS = new Set("beat queued running sleeping failing quarantined lag runs writes objects".split(" "));

/** A heartbeat's number, and the bytes around it. `undefined` for one that is not plain JSON. */
function splitAtBeat(data: Buffer): { beat: number; rest: Buffer } | undefined {
  const start = data[0] === 0x7b ? data.indexOf(BEAT) + BEAT.length : 0;
  const digits = start >= BEAT.length && /^[1-9]\d{0,14}(?=,)/.exec(data.toString("latin1", start, start + 16))?.[0];
  if (!digits) return undefined;
  return { beat: Number(digits), rest: Buffer.concat([data.subarray(0, start), data.subarray(start + digits.length)]) };
}

/** Whether two records differ in more than counters. A controller may bear a counter's name, but is no number. */
function differs(a: unknown, b: unknown): boolean {
  if (typeof a !== "object" || typeof b !== "object" || !a || !b) return a !== b;
  const [before, after] = [a as Record<string, unknown>, b as Record<string, unknown>];
  const names = Object.keys(after);
  return (
    names.length !== Object.keys(before).length ||
    names.some((name) => {
      const [was, is] = [before[name], after[name]];
      return was !== is && !(typeof is === "number" && COUNTERS.has(name)) && differs(was, is);
    })
  );
}

interface LatestMember extends Latest<Member> {
  readonly bytes?: Buffer;
}

/** Members and leases, as far as the STATE stream has been read. */
export class LiveState {
  installation: Latest<Installation> = NOTHING;
  readonly members = new Map<string, LatestMember>();
  /** By controller. */
  readonly partitions = new Map<string, Latest<PartitionLeases>>();
  readonly leases = new Map<string, Latest<Lease>>();
  /** How many messages have changed more than counters. */
  shifts = 0;

  constructor(private readonly state: Stream) {}

  /** Resolves to false if the message was a heartbeat that changed nothing but counters. */
  async fold(message: RawMessage): Promise<boolean> {
    const { subject, seq, atMs } = message;
    const [, group, name = ""] = subject.split(".");
    const { state } = this;
    if (group === "member") return this.#foldMember(name, message);
    if (group === "lease") this.leases.set(name, { value: await state.decode(message, leaseSchema), seq, atMs });
    else if (group === "partitions")
      this.partitions.set(name, { value: await state.decode(message, partitionLeasesSchema), seq, atMs });
    else if (subject === "live.installation")
      this.installation = { value: await state.decode(message, installationSchema), seq, atMs };
    else state.setAside(message, "its subject is unknown");
    this.shifts++;
    return true;
  }

  /** The members that have not left. */
  present(service?: Member["service"]): Member[] {
    const present: Member[] = [];
    for (const { value } of this.members.values())
      if (value && value.state !== "left" && (!service || value.service === service)) present.push(value);
    return present;
  }

  isPresent(id: string | undefined): boolean {
    const state = id === undefined ? undefined : this.members.get(id)?.value?.state;
    return state !== undefined && state !== "left";
  }

  /** An idle member repeats a large record twice a second, so a repeat is not decoded. */
  async #foldMember(id: string, message: RawMessage): Promise<boolean> {
    const { seq, atMs } = message;
    const known = this.members.get(id);
    const split = splitAtBeat(message.data);
    if (split && known?.value && known.bytes?.equals(split.rest)) {
      this.members.set(id, { value: { ...known.value, beat: split.beat }, seq, atMs, bytes: known.bytes });
      return false;
    }
    const value = await this.state.decode(message, memberSchema);
    this.members.set(id, { value, seq, atMs, bytes: split?.beat === value?.beat ? split?.rest : undefined });
    if (!differs(known?.value, value)) return false;
    this.shifts++;
    return true;
  }
}
