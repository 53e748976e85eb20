import type { Plan } from "../../libs/engine/plan.js";
import type { Membership } from "../../libs/membership/membership.js";
import { publishWhenRoom } from "../../libs/membership/when-room.js";
import { FORMAT } from "../../libs/protocol/format.js";
import type { Result, ResultBatch } from "../../libs/protocol/result.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Readiness } from "../../libs/service/readiness.js";

/** Publishes results as they come. Those for one worker that finish in the same turn share a message. */
export class ResultOutbox {
  readonly #gathering = new Map<string, { results: Result[]; stored: Promise<unknown> }>();

  constructor(
    private readonly membership: Membership,
    private readonly plan: Plan,
    private readonly readiness: Readiness,
  ) {}

  /** Resolves once the result is stored. */
  send(worker: string, result: Result): Promise<unknown> {
    let batch = this.#gathering.get(worker);
    if (!batch) {
      const results: Result[] = [];
      batch = { results, stored: new Promise(setImmediate).then(() => this.#publish(worker, results)) };
      this.#gathering.set(worker, batch);
    }
    batch.results.push(result);
    return batch.stored;
  }

  #publish(worker: string, results: Result[]): Promise<number> {
    const { membership, plan, readiness } = this;
    this.#gathering.delete(worker);
    const batch: ResultBatch = { v: FORMAT, controller: plan.name, writer: membership.id, atMs: Date.now(), results };
    return publishWhenRoom(membership.bus.results, readiness, subjects.results(plan.name, worker), batch, {
      encrypt: plan.sensitive,
    });
  }
}
