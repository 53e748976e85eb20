import { WrongSequenceError } from "../../../libs/bus/errors.js";
import { formatSummary, objectEventSchema, type ObjectEvent } from "../../../libs/protocol/event.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { changeId } from "../../../libs/protocol/key.js";
import { rosterEntry, statusIn, type ClusterStatus } from "../../../libs/protocol/roster.js";
import type { Source } from "../../../libs/protocol/source.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Readiness } from "../../../libs/runtime/host/readiness.js";
import { publishWithBackpressure } from "../../../libs/runtime/membership/backpressure.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { jsonEqual } from "../../../libs/sdk/merge-patch.js";
import type { KubeObject } from "../../../libs/sdk/object.js";

type Labels = KubeObject["metadata"]["labels"];

/** One cluster's subject in a roster. */
export class RosterEntry {
  readonly subject: string;
  /** The position of its last message. */
  seq = 0;
  #last: ObjectEvent | undefined;

  constructor(
    private readonly membership: Membership,
    private readonly readiness: Readiness,
    private readonly roster: Source,
    private readonly lease: { readonly name: string; readonly epoch: number },
  ) {
    this.subject = subjects.event(roster.id, lease.name);
  }

  get exists(): boolean {
    return this.#last !== undefined && this.#last.type !== "delete";
  }

  /** After a removal, as it was before. */
  get status(): ClusterStatus | undefined {
    return this.#last && statusIn(this.#last.object);
  }

  async load(): Promise<void> {
    ({ value: this.#last, seq: this.seq } = await this.membership.bus.events.read(this.subject, objectEventSchema));
  }

  /** Stores it, unless the log has it already. Resolves to whether it did. */
  async put(labels: Labels, given: ClusterStatus): Promise<boolean> {
    const status = JSON.parse(JSON.stringify(given)) as ClusterStatus;
    if (this.exists && jsonEqual([this.#last?.object.metadata.labels, this.status], [labels, status])) return false;
    return this.#publish(this.exists ? "update" : "create", labels, status).then(
      () => true,
      (error: unknown) => this.#reload(error).then(() => this.put(labels, status)),
    );
  }

  async remove(): Promise<void> {
    const { status } = this;
    if (!this.exists || !status) return;
    await this.#publish("delete", this.#last?.object.metadata.labels, status).catch((error: unknown) =>
      this.#reload(error).then(() => this.remove()),
    );
  }

  #reload(error: unknown): Promise<void> {
    return error instanceof WrongSequenceError ? this.load() : Promise.reject(error);
  }

  async #publish(type: ObjectEvent["type"], labels: Labels, status: ClusterStatus): Promise<void> {
    const { bus, clock, platform } = this.membership;
    const { name, epoch } = this.lease;
    const before = this.#last?.object.metadata;
    const uid = before && type !== "create" ? before.uid : platform.randomBytes(16).toString("hex");
    const resourceVersion = String(Number(before?.resourceVersion ?? 0) + 1);
    const object = rosterEntry({ name, uid, resourceVersion, labels }, status);
    const envelope = { v: FORMAT, id: changeId(object), source: this.roster.id, atMs: clock.nowMs(), epoch } as const;
    const event: ObjectEvent = { ...envelope, prev: this.seq, type, object };
    const options = { expect: this.seq, summary: formatSummary(event) };
    this.seq = await publishWithBackpressure(bus.events, this.readiness, this.subject, event, options);
    this.#last = event;
  }
}
