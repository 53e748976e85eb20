// What the keys do otherwise under the new code, besides their writes.
import { formatDuration } from "../../../sdk/duration.js";
import { groupsOf } from "../alike.js";
import { refFor } from "../keys.js";
import type { KeyOutcome, PlannedWorker } from "../planned-worker.js";
import type { BaseDifference } from "../report.js";

type Found = Omit<BaseDifference, "controller">;
type Note = Pick<Found, "type" | "summary">;

/** The two rehearsals' clocks can be this far apart, and so can a delay that is counted to a time of day. */
const SLACK_MS = 11_000;

function delayOf({ step }: KeyOutcome): number | undefined {
  return step?.type === "sleep" ? step.delayMs : undefined;
}

function requeueNote(old: KeyOutcome, now: KeyOutcome): Note[] {
  const [was, is] = [delayOf(old), delayOf(now)];
  const hasFailed = [old, now].some(({ step, restless }) => restless || (step && "error" in step));
  const isNear = was !== undefined && is !== undefined && Math.abs(was - is) < Math.min(SLACK_MS, was / 20);
  if (hasFailed || was === is || isNear) return [];
  const text = (delayMs: number | undefined): string => (delayMs === undefined ? "none" : formatDuration(delayMs));
  return [{ type: "requeue", summary: `The requeue was ${text(was)}, and would be ${text(is)}` }];
}

function notesOn(old: KeyOutcome, now: KeyOutcome): Note[] {
  if (old.unanswered || now.unanswered) return [];
  const only = (a: KeyOutcome, b: KeyOutcome): string[] =>
    [...a.effects].flatMap(([id, name]) => (b.effects.has(id) ? [] : name));
  return [
    ...requeueNote(old, now),
    ...[...new Set(only(old, now))].map((name): Note => ({
      type: "effect",
      summary: `A call of the effect "${name}" is no longer made`,
    })),
    ...[...new Set(only(now, old))].map((name): Note => ({
      type: "effect",
      summary: `The effect "${name}" is called where it was not`,
    })),
    ...[...now.events].flatMap((event): Note[] =>
      old.events.has(event) ? [] : [{ type: "event", summary: `It records a new Event: ${event}` }],
    ),
  ];
}

function startNote(old: PlannedWorker, now: PlannedWorker, key: string): Note[] {
  const [was, is] = [old, now].map(({ started, ignored }) =>
    started.has(key) ? "run at a start" : ignored.has(key) ? "are not run" : "wait for a timer or an edit",
  );
  const isKnown = [old, now].every(({ outcomes, ignored }) => outcomes.has(key) || ignored.has(key));
  return was === is || !isKnown ? [] : [{ type: "trigger", summary: `Keys ${is}, that under the old code ${was}` }];
}

export function behaviourDifferences(old: PlannedWorker, now: PlannedWorker): Found[] {
  const notes = [...new Set([...old.outcomes.keys(), ...now.outcomes.keys()])].sort().flatMap((key) => {
    const [was, is] = [old.outcomes.get(key), now.outcomes.get(key)];
    return [...startNote(old, now, key), ...(was && is ? notesOn(was, is) : [])].map((note) => ({ key, note }));
  });
  // Delays are often worked out for each key, so all that have changed are one finding, told by its first key.
  return groupsOf(notes, ({ note }) => (note.type === "requeue" ? "" : note.summary)).map((group) => ({
    ...group[0].note,
    objects: group.map(({ key }) => refFor(now, key)),
  }));
}
