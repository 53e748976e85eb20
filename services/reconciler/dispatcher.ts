import type { Plan } from "../../libs/core/controller/plan.js";
import { route, type TriggerHost } from "../../libs/core/keys/triggers.js";
import type { ViewProvider } from "../../libs/core/view/reader.js";
import type { Platform } from "../../libs/platform/platform.js";
import { changeId, keyOf, partitionOf } from "../../libs/protocol/key.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import { formatDuration } from "../../libs/sdk/duration.js";
import type { WatchEvent } from "../../libs/sdk/predicate.js";
import type { DecisionChannel } from "./decision-channel.js";
import type { Partition } from "./partitions/partition.js";

/** Gives the partition with this number, if the change at hand is for it to act on. */
export type PartitionLookup = (partition: number) => Partition | undefined;

export interface Change {
  /** `start`: an existing object is presented as a create. */
  readonly type: "event" | "start";
  readonly source: string;
  readonly seq: number;
  readonly event: WatchEvent;
  /** It was not seen as it happened, so fresh changes go first. */
  readonly backlog: boolean;
}

/** Passes changes through a controller's triggers, to the key machines of the partitions concerned. */
export class Dispatcher {
  readonly #host: TriggerHost;
  readonly #triggering: ReadonlySet<string>;

  constructor(
    private readonly plan: Plan,
    private readonly decisions: DecisionChannel,
    view: ViewProvider,
    log: Logger,
    private readonly platform: Platform,
  ) {
    const [nowMs, random] = [(): number => platform.clock.nowMs(), (): number => platform.random()];
    this.#host = { view, log: log.child({ controller: plan.name }), nowMs, random };
    this.#triggering = new Set(plan.inputs.filter(({ role }) => role !== "reads").map(({ source }) => source.id));
  }

  triggers(source: string): boolean {
    return this.#triggering.has(source);
  }

  dispatch({ type, source, seq, event, backlog }: Change, partitionFor: PartitionLookup): void {
    if (!this.triggers(source)) return;
    const cause = { type, source, seq, change: changeId(event.object) };
    const { requests, dropped } = this.platform.attribute({ controller: this.plan.name, seq }, () =>
      route(this.plan, this.#host, source, event),
    );
    // Every worker gets the events of kinds other than `for`. So that a dropped one is noted once and not by each, only
    // the worker that holds the partition of the object's own name notes it.
    if (dropped.length > 0 && partitionFor(partitionOf(keyOf(event.object.metadata))))
      this.decisions.recorder.note({ source, seq, verdict: "dropped", detail: dropped.join("; ").slice(0, 1000) });
    for (const request of requests) {
      const partition = partitionFor(partitionOf(request.key));
      partition?.keys.request(request, cause, this.#host.nowMs(), backlog);
      if (!partition || request.type !== "after") continue;
      const detail = `${request.key} by ${formatDuration(request.delayMs)}`;
      this.decisions.recorder.note({ source, seq, verdict: "delayed", detail });
    }
  }
}
