import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../libs/platform/error-message.js";
import { kinds } from "../../libs/sdk/index.js";
import { startStack, type LocalStack } from "../../libs/tooling/stack/index.js";
import { Chores } from "./drills/chores.js";
import { playDrill } from "./drills/index.js";
import { Editor } from "./editor.js";
import { describeFault, inflict } from "./faults.js";
import { Fleet } from "./fleet.js";
import { HistoryCheck, type SeenVersion } from "./history-check.js";
import { Chore, crdOf, CRDS, Errand, NAMESPACE } from "./kinds.js";
import { Recorder } from "./recorder.js";
import { checkRest } from "./rest-check.js";
import type { Act, Fault } from "./schedule.js";
import type { Violation } from "./violation.js";

export interface RunOptions {
  readonly seed: number;
  readonly acts: readonly Act[];
  /** How long convergence may take after each act. */
  readonly settleMs: number;
  readonly logDir: string;
  /** The `reckon` command of another build, which the services start with. */
  readonly main?: string;
  readonly say: (text: string) => void;
}

export interface Verdict {
  readonly violations: readonly Violation[];
  readonly counts: Readonly<Record<"faults" | "accepted" | "failed" | "versions" | "gaps", number>>;
}

/** Objects exist, and work is under way, before an act's first fault. */
const LEAD_IN_MS = 1500;

async function play({ opening, faults, lengthMs }: Act, cause: (fault: Fault) => Promise<void>): Promise<void> {
  await sleep(LEAD_IN_MS);
  if (opening) await cause(opening);
  const startedAtMs = Date.now();
  const lanes = new Map<string, Promise<void>>();
  for (const fault of faults) {
    const next = async (): Promise<void> => {
      await sleep(Math.max(0, startedAtMs + fault.atMs - Date.now()));
      await cause(fault);
    };
    lanes.set(fault.lane, (lanes.get(fault.lane) ?? Promise.resolve()).then(next));
  }
  await Promise.all([...lanes.values(), sleep(lengthMs)]);
}

/** What is still wrong when the time is up, or nothing as soon as all is well. */
async function settle(fleet: Fleet, recorder: Recorder, limitMs: number): Promise<Violation[]> {
  const deadlineMs = Date.now() + limitMs;
  for (; ; await sleep(500)) {
    const { objects, recorded } = await recorder.snapshot();
    const down = [...fleet.crashes, ...(await fleet.problems())].map((detail): Violation => ({
      rule: "service down",
      detail,
    }));
    const wrong = [...down, ...checkRest(objects, fleet.release)];
    const isOver = Date.now() > deadlineMs || fleet.crashes.length > 0;
    if (wrong.length === 0 ? recorded : isOver) return wrong;
    if (isOver) throw new Error("The recorder has not seen the latest versions, so it cannot judge them.");
  }
}

/** One line for each version, without the parts that are large and say nothing. */
const lineFor = (seen: SeenVersion): string =>
  `${JSON.stringify({ time: Date.now(), ...seen }, (key, value: unknown) => (["padding", "managedFields"].includes(key) ? undefined : value))}\n`;

async function runOn(stack: LocalStack, fleet: Fleet, options: RunOptions, signal: AbortSignal): Promise<Verdict> {
  const { seed, acts, settleMs, logDir, say } = options;
  const history = new HistoryCheck();
  const see = (seen: SeenVersion): void => {
    history.see(seen);
    appendFileSync(join(logDir, "versions.log"), lineFor(seen));
  };
  const recorder = new Recorder(stack.kube.kubeconfig, see, signal);
  const editor = new Editor(stack.kube.api, seed, () => recorder.known(kinds.ConfigMap));
  let faults = 0;
  const cause = async (fault: Fault): Promise<void> => {
    const name = describeFault(fault, fleet);
    faults++;
    say(name);
    const remark = await inflict(fault, stack, fleet).catch((error: unknown) => {
      throw new Error(`Could not cause "${name}": ${messageOf(error)}`, { cause: error });
    });
    say(`  over: ${name}${remark ? `; ${remark}` : ""}`);
  };
  const drill = async ({ kind, choice }: NonNullable<Act["drill"]>): Promise<Violation[]> => {
    faults++;
    say(`${kind}, variant ${choice}`);
    return playDrill(kind, { stack, fleet, choice, limitMs: settleMs, say });
  };

  let unsettled = await settle(fleet, recorder, settleMs);
  for (const [index, act] of acts.entries()) {
    if (unsettled.length + history.violations.length > 0) break;
    say(`Act ${index + 1} of ${acts.length}`);
    const over = new AbortController();
    const editing = editor.run(index, act.lengthMs, over.signal);
    const broken = await (act.drill ? drill(act.drill) : play(act, cause)).finally(() => over.abort());
    await editing;
    if (broken?.length) {
      unsettled = broken;
      break;
    }
    await editor.releaseDeleted();
    say("All faults are over. Waiting for convergence");
    unsettled = await settle(fleet, recorder, settleMs);
  }
  return {
    violations: [...history.violations, ...unsettled],
    counts: { faults, ...editor.counts, ...recorder.counts },
  };
}

/** Plays the acts on a fresh stack, and stops after the first one that breaks a rule. */
export async function runChaos(options: RunOptions): Promise<Verdict> {
  // With its watch cache the API server expires watches at each restart; without, the recorder misses next to nothing.
  const apiServerFlags = options.seed % 2 === 1 ? ["--watch-cache=false"] : [];
  const drills = options.acts.some(({ drill }) => drill);
  const crds = [...CRDS, ...(drills ? [Chore, Errand].map(crdOf) : [])];
  const stack = await startStack({ kube: { crds, apiServerFlags } });
  const ended = new AbortController();
  let fleet: Fleet | undefined;
  try {
    await stack.kube.api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: NAMESPACE } });
    if (drills) await Chores.prepare(stack.kube);
    fleet = await Fleet.start(stack, { ...options, drills });
    return await runOn(stack, fleet, options, ended.signal);
  } finally {
    ended.abort();
    writeFileSync(join(options.logDir, "nats-server.log"), stack.nats.process.output);
    await fleet?.stop();
    await stack.stop();
  }
}
