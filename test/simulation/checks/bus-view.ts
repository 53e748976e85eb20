import { spilledChunks } from "../../../libs/bus/frame.js";
import type { StoredMessage } from "../../../libs/bus/memory/stored-stream.js";
import { partitionOf } from "../../../libs/protocol/key.js";
import type { Installation, Member, PartitionLeases } from "../../../libs/protocol/state.js";
import { subjects, type StreamName } from "../../../libs/protocol/subjects.js";
import { INSTALLATION, type World } from "../world/world.js";

export type Guarantee = "G1" | "G2" | "G3" | "G4" | "G5" | "G6" | "G7" | "G9" | "G11" | "G12";
export type Report = (guarantee: Guarantee, rule: string, detail: string) => void;

/** What is on the bus at this instant, read straight from its store. */
export class BusView {
  #losses = 0;
  /** The generation of an older store that has taken the place of the bus's own. */
  #restored: string | undefined;
  readonly #parsed = new WeakMap<StoredMessage, unknown>();

  constructor(private readonly world: () => World) {}

  /**
   * Changes when the bus loses data and when a generation begins. What was decided in one era is not waited for in
   * another. There is none while an older store is not yet known for what it is: G1 promises nothing of that time.
   */
  get era(): string | undefined {
    const generation = this.last<Installation>("state", subjects.installation)?.generation;
    return generation === this.#restored ? undefined : `${this.#losses} ${generation}`;
  }

  lostData(older: boolean): void {
    this.#losses++;
    this.#restored = older ? this.last<Installation>("state", subjects.installation)?.generation : undefined;
  }

  valueOf<T>(stream: StreamName, message: StoredMessage): T | undefined {
    if (this.#parsed.has(message)) return this.#parsed.get(message) as T | undefined;
    const pieces = spilledChunks(message.data)?.map(
      (seq) => this.world().stream(stream)?.get(seq)?.data ?? Buffer.alloc(0),
    );
    const text = (pieces ? Buffer.concat(pieces) : message.data).toString();
    const value: unknown = text.startsWith('{"v":1,') ? JSON.parse(text) : undefined;
    this.#parsed.set(message, value);
    return value as T | undefined;
  }

  last<T>(stream: StreamName, subject: string): T | undefined {
    const message = this.world().stream(stream)?.last(`reckon.${INSTALLATION}.${stream}.${subject}`);
    return message && this.valueOf<T>(stream, message);
  }

  /** Oldest first. Garbage is left out. */
  all<T>(stream: StreamName, subjectPrefix: string): { seq: number; value: T }[] {
    const prefix = `reckon.${INSTALLATION}.${stream}.${subjectPrefix}`;
    const messages =
      this.world()
        .stream(stream)
        ?.after(0, (subject) => subject.startsWith(prefix)) ?? [];
    return messages.flatMap((message) =>
      [this.valueOf<T>(stream, message) ?? []].flat().map((value) => ({ seq: message.seq, value: value as T })),
    );
  }

  /** Whether the run may go on although its partition has moved. */
  isFinishing(controller: string, run: string): boolean {
    const { finishing = [] } = this.last<PartitionLeases>("state", subjects.partitionLeases(controller)) ?? {};
    return finishing.some((entry) => entry.run === run);
  }

  /** The lease on a key's partition, with the process that holds it. */
  leaseOf(controller: string, key: string): { token?: string; pid?: number } {
    const lease = this.last<PartitionLeases>("state", subjects.partitionLeases(controller))?.partitions[
      partitionOf(key)
    ];
    const holder = lease?.holder === undefined ? undefined : this.last<Member>("state", subjects.member(lease.holder));
    return { token: lease?.token, pid: holder?.state === "left" ? undefined : holder?.pid };
  }
}
