import type { Call, Cluster, TextStream } from "../../libs/cluster/cluster.js";
import { UnreachableError } from "../../libs/cluster/errors.js";
import { probe } from "../../libs/cluster/probe.js";
import type { Clock } from "../../libs/platform/clock.js";
import { fieldOf, isJsonObject } from "../../libs/sdk/merge-patch.js";

/** Unlike `UnreachableError`, it is not tried again. A request that it ends may still have been carried out. */
export class ClusterDownError extends Error {
  override readonly name = "ClusterDownError";
}

/** A request may be slow for a good reason, such as a webhook. So it is the probe beside it that decides. */
const [SUSPECT_AFTER_MS, PROBE_SILENCE_MS] = [500, 2500];
/** For this long after a failed probe, requests fail at once. The next one probes again. */
const DOWN_FOR_MS = 500;

/** A cluster other than the controller's own. Its objects say where they are, and its outage makes nobody wait. */
export class RemoteCluster implements Cluster {
  readonly cluster: string;
  readonly server: URL;
  #down: { readonly error: ClusterDownError; readonly atMs: number } | undefined;
  #probing: Promise<void> | undefined;
  /** The first moments of a probe. */
  #glance: Promise<unknown> | undefined;
  readonly #underWay = new Set<AbortController>();

  constructor(
    private readonly client: Cluster,
    private readonly clock: Clock,
    private readonly stopping: AbortSignal,
  ) {
    ({ cluster: this.cluster, server: this.server } = client);
  }

  async call<T>(call: Call): Promise<T> {
    const answer = JSON.parse(await this.text(call)) as T;
    const metadata = fieldOf(answer, "metadata");
    if (isJsonObject(metadata)) Object.assign(metadata, { cluster: this.cluster });
    return answer;
  }

  async text(call: Call): Promise<string> {
    if (this.#down && this.clock.monotonicMs() - this.#down.atMs > DOWN_FOR_MS) {
      // A cluster that is back answers the probe at once, and one that is silent is not waited for again.
      if (!this.#probing)
        this.#glance = Promise.race([this.#probe(), this.clock.pause(SUSPECT_AFTER_MS, this.stopping)]);
      await this.#glance;
    }
    this.#throwIfDown();
    const request = new AbortController();
    const stopSuspecting = this.clock.every(SUSPECT_AFTER_MS, () => void this.#probe());
    this.#underWay.add(request);
    try {
      return await this.client.text({ ...call, signal: request.signal });
    } catch (error) {
      if (request.signal.aborted) throw request.signal.reason;
      if (!(error instanceof UnreachableError)) throw error;
      await this.#probe();
      this.#throwIfDown();
      throw error;
    } finally {
      stopSuspecting();
      this.#underWay.delete(request);
    }
  }

  stream(call: Call): Promise<TextStream> {
    return this.client.stream(call);
  }

  #throwIfDown(): void {
    if (this.#down) throw this.#down.error;
  }

  #probe(): Promise<void> {
    const ask = (): Promise<string | undefined> => probe(this.client, PROBE_SILENCE_MS, this.stopping);
    return (this.#probing ??= ask().then((problem) => {
      this.#probing = undefined;
      if (problem === undefined || this.stopping.aborted) return void (this.#down = undefined);
      const error = new ClusterDownError(`Cluster "${this.cluster}" is down. ${problem}`);
      this.#down = { error, atMs: this.clock.monotonicMs() };
      for (const request of this.#underWay) request.abort(error);
    }));
  }
}
