import { isPrimary, type Plan } from "../../libs/core/controller/plan.js";
import { route, triggers, type RoutingHost } from "../../libs/core/keys/routing.js";
import type { Routing } from "../../libs/core/keys/triggers.js";
import { ownerKeyIn } from "../../libs/core/view/own-children.js";
import type { ViewProvider } from "../../libs/core/view/reader.js";
import type { Platform } from "../../libs/platform/platform.js";
import { changeId, keyOf, partitionOf } from "../../libs/protocol/key.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import { formatDuration } from "../../libs/sdk/duration.js";
import type { WatchEvent } from "../../libs/sdk/predicate.js";
import type { DecisionChannel } from "./decision-channel.js";
import type { Blames } from "./faults/blames.js";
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

export interface DispatcherOptions {
  readonly plan: Plan;
  readonly decisions: DecisionChannel;
  readonly view: ViewProvider;
  readonly partitions: ReadonlyMap<number, Partition>;
  readonly blames: Blames;
  readonly log: Logger;
  readonly platform: Platform;
}

/** Anything but a change that left the generation as it was, such as one of the status. */
function isEdit(event: WatchEvent): boolean {
  const { generation } = event.object.metadata;
  return event.type !== "update" || generation === undefined || generation !== event.old.metadata.generation;
}

/** Passes changes through a controller's triggers, to the key machines of the partitions concerned. */
export class Dispatcher {
  readonly #host: RoutingHost;
  readonly #triggering: ReadonlySet<string>;

  constructor(private readonly options: DispatcherOptions) {
    const { plan, view, partitions, log, platform } = options;
    const [nowMs, random] = [(): number => platform.clock.nowMs(), (): number => platform.random()];
    this.#host = {
      view,
      log: log.child({ controller: plan.name }),
      nowMs,
      random,
      partitions: () => partitions.values(),
    };
    this.#triggering = new Set(plan.sources.map(({ id }) => id).filter((id) => triggers(plan, id)));
  }

  triggers(source: string): boolean {
    return this.#triggering.has(source);
  }

  dispatch({ type, source, seq, event, backlog }: Change, partitionFor: PartitionLookup): void {
    if (!this.triggers(source)) return;
    const { plan, decisions } = this.options;
    const cause = { type, source, seq, change: changeId(event.object) };
    const ownKey = keyOf(event.object.metadata);
    const { requests, dropped } = this.#route(source, seq, event);
    if (type === "event" && isPrimary(plan, source) && isEdit(event))
      partitionFor(partitionOf(ownKey))?.keys.edited(ownKey, cause, this.#host.nowMs());
    // Every worker gets the events of kinds other than `for`. So that a dropped one is noted once and not by each, only
    // the worker that holds the event's own partition notes it.
    if (dropped.length > 0 && partitionFor(partitionOf(this.#ownerKeyIn(source, event) ?? ownKey)))
      decisions.recorder.note({ source, seq, verdict: "dropped", detail: dropped.join("; ").slice(0, 1000) });
    // A cluster that joins can bring very many keys at once.
    const waits = backlog || plan.rosters.some(({ id }) => id === source);
    for (const request of requests) {
      const partition = partitionFor(partitionOf(request.key));
      partition?.keys.request(request, cause, this.#host.nowMs(), waits);
      if (!partition || request.type !== "after") continue;
      const detail = `${request.key} by ${formatDuration(request.delayMs)}`;
      decisions.recorder.note({ source, seq, verdict: "delayed", detail });
    }
  }

  #ownerKeyIn(sourceId: string, { object }: WatchEvent): string | undefined {
    const source = this.options.plan.sources.find(({ id }) => id === sourceId);
    return source && ownerKeyIn(source, object);
  }

  /** An event whose triggers have ended a worker counts as one whose triggers threw. */
  #route(source: string, seq: number, event: WatchEvent): Routing {
    const { plan, blames, platform } = this.options;
    const blame = blames.ofEvent(plan.name, seq);
    if (blame === undefined)
      return platform.attribute({ controller: plan.name, seq }, () => route(plan, this.#host, source, event));
    const key = keyOf(event.object.metadata);
    this.#host.log.error(
      { kind: event.object.kind, object: key },
      `A trigger ended a worker, and is skipped: ${blame}`,
    );
    return isPrimary(plan, source)
      ? { requests: [{ type: "now", key }], dropped: [] }
      : { requests: [], dropped: [`a trigger that ended a worker (${blame})`] };
  }
}
