import type { Bus } from "../../libs/bus/bus.js";
import { SharedConsumer } from "../../libs/bus/shared-consumer.js";
import { statedPrimaries, type Plan } from "../../libs/core/controller/plan.js";
import { SEVERAL, type Decision, type DecisionBatch, type Note } from "../../libs/protocol/decision.js";
import { FORMAT } from "../../libs/protocol/format.js";
import { partId, type Result } from "../../libs/protocol/result.js";
import { remoteOf } from "../../libs/protocol/shard.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Readiness } from "../../libs/runtime/host/readiness.js";
import { publishWithBackpressure } from "../../libs/runtime/membership/backpressure.js";
import { ControllerFault, type ControllerScope } from "./controller-scope.js";
import type { ResultFollower } from "./feeds/result-follower.js";
import type { Partition, ReadFrom } from "./partitions/partition.js";
import { RunRecorder } from "./run-recorder.js";

const LARGEST_BATCH = 128;
/** Longer than the takeover from a writer that has died. */
const UNANSWERED_AFTER_MS = 5000;

interface Open extends ReadFrom {
  readonly sentAtMs: number;
  /** Of its message, once that is stored. */
  seq?: number;
  /** The last check found it acknowledged and without a result. A second such check takes it for lost. */
  overdue?: true;
}

/** Compaction removes the decisions of a stuck controller, and NATS 2.9 can go on counting those as pending. */
export async function mayBeAnswered(consumer: SharedConsumer, bus: Bus, seq: number): Promise<boolean> {
  return (await consumer.mayAnswer(seq)) && (await bus.decisions.get(seq)) !== undefined;
}

/** Sends one controller's decisions and records to DECISIONS, and waits for the writers' answers. */
export class DecisionChannel {
  readonly known: ResultFollower["known"];
  readonly recorder: RunRecorder;
  readonly #consumer: SharedConsumer;
  readonly #open = new Map<string, Open>();
  #writes: Decision[] = [];

  constructor(
    private readonly scope: ControllerScope,
    private readonly plan: Plan,
    private readonly results: ResultFollower,
    private readonly readiness: Readiness,
    onUncongested: () => void,
  ) {
    this.known = results.known;
    this.#consumer = new SharedConsumer(scope.bus.decisions, plan.name, plan.revision);
    const { clock, signal } = scope;
    signal.addEventListener("abort", () => this.#open.forEach((_, part) => results.expect(plan.name, part)));
    const publish = (records: Decision[], notes: Note[]): Promise<unknown> =>
      new Promise((resolve) => this.#publish("record", records, notes, resolve));
    this.recorder = new RunRecorder({ clock, signal, publish, onUncongested, timing: plan.timing });
  }

  /** Set while writes have waited for an answer for long. */
  get unanswered(): string | undefined {
    const [oldest] = this.#open.values();
    if (!oldest || this.scope.clock.monotonicMs() - oldest.sentAtMs < UNANSWERED_AFTER_MS) return undefined;
    const { name, cluster } = this.plan;
    return `The writes of ${name} get no answer. Check that a writer is running and can reach cluster "${cluster}"`;
  }

  start(): Promise<void> {
    return this.#consumer.ensure();
  }

  /** Resolves with a writer's answer, which is by then in the key's overlay. */
  decide(partition: Partition, decision: Decision): Promise<Result> {
    this.recorder.decided(decision);
    return new Promise((resolve) => {
      if (this.scope.signal.aborted) return;
      const [part, open] = [partId(decision), { ...this.known, sentAtMs: this.scope.clock.monotonicMs() }];
      this.#open.set(part, open);
      partition.openDecisions.add(open);
      this.results.expect(this.plan.name, part, (result, seq) => {
        this.#open.delete(part);
        partition.overlays.add(result, seq);
        partition.openDecisions.delete(open);
        resolve(result);
      });
      const count = this.#writes.push(decision);
      if (count === 1) this.scope.clock.soon(() => this.#sendWrites());
      else if (count >= LARGEST_BATCH) this.#sendWrites();
    });
  }

  /** Throws if a decision will never be answered, as when it was removed from the stream. Call it now and then. */
  async checkForLosses(): Promise<void> {
    const [oldest] = this.#open.values();
    if (oldest?.seq === undefined || (await mayBeAnswered(this.#consumer, this.scope.bus, oldest.seq))) return;
    if (oldest.overdue && this.#open.values().next().value === oldest)
      throw new ControllerFault("One of its decisions was removed before it had a result.");
    oldest.overdue = true;
  }

  #sendWrites(): void {
    const decisions = this.#writes;
    if (decisions.length === 0) return;
    this.#writes = [];
    const opens = decisions.flatMap((decision) => this.#open.get(partId(decision)) ?? []);
    this.#publish("write", decisions, [], (seq) => opens.forEach((open) => (open.seq = seq)));
  }

  #publish(lane: "write" | "record", decisions: Decision[], notes: Note[], onStored: (seq: number) => void): void {
    const { scope, plan, readiness, known } = this;
    const { name: controller, revision, cluster } = plan;
    const { id: worker, generation, bus } = scope.membership;
    const batch: DecisionBatch = {
      v: FORMAT,
      controller,
      revision,
      ...(plan.rosters.some(remoteOf) ? { cluster: SEVERAL, home: cluster } : { cluster }),
      ...statedPrimaries(plan),
      worker,
      generation,
      resultsAfter: known.resultsAfter,
      decisions,
      notes,
    };
    const publishing = publishWithBackpressure(
      bus.decisions,
      readiness,
      subjects.decisions(controller, revision, lane),
      batch,
      { encrypt: plan.sensitive },
    ).then((seq) => {
      known.decisionsAfter = Math.max(known.decisionsAfter, seq);
      onStored(seq);
    });
    scope.spawn(publishing);
  }
}
