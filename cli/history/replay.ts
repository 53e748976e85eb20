import type { Plan } from "../../libs/core/controller/plan.js";
import type { History } from "../../libs/inspect/history/history.js";
import { describeObject, findObject, isAt, sameResource } from "../../libs/inspect/history/object-name.js";
import { replay } from "../../libs/inspect/replay/replay.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import { parseKey } from "../../libs/protocol/key.js";
import { loadConfig } from "../../libs/runtime/config/config.js";
import { DEFAULT_CONFIG } from "../flags.js";
import type { ViewFlags } from "./flags.js";
import { withLog } from "./open-log.js";
import { Progress } from "./progress.js";
import { replayEvents, type Selection } from "./replay-events.js";
import { counted, print, printJson } from "./text/lines.js";
import { reportLines } from "./text/replay-report.js";
import { containing, plansNamed } from "./user-code.js";

export interface ReplayFlags extends ViewFlags {
  readonly controller?: string[];
  readonly revision?: string;
  readonly events?: boolean;
}

const mayHaveKeysIn = ({ primary: { source } }: Plan, cluster: string): boolean =>
  source.cluster === cluster || (source.across === "fleet" && cluster !== "default");

async function select(
  history: History,
  all: readonly Plan[],
  name: string | undefined,
  flags: ReplayFlags,
): Promise<Selection> {
  const { namespace } = flags;
  if (name === undefined) {
    const plans = all.filter((plan) => flags.cluster === undefined || mayHaveKeysIn(plan, flags.cluster));
    if (plans.length === 0) throw new UsageError(`No controller is on the cluster "${flags.cluster}".`);
    const wantsKey = (key: string): boolean => {
      const { cluster = flags.cluster, namespace: own } = parseKey(key);
      return (namespace ?? own) === own && (flags.cluster ?? cluster) === cluster;
    };
    return { plans, wantsKey: (namespace ?? flags.cluster) === undefined ? undefined : wantsKey };
  }
  const object = await findObject(history, { ...flags, object: name });
  const plans = all.filter((plan) => mayHaveKeysIn(plan, object.cluster) && sameResource(plan.primary.source, object));
  if (plans.length === 0)
    throw new UsageError(
      `No chosen controller has ${describeObject(object)} as its \`for\` object. Name its owner instead.`,
    );
  return { plans, wantsKey: (key) => isAt(object, parseKey(key), object.cluster) };
}

export async function runReplay(name: string | undefined, flags: ReplayFlags): Promise<void> {
  const file = flags.config ?? DEFAULT_CONFIG;
  const named = plansNamed((await loadConfig(file)).plans, flags.controller, file);
  await withLog(flags, async (log) => {
    const selection = await select(log.history, named, name, flags);
    if (flags.events) return containing(() => replayEvents(log, selection, flags));
    const progress = new Progress();
    const report = await containing(() =>
      replay(log.history, selection.plans, {
        ...log.range,
        wantsKey: selection.wantsKey,
        revision: flags.revision,
        onProgress: ({ runs, different, fraction }) =>
          progress.update(fraction, () => `${counted(runs, "run")} replayed, ${different} different`),
      }),
    ).finally(() => progress.clear());
    if (!report.ok) process.exitCode = 1;
    if (flags.json) printJson(report);
    else print(reportLines(report, flags));
  });
}
