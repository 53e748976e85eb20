// What a plan comes to, and what it rests on.
import { groupsOf } from "../../../libs/inspect/plan/alike.js";
import type { ChangeGroup, ControllerSummary, KeyGroup, PlanReport } from "../../../libs/inspect/plan/report.js";
import { counted } from "../text/lines.js";
import { fullTime } from "../text/times.js";
import { countedKind } from "./sections.js";

const sizeOf = (groups: readonly (ChangeGroup | KeyGroup)[]): number =>
  groups.reduce((sum, { objects }) => sum + objects.length, 0);

const kindsIn = (groups: readonly ChangeGroup[]): string =>
  groupsOf(groups, ({ kind }) => kind)
    .map((alike) => countedKind(sizeOf(alike), alike[0].kind))
    .join(", ");

const present = (sentences: readonly (string | false)[]): string[] => sentences.flatMap((one) => one || []);

/** What a reviewer must not miss. */
export function warningsOf(report: PlanReport): string[] {
  const { changes, failing, neverSettling, unanswered, gaps, controllers, differences } = report;
  const isChanged = controllers.some(({ revision, deployedRevisions }) => !deployedRevisions.includes(revision));
  const deleted = changes.filter(({ action }) => action === "delete" || action === "replace");
  const restarted = changes.filter(({ restartsPods }) => restartsPods);
  return present([
    deleted.length > 0 && `Deletes ${kindsIn(deleted)}.`,
    restarted.length > 0 && `Restarts the Pods of ${kindsIn(restarted)}.`,
    failing.length > 0 && `${counted(sizeOf(failing), "key")} would begin to fail.`,
    neverSettling.length > 0 && `${counted(sizeOf(neverSettling), "key")} would never settle.`,
    unanswered.length > 0 && `${counted(sizeOf(unanswered), "key")} cannot be answered, and may do more than is shown.`,
    gaps.length > 0 && `Not examined in full: ${[...new Set(gaps.map(({ controller }) => controller))].join(", ")}.`,
    isChanged &&
      !differences &&
      "Without --base, triggers, effect functions, webhooks, rights and CRDs are not compared.",
  ]);
}

export function verdictOf({ ok, counts, controllers, differences = [] }: PlanReport): string {
  const keys = counted(
    controllers.reduce((sum, one) => sum + one.keys, 0),
    "key",
  );
  if (ok) return `No changes, on ${keys}.`;
  const count = (value: number): string => value.toLocaleString("en");
  const parts = present([
    `${count(counts.create)} to create`,
    `${count(counts.update)} to change`,
    `${count(counts.delete)} to delete`,
    counts.replace > 0 && `${count(counts.replace)} to replace`,
    counts.write > 0 && `${count(counts.write)} to write with an unknown result`,
  ]);
  return `Plan: ${parts.join(", ")}, on ${keys}.${differences.length > 0 ? ` ${counted(differences.length, "difference")} from the base.` : ""}`;
}

function remarksOn(one: ControllerSummary): string[] {
  const { name, deployedRevisions: deployed, baseRevision } = one;
  const listed = (tally: Readonly<Record<string, number>>): string =>
    Object.entries(tally)
      .map(([what, keys]) => `${what} (${counted(keys, "key")})`)
      .join(", ");
  return present([
    one.stillFailing > 0 && `still failing: ${counted(one.stillFailing, "key")}`,
    one.recovered > 0 && `no longer failing: ${counted(one.recovered, "key")}`,
    one.ignored > 0 && `its triggers accept no event of ${counted(one.ignored, "object")}`,
    listed(one.effects) && `effects answered by their last recorded results: ${listed(one.effects)}`,
    one.lastSeen > 0 && `objects that no watch covers are taken as last seen, for ${counted(one.lastSeen, "key")}`,
    listed(one.events) && `Events: ${listed(one.events)}`,
    baseRevision !== undefined &&
      deployed.length > 0 &&
      !deployed.includes(baseRevision) &&
      `the base has revision ${baseRevision}, and what is deployed is ${deployed.join(" and ")}`,
  ]).map((remark) => `${name}: ${remark}.`);
}

export function remarksOf(report: PlanReport): string[] {
  const { installation, atMs, unwatchedSinceMs, standIns, controllers, otherControllers } = report;
  return present([
    `Planned on ${installation} as of ${fullTime(atMs)}.`,
    unwatchedSinceMs !== undefined &&
      `No watcher was running. Changes since ${fullTime(unwatchedSinceMs)} are not known.`,
    standIns === true && "Secrets have stand-in values, so what code works out from one differs from the cluster's.",
    ...controllers.flatMap(remarksOn),
    otherControllers.length > 0 && `Also deployed, and not planned: ${otherControllers.join(", ")}.`,
  ]);
}
