import type { Cluster } from "../../../libs/cluster/cluster.js";
import { probe } from "../../../libs/cluster/probe.js";
import { linkedAbort } from "../../../libs/platform/abort.js";
import type { Platform } from "../../../libs/platform/platform.js";
import { shortened } from "./shard-status.js";

const SILENCE_MS = 4000;
const [WHILE_UP_MS, WHILE_DOWN_MS, AT_MOST_EVERY_MS] = [8000, 1500, 200];
/** The message of a failure can differ at every try, and each change of it runs keys. */
const REWORD_AFTER_MS = 60_000;

/** Finds out whether one client's cluster answers. A watch alone would take its whole timeout to notice silence. */
export class Health {
  /** Absent until the first answer or failure. */
  state: { readonly problem?: string; readonly sinceMs: number } | undefined;
  readonly #stop: AbortController;
  #resting: AbortController | undefined;

  constructor(
    readonly client: Cluster,
    private readonly platform: Platform,
    signal: AbortSignal,
    private readonly onChange: () => void,
  ) {
    this.#stop = linkedAbort(signal);
    void this.#run(this.#stop.signal);
  }

  /** Something has failed, so it asks now. */
  suspect(): void {
    if (this.state?.problem === undefined) this.#resting?.abort();
  }

  stop(): void {
    this.#stop.abort();
  }

  async #run(signal: AbortSignal): Promise<void> {
    const { clock } = this.platform;
    while (!signal.aborted) {
      let problem = await probe(this.client, SILENCE_MS, signal);
      // A kept-alive connection can be closed at any moment.
      if (problem !== undefined && this.state && this.state.problem === undefined && !signal.aborted)
        problem = await probe(this.client, SILENCE_MS / 2, signal);
      if (signal.aborted) return;
      const [{ state }, nowMs] = [this, clock.monotonicMs()];
      const isNews = !state || !state.problem !== !problem || nowMs - state.sinceMs > REWORD_AFTER_MS;
      if (isNews) this.state = { problem: problem && shortened(problem), sinceMs: nowMs };
      if (isNews) this.onChange();
      const resting = (this.#resting = linkedAbort(signal));
      await clock.pause(AT_MOST_EVERY_MS, signal);
      await clock.pause(((problem ? WHILE_DOWN_MS : WHILE_UP_MS) * (1 + this.platform.random())) / 2, resting.signal);
      resting.abort();
    }
  }
}
