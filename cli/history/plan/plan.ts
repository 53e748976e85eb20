import { existsSync } from "node:fs";
import { planDeploy, type PlanProgress } from "../../../libs/inspect/plan/plan.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import { UsageError } from "../../../libs/platform/usage-error.js";
import { loadConfig } from "../../../libs/runtime/config/config.js";
import { manifestDifferences } from "../../../libs/tooling/manifests/differences.js";
import { DEFAULT_CONFIG } from "../../flags.js";
import type { LogFlags } from "../flags.js";
import { withLog } from "../open-log.js";
import { Progress } from "../progress.js";
import { counted, print, printJson } from "../text/lines.js";
import { containing, plansNamed } from "../user-code.js";
import { planLines, planMarkdown } from "./formats.js";

export interface PlanFlags extends LogFlags {
  readonly base?: string;
  readonly controller?: string[];
  readonly markdown?: boolean;
  readonly full?: boolean;
}

function show(progress: Progress, now: PlanProgress): void {
  if (now.stage === "reading") return progress.update(0, () => `${counted(now.objects, "object")} read`);
  const { stage, runs, queued } = now;
  const text = (): string =>
    `${counted(runs, "run")} of the ${stage === "new" ? "new" : "old"} code, ${queued.toLocaleString("en")} queued`;
  progress.update(runs / (runs + queued), text);
}

async function showPlan(flags: PlanFlags): Promise<void> {
  const file = flags.config ?? DEFAULT_CONFIG;
  const config = await loadConfig(file);
  if (flags.base !== undefined && !existsSync(flags.base))
    throw new UsageError(`${flags.base}: no such file. Give --base the configuration file of the deployed code.`);
  const base = flags.base === undefined ? undefined : await loadConfig(flags.base);
  const only = flags.controller && plansNamed(config.plans, flags.controller, file).map(({ name }) => name);
  const chosen = (plans: readonly Plan[]): Plan[] => plans.filter(({ name }) => only?.includes(name) !== false);
  const manifests = base && manifestDifferences(chosen(base.plans), chosen(config.plans));
  await withLog(flags, async ({ history }) => {
    const progress = new Progress();
    const options = {
      base,
      only,
      manifestDifferences: manifests,
      onProgress: (now: PlanProgress) => show(progress, now),
    };
    const report = await planDeploy(history, config, options).finally(() => progress.clear());
    if (!report.ok) process.exitCode = 1;
    if (flags.json) printJson(report);
    else if (flags.markdown) process.stdout.write(planMarkdown(report, flags));
    else print(planLines(report, flags));
  });
}

export const runPlan = (flags: PlanFlags): Promise<void> => containing(() => showPlan(flags));
