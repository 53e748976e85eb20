import { createHash } from "node:crypto";
import type { Call, KubeClient } from "../../libs/kube/client.js";
import { hasStatus } from "../../libs/kube/errors.js";
import type { Write } from "../../libs/protocol/write.js";
import { timestamp } from "../../libs/sdk/object.js";

const ATTEMPTS = 4;
/** An Event is not worth holding its key's other writes for long. */
const SILENCE_MS = 5000;

/**
 * Records a Kubernetes Event. Its name is a hash of what it says, so any writer finds the Event that a repeat belongs
 * to without remembering it. An empty patch reads the count, so `create` and `patch` are all the rights it needs.
 */
export async function recordEvent(
  client: KubeClient,
  write: Extract<Write, { verb: "event" }>,
  source: string,
  beforeSend: () => void,
): Promise<void> {
  const { target, uid, type, reason, message } = write;
  const hash = createHash("sha256")
    .update(JSON.stringify([target, uid, type, reason, message, source]))
    .digest("hex");
  const stem = target.name
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(0, 200)
    .replace(/^-|-$/g, "");
  const name = `${stem || "event"}.${hash.slice(0, 16)}`;
  const events = { apiVersion: "v1", plural: "events", namespace: target.namespace ?? "default" };
  const now = timestamp(new Date());
  const send = <T>(call: Call): Promise<T> => client.call({ ...call, beforeSend, silenceMs: SILENCE_MS });
  const patch = <T>(body: object): Promise<T> =>
    send({ verb: "patch", resource: { ...events, name }, contentType: "application/merge-patch+json", body });

  for (let attempt = 1; ; attempt++) {
    try {
      const involvedObject = {
        apiVersion: target.apiVersion,
        kind: target.kind,
        name: target.name,
        namespace: target.namespace,
        uid,
      };
      const body = {
        metadata: { name },
        involvedObject,
        type,
        reason,
        message,
        source: { component: source },
        reportingComponent: source,
        count: 1,
        firstTimestamp: now,
        lastTimestamp: now,
      };
      await send({ verb: "create", resource: events, body }).catch(async (error: unknown) => {
        if (!hasStatus(error, 409)) throw error;
        const { count = 1, metadata } = await patch<{ count?: number; metadata: { resourceVersion: string } }>({});
        await patch({ metadata: { resourceVersion: metadata.resourceVersion }, count: count + 1, lastTimestamp: now });
      });
      return;
    } catch (error) {
      if (!hasStatus(error, 404, 409) || attempt === ATTEMPTS) throw error;
    }
  }
}
