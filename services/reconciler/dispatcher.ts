import type { Plan } from "../../libs/core/controller/plan.js";
import { route, type TriggerHost } from "../../libs/core/keys/triggers.js";
import type { ViewProvider } from "../../libs/core/view/reader.js";
import type { Cause } from "../../libs/protocol/decision.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import { changeId, keyOf, partitionOf } from "../../libs/protocol/key.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import { formatDuration } from "../../libs/sdk/duration.js";
import type { KubeObject } from "../../libs/sdk/object.js";
import type { WatchEvent } from "../../libs/sdk/predicate.js";
import type { DecisionChannel } from "./decision-channel.js";
import type { Partition } from "./partitions/partition.js";
import type { Scheduler } from "./runner.js";

/** The partition with this number, if the event at hand is for it to act on. */
export type Audience = (partition: number) => Partition | undefined;

/** Passes events through a controller's triggers, into the queue and the timers of the partitions concerned. */
export class Dispatcher {
  readonly #host: TriggerHost;
  readonly #triggering: ReadonlySet<string>;

  constructor(
    private readonly plan: Plan,
    private readonly scheduler: Scheduler,
    private readonly ledger: DecisionChannel,
    view: ViewProvider,
    log: Logger,
  ) {
    this.#host = { view, log: log.child({ controller: plan.name }), nowMs: Date.now, random: Math.random };
    this.#triggering = new Set(plan.inputs.filter(({ role }) => role !== "reads").map(({ source }) => source.id));
  }

  triggers(source: string): boolean {
    return this.#triggering.has(source);
  }

  change(
    source: string,
    { type, object, listed }: ObjectEvent,
    seq: number,
    old: KubeObject | undefined,
    audience: Audience,
  ): void {
    const same = type !== "delete" && old?.metadata.uid === object.metadata.uid ? old : undefined;
    // An event that only stored the object again, under a new key, is no change.
    if (!this.triggers(source) || same?.metadata.resourceVersion === object.metadata.resourceVersion) return;
    const event: WatchEvent = same
      ? { type: "update", old: same, object }
      : { type: type === "delete" ? type : "create", object };
    this.#dispatch(event, { type: "event", source, seq, change: changeId(object) }, listed === true, audience);
  }

  /** An existing object, as a create. */
  present(source: string, object: KubeObject, seq: number, audience: Audience): void {
    this.#dispatch(
      { type: "create", object },
      { type: "start", source, seq, change: changeId(object) },
      true,
      audience,
    );
  }

  #dispatch(event: WatchEvent, cause: Extract<Cause, { seq: number }>, backlog: boolean, audience: Audience): void {
    const { source, seq } = cause;
    const { requests, dropped } = route(this.plan, this.#host, source, event);
    // Every worker sees an event of another input. The one that holds the object's own partition speaks for all.
    const speaker = dropped.length > 0 ? audience(partitionOf(keyOf(event.object.metadata))) : undefined;
    if (speaker) this.ledger.note({ source, seq, verdict: "dropped", detail: dropped.join("; ").slice(0, 1000) });
    for (const request of requests) {
      const { key } = request;
      const partition = audience(partitionOf(key));
      if (!partition) continue;
      partition.dirty = true;
      if (request.type === "after") {
        partition.timers.wake(key, { dueAtMs: Math.ceil(Date.now() + request.delayMs), cause });
        this.ledger.note({ source, seq, verdict: "delayed", detail: `${key} by ${formatDuration(request.delayMs)}` });
      } else if (request.type === "now") this.scheduler.enqueue(partition, key, cause, backlog);
      else partition.timers.resetBackoff(key);
    }
  }
}
