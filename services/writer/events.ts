import { createHash } from "node:crypto";
import type { Call, Cluster } from "../../libs/cluster/cluster.js";
import { hasStatus } from "../../libs/cluster/errors.js";
import type { Clock } from "../../libs/platform/clock.js";
import type { EventPlan } from "../../libs/protocol/decision.js";
import type { StoredEvent, WriteResult } from "../../libs/protocol/result.js";
import type { Write } from "../../libs/protocol/write.js";
import { timestamp } from "../../libs/sdk/object.js";

type EventWrite = Extract<Write, { verb: "event" }>;

const ATTEMPTS = 5;
/** A short timeout, because the decision's later writes wait while an Event is recorded. */
const SILENCE_MS = 5000;
const HELD_BACK = "Held back: an object gets a burst of 25 Events, then one every 5 minutes.";

/** A hash of what the Event says, so that any writer finds the Event that a repeat belongs to. */
function nameOf({ target, uid, type, reason, message }: EventWrite, source: string, combined: boolean): string {
  const hash = createHash("sha256")
    .update(JSON.stringify([target, uid, type, reason, combined ? null : message, source]))
    .digest("hex");
  const stem = target.name
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(0, 200)
    .replace(/^-|-$/g, "");
  return `${stem || "event"}.${hash.slice(0, 16)}`;
}

/** Records the Kubernetes Events of one decision. `create` and `patch` are all the rights that it needs. */
export class EventRecorder {
  /** The Events that this decision has stored, by name. The worker's plans know only those of earlier decisions. */
  readonly #stored = new Map<string, StoredEvent>();

  constructor(
    private readonly client: Cluster,
    private readonly clock: Clock,
    private readonly source: string,
  ) {}

  /** Creates the Event or raises its count. That takes one request, unless the plan's `stored` is missing or stale. */
  async record(write: EventWrite, plan: EventPlan | undefined, beforeSend: () => void): Promise<WriteResult> {
    const { times = 1, combined = false } = plan ?? {};
    if (times === 0) return { status: "skipped", message: HELD_BACK };
    const { client, source } = this;
    const { uid, type, reason } = write;
    const { cluster, remote, incarnation, ...target } = write.target;
    const name = nameOf({ ...write, target }, source, combined);
    const message = combined ? `(combined from similar events): ${write.message}` : write.message;
    const events = { apiVersion: "v1", plural: "events", namespace: target.namespace ?? "default" };
    const now = timestamp(new Date(this.clock.nowMs()));

    const send = async (call: Call): Promise<StoredEvent> => {
      type Answer = { count?: number; metadata: { resourceVersion: string } };
      const { count = 1, metadata } = await client.call<Answer>({ ...call, beforeSend, silenceMs: SILENCE_MS });
      return { count, resourceVersion: metadata.resourceVersion };
    };
    const patch = (body: object): Promise<StoredEvent> =>
      send({ verb: "patch", resource: { ...events, name }, contentType: "application/merge-patch+json", body });
    const countOn = ({ count, resourceVersion }: StoredEvent): Promise<StoredEvent> =>
      patch({ metadata: { resourceVersion }, count: count + times, message, lastTimestamp: now });
    const create = (): Promise<StoredEvent> => {
      const { plural, ...involvedObject } = { ...target, uid };
      const origin = { source: { component: source }, reportingComponent: source };
      const seen = { count: times, firstTimestamp: now, lastTimestamp: now };
      const body = { metadata: { name }, involvedObject, type, reason, message, ...origin, ...seen };
      return send({ verb: "create", resource: events, body });
    };

    const stored = this.#stored.get(name) ?? plan?.stored;
    let next = stored ? () => countOn(stored) : create;
    for (let attempt = 1; ; attempt++) {
      try {
        const event = await next();
        this.#stored.set(name, event);
        return { status: "applied", event };
      } catch (error) {
        if (!hasStatus(error, 404, 409) || attempt === ATTEMPTS) throw error;
        // An empty patch reads the count.
        next = error.status === 404 ? create : async () => countOn(await patch({}));
      }
    }
  }
}
