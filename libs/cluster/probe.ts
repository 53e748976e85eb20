import { messageOf } from "../platform/error-message.js";
import type { Cluster } from "./cluster.js";
import { hasStatus } from "./errors.js";

/** Why the API server cannot be used, if it cannot. Any user that it accepts may ask this. */
export function probe(client: Cluster, silenceMs: number, signal: AbortSignal): Promise<string | undefined> {
  return client.text({ verb: "get", signal, silenceMs }).then(
    () => undefined,
    (error: unknown) => (hasStatus(error, 403, 429) ? undefined : messageOf(error)),
  );
}
