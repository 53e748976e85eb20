// What a rehearsal found out about the keys.
import { primaryFor } from "../../core/controller/plan.js";
import { parseKey } from "../../protocol/key.js";
import type { Timer } from "../../protocol/timer.js";
import { diffValues } from "../history/diff.js";
import { concealedIn, hidesInEffect } from "../history/mask.js";
import { refIn, type ObjectRef } from "../history/object-name.js";
import { generalised, groupsOf } from "./alike.js";
import type { KeyOutcome, PlannedWorker } from "./planned-worker.js";
import type { ControllerSummary, KeyGroup } from "./report.js";

type Finding = Pick<KeyGroup, "reason" | "fields">;
type Timers = ReadonlyMap<string, Timer> | undefined;

export const refFor = ({ plan }: PlannedWorker, key: string): ObjectRef =>
  refIn(primaryFor(plan, key).source, parseKey(key));

const errorOf = (outcome: KeyOutcome | undefined): string | undefined =>
  outcome?.step && !outcome.unanswered && "error" in outcome.step ? outcome.step.error : undefined;

function grouped(
  worker: PlannedWorker,
  base: PlannedWorker | undefined,
  find: (outcome: KeyOutcome, key: string) => Finding | undefined,
): KeyGroup[] {
  const found = [...worker.outcomes].flatMap(([key, outcome]) => {
    const [finding, old] = [find(outcome, key), base?.outcomes.get(key)];
    return finding ? { key, finding, alsoByBase: old !== undefined && find(old, key)?.reason === finding.reason } : [];
  });
  found.sort((a, b) => (a.key < b.key ? -1 : 1));
  const likeness = ({ key, finding, alsoByBase }: (typeof found)[number]): string =>
    generalised(
      JSON.stringify([finding.reason, finding.fields?.map(({ field }) => field), alsoByBase]),
      key.split("/"),
    );
  return groupsOf(found, likeness).map((group) => ({
    controller: worker.plan.name,
    ...group[0].finding,
    ...(group[0].alsoByBase && { alsoByBase: true }),
    objects: group.map(({ key }) => refFor(worker, key)),
  }));
}

export function failingIn(worker: PlannedWorker, base: PlannedWorker | undefined, timers: Timers): KeyGroup[] {
  return grouped(worker, base, (outcome, key) => {
    const reason = errorOf(outcome);
    return reason !== undefined && timers?.get(key)?.error === undefined ? { reason } : undefined;
  });
}

export function neverSettlingIn(worker: PlannedWorker, base: PlannedWorker | undefined): KeyGroup[] {
  return grouped(worker, base, ({ restless, step }) => {
    if (!restless) return undefined;
    if (step?.type !== "again") return { reason: "writes keep causing further runs" };
    return {
      reason: step.cause === "conflict" ? "its writes keep conflicting" : "it keeps asking to run again at once",
    };
  });
}

export function unansweredIn(worker: PlannedWorker, base: PlannedWorker | undefined): KeyGroup[] {
  const { sensitive } = worker.plan;
  return grouped(worker, base, ({ unanswered, reverted, hidden }) => {
    const { reason, call } = unanswered ?? reverted ?? {};
    if (reason === undefined || !call) return reason === undefined ? undefined : { reason };
    const { last = { ...call, input: undefined, hidden: [] } } = call;
    const concealed = concealedIn(sensitive, hidden, last.hidden);
    const hides = hidesInEffect({ public: call.public && last.public }, sensitive, concealed);
    return { reason, fields: diffValues({ input: last.input }, { input: call.input }, hides) };
  });
}

export function summaryOf(worker: PlannedWorker, timers: Timers): Omit<ControllerSummary, "deployedRevisions"> {
  const outcomes = [...worker.outcomes];
  const count = (test: (outcome: KeyOutcome, key: string) => unknown): number =>
    outcomes.filter(([key, outcome]) => test(outcome, key)).length;
  const tally = (namesOf: (outcome: KeyOutcome) => Iterable<string>): Record<string, number> => {
    const names = outcomes.flatMap(([, outcome]) => [...new Set(namesOf(outcome))]);
    return Object.fromEntries(groupsOf(names, String).map((group) => [group[0], group.length]));
  };
  const failed = (key: string): boolean => timers?.get(key)?.error !== undefined;
  return {
    name: worker.plan.name,
    revision: worker.plan.revision,
    keys: outcomes.length,
    runs: outcomes.reduce((sum, [, { runs }]) => sum + runs, 0),
    ignored: worker.ignored.size,
    stillFailing: count((outcome, key) => failed(key) && errorOf(outcome) !== undefined),
    recovered: count((outcome, key) => failed(key) && !outcome.unanswered && errorOf(outcome) === undefined),
    lastSeen: count(({ lastSeen }) => lastSeen),
    effects: tally(({ effects }) => effects.values()),
    events: tally(({ events }) => events),
  };
}
