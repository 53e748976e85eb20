import type { Plan } from "../../core/controller/plan.js";
import type { Config } from "../../runtime/config/config.js";
import type { History } from "../history/history.js";
import { behaviourDifferences } from "./base/behaviour.js";
import { definitionDifferences } from "./base/definitions.js";
import { webhookDifferences } from "./base/webhooks.js";
import { changesIn } from "./changes.js";
import { EffectResults } from "./effect-results.js";
import { failingIn, neverSettlingIn, summaryOf, unansweredIn } from "./keys.js";
import type { PlannedWorker } from "./planned-worker.js";
import { Rehearsal } from "./rehearsal.js";
import { ACTIONS, type BaseDifference, type PlanReport } from "./report.js";
import { takeSnapshot, type Snapshot } from "./snapshot.js";

type Code = Pick<Config, "plans" | "modules">;

export type PlanProgress =
  | { readonly stage: "reading"; readonly objects: number }
  | { readonly stage: "new" | "base"; readonly runs: number; readonly queued: number };

export interface PlanOptions {
  /** The old configuration. */
  readonly base?: Code;
  /** What differs in the rights and the CRDs of the two. */
  readonly manifestDifferences?: readonly BaseDifference[];
  /** Only these controllers are run. */
  readonly only?: readonly string[];
  readonly onProgress?: (progress: PlanProgress) => void;
}

const workerOf = (rehearsal: Rehearsal | undefined, name: string): PlannedWorker | undefined =>
  rehearsal?.workers.find(({ plan }) => plan.name === name);

function lockedTimers({ leftOut }: History, controller: string): string[] {
  const isLocked = leftOut.some(
    ({ stream, name, why }) => stream === "timers" && name === controller && why === "encrypted",
  );
  return isLocked ? ["its timers are encrypted. Give the key with --key-file, or export with --stand-ins"] : [];
}

async function differencesOf(
  [base, code]: readonly [Code, Code],
  [before, after]: readonly [Rehearsal, Rehearsal],
  snapshot: Snapshot,
): Promise<BaseDifference[]> {
  const all: BaseDifference[] = [];
  for (const controller of new Set([...after.workers, ...before.workers].map(({ plan }) => plan.name))) {
    const [old, now] = [workerOf(before, controller), workerOf(after, controller)];
    const found =
      old && now
        ? [
            ...definitionDifferences(
              { plan: old.plan, module: base.modules?.get(controller) },
              { plan: now.plan, module: code.modules?.get(controller) },
            ),
            ...behaviourDifferences(old, now),
          ]
        : [{ type: "controller" as const, summary: old ? "It is removed, so its keys run no more" : "It is new" }];
    for (const one of [...found, ...(await webhookDifferences(old?.plan, now?.plan, snapshot))])
      all.push({ controller, ...one });
  }
  return all;
}

/** Runs the code on every key as the cluster is now, until nothing changes. It writes nothing and runs no effect. */
export async function planDeploy(history: History, code: Code, options: PlanOptions = {}): Promise<PlanReport> {
  const startedAtMs = performance.now();
  const { base, only, onProgress } = options;
  const isChosen = ({ name }: Plan): boolean => only?.includes(name) !== false;
  const chosen = [...code.plans, ...(base?.plans ?? [])].filter(isChosen);
  const snapshot = await takeSnapshot(history, chosen, (objects) => onProgress?.({ stage: "reading", objects }));
  const effects = new EffectResults(history, snapshot.memos);
  const rehearse = ({ plans }: Code, stage: "new" | "base"): Promise<Rehearsal> =>
    new Rehearsal(plans.filter(isChosen), snapshot, effects, {
      others: plans.filter((plan) => !isChosen(plan)),
      onRun: onProgress && ((progress) => onProgress({ stage, ...progress })),
    }).play();
  const after = await rehearse(code, "new");
  const before = base && (await rehearse(base, "base"));

  const each = <T>(find: (worker: PlannedWorker, old: PlannedWorker | undefined, name: string) => T[]): T[] =>
    after.workers.flatMap((worker) => find(worker, workerOf(before, worker.plan.name), worker.plan.name));
  const changes = changesIn(after, before);
  const findings = {
    changes,
    failing: each((worker, old, name) => failingIn(worker, old, snapshot.timers.get(name))),
    neverSettling: each(neverSettlingIn),
    unanswered: each(unansweredIn),
    gaps: each(({ triggerErrors }, _, controller) =>
      [...(after.gaps.get(controller) ?? []), ...triggerErrors, ...lockedTimers(history, controller)].map(
        (problem) => ({ controller, problem }),
      ),
    ),
    ...(base &&
      before && {
        differences: [
          ...(await differencesOf([base, code], [before, after], snapshot)),
          ...(options.manifestDifferences ?? []),
        ],
      }),
  };
  const countOf = (action: string): number =>
    changes.reduce((sum, group) => sum + (group.action === action ? group.objects.length : 0), 0);
  return {
    ok: Object.values(findings).every((found) => found.length === 0),
    installation: history.log.installation,
    atMs: snapshot.nowMs,
    unwatchedSinceMs: snapshot.unwatchedSinceMs,
    standIns: history.log.standIns,
    counts: Object.fromEntries(ACTIONS.map((action) => [action, countOf(action)])) as PlanReport["counts"],
    ...findings,
    controllers: each((worker, old, name) => [
      {
        ...summaryOf(worker, snapshot.timers.get(name)),
        deployedRevisions: [...(snapshot.revisions.get(name) ?? [])],
        baseRevision: old?.plan.revision,
      },
    ]),
    otherControllers: [...snapshot.revisions.keys()].filter((name) => !workerOf(after, name)).sort(),
    leftOut: history.leftOut,
    elapsedMs: Math.round(performance.now() - startedAtMs),
  };
}
