import type { Counter } from "prom-client";
import { describeObject } from "../../libs/inspect/history/object-name.js";
import type { RecordedRun } from "../../libs/inspect/history/recorded-run.js";
import type { Difference } from "../../libs/inspect/replay/compare.js";
import type { SimulatedRun } from "../../libs/inspect/replay/replay-worker.js";
import type { Finding } from "../../libs/inspect/replay/replayer.js";
import { counter } from "../../libs/platform/metrics.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";

type Verdict = Finding["type"] | "simulated" | "folded";

function inBrief({ writes, droppedEffects = [], changedEffects = [], outcome }: Difference): string {
  const told = [
    ...writes.map(({ type, description }) => `${type} write (${description})`),
    ...droppedEffects.map((name) => `dropped effect ${name}`),
    ...changedEffects.map(({ name }) => `changed effect ${name}`),
  ];
  return [
    ...told.slice(0, 3),
    ...(told.length > 3 ? [`${told.length - 3} more`] : []),
    ...(outcome ? ["another outcome"] : []),
  ].join(", ");
}

/** Logs and counts what the shadow finds. */
export class Findings {
  readonly #runs: Counter;
  readonly #totals: Record<Verdict, number> = {
    same: 0,
    different: 0,
    unanswerable: 0,
    skipped: 0,
    simulated: 0,
    folded: 0,
  };

  constructor(private readonly context: Pick<ServiceContext, "log" | "metrics">) {
    const help = "Runs that the dry run has made, by how they compare with the live ones.";
    this.#runs = counter(context.metrics, "reckon_dry_runs_total", help, ["controller", "verdict"]);
  }

  replayed({ controller, key, id: run, folded }: RecordedRun, finding: Finding): void {
    const { log } = this.context;
    this.#count(controller, finding.type);
    if (folded) this.#count(controller, "folded", folded.runs);
    if (finding.type === "unanswerable")
      log.warn({ controller, key, run }, `The record has no answer: ${finding.reason}`);
    if (finding.type !== "different") return;
    const { type, ...difference } = finding;
    log.warn({ controller, key, run, ...difference }, `Would decide otherwise: ${inBrief(difference)}`);
  }

  simulated(simulated: SimulatedRun): void {
    const { controller, object, writes, outcome, unanswerable, repeat } = simulated;
    this.#count(controller, "simulated");
    const failed = outcome?.type !== "done" && outcome?.type !== "requeue";
    if (repeat || (writes.length === 0 && !failed)) return;
    this.context.log.info(
      {
        controller,
        key: simulated.key,
        writes: writes.map(({ description, fields }) => ({ description, fields })),
        outcome,
        unanswerable,
      },
      `Would run for ${describeObject(object)}: ${writes.map(({ description }) => description).join(", ") || "no write"}`,
    );
  }

  summarize(): void {
    this.context.log.info(this.#totals, "The dry run has ended");
  }

  #count(controller: string, verdict: Verdict, runs = 1): void {
    this.#totals[verdict] += runs;
    this.#runs.inc({ controller, verdict }, runs);
  }
}
