import { MANAGER_PREFIX } from "../../protocol/applied.js";
import { isResync, type Cause } from "../../protocol/decision.js";
import { keyOf, parseKey } from "../../protocol/key.js";
import type { Source } from "../../protocol/source.js";
import { STAMP_SKEW_MS } from "./authors.js";
import type { History } from "./history.js";
import { isAt, refIn, sameResource, type ObjectRef } from "./object-name.js";
import type { RecordedRun } from "./recorded-run.js";
import { inputsOf, leadTo, type Lead, type RunInput, type RunInputs } from "./run-inputs.js";
import { summarizeRun, type RunSummary } from "./run-summary.js";
import { storyOf, WRITE_DELAY_MS, type ExplainedChange, type RunLimit, type Story } from "./story.js";

export interface RunLink {
  readonly type: "run";
  readonly run: RunSummary;
  /** The one that the chain follows. If it follows a read that woke nothing, the run's first cause. */
  readonly cause?: Cause;
  /** The events that woke it, and the changes to what it read since its key's last recorded run. */
  readonly inputs: readonly (RunInput & { readonly followed?: true })[];
  /** There may be more of them. */
  readonly moreInputs?: true;
  /** Several things may have led to the write, and the chain goes on with only one. */
  readonly undecided?: true;
  /** Earlier runs, left out of the chain, that only woke the next. */
  readonly repeats: number;
  /** How many of those were folded, and so have no record. */
  readonly folded?: number;
  /** There were more than `repeats`: a worker ended before it had stored its count of folded runs. */
  readonly uncounted?: true;
}

export type Link = { readonly type: "change"; readonly object: ObjectRef; readonly change: ExplainedChange } | RunLink;

/** From an effect back to its cause. */
export interface Chain {
  readonly links: readonly Link[];
  /**
   * `outside`: the last link is a change that no recorded run made. `start`: a first start or new code ran every object.
   * `manual`: `reckon requeue`. `lost`: the log no longer has the next link, or cannot read it. `long`: it goes on.
   * `quarantine`: the run before ended its worker, and so has no record. `enqueue`: the controller's own, from `setup`.
   * `kind`: an optional kind came or went.
   */
  readonly origin: "outside" | "start" | "manual" | "lost" | "long" | "quarantine" | "enqueue" | "kind";
  /**
   * Why it ends early, if that is known. `encrypted`: the next link may be in a record that needs the key.
   * `unanswered`: a write that may have made the change has no result. `limit`: see `runLimit`.
   */
  readonly gap?: "encrypted" | "unanswered" | "limit";
  readonly runLimit?: RunLimit;
}

type Ending = Omit<Chain, "links">;
type Gap = { folded?: number; uncounted?: true };

const MOST_LINKS = 24;
/** How many failed runs in a row are searched for the change that began their work. */
const MOST_TRIES = 8;

/** A run that ends its worker has no ID to be named by. */
const isQuarantine = (cause: Cause | undefined): boolean => cause?.type === "retry" && cause.run === "";

/** Whether the runs after this one may have been folded. */
function mayBeginFold({ record, parts }: RecordedRun): boolean {
  const byTimer = record?.causes.every(({ type }) => type === "requeue" || type === "retry") ?? false;
  const goesOn = record?.outcome.type !== "done" || record.causes.some(isResync);
  return byTimer && goesOn && parts.every(({ writes }) => writes.length === 0);
}

const startOf = ({ record, atMs }: RecordedRun): number => record?.startedAtMs ?? atMs;

function mainCause({ record }: RecordedRun): Cause | undefined {
  return record?.causes.findLast(({ type }) => type === "event") ?? record?.causes[0];
}

/** The cause by which a run took over the unfinished work of the run before. */
function leftOver({ record }: RecordedRun): Cause | undefined {
  return record?.causes.find(({ type }) => type === "conflict" || type === "retry");
}

/**
 * Picks the input that the chain goes on with: one that has a written value or was undone, else the latest event that woke the run.
 * The echoes of the key's own writes come last. Without a lead, the chain follows the run's timer.
 */
function choose(
  { controller, key, record }: RecordedRun,
  inputs: readonly RunInput[],
  written: Lead,
): { lead?: Lead; undecided: boolean; matched?: true } {
  const others = inputs.filter(({ change: { by } }) => by?.controller !== controller || by.key !== key);
  const carrying = others.flatMap((input) => leadTo(written, input) ?? []);
  const likeliest = carrying.findLast(({ input }) => input.woke) ?? carrying.at(-1);
  if (likeliest)
    return { lead: likeliest, matched: true, undecided: carrying.length > 1 || likeliest.input.perhaps === true };

  const input = others.findLast(({ woke }) => woke) ?? inputs.findLast(({ woke }) => woke);
  // A timer that falls due beside an event, or work that was left over, is as good a reason as the event.
  const rivals = (record?.causes ?? []).filter(
    ({ type }) => type !== "event" && (type !== "requeue" || others.length > 0),
  );
  return {
    lead: input && { input, fields: input.change.fields },
    undecided: others.some((other) => other !== input) || (input !== undefined && rivals.length > 0),
  };
}

function endingAt(cause: Cause | undefined): Ending | undefined {
  if (isQuarantine(cause)) return { origin: "quarantine" };
  if (cause?.type === "manual") return { origin: cause.outside ? "enqueue" : "manual" };
  return cause?.type === "start" ? { origin: cause.served === undefined ? "start" : "kind" } : undefined;
}

/** Follows causes from object to object, and reads each object's story once. */
export class CauseTracer {
  readonly #stories = new Map<string, Story>();

  constructor(
    private readonly history: History,
    private readonly sources: ReadonlyMap<string, Source>,
    private readonly untilMs?: number,
  ) {}

  async story(object: ObjectRef, untilMs = this.untilMs): Promise<Story> {
    const id = `${object.apiVersion} ${object.kind} ${keyOf(object)} ${untilMs}`;
    const story = this.#stories.get(id) ?? (await storyOf(this.history, this.sources, object, { untilMs }));
    this.#stories.set(id, story);
    return story;
  }

  /** `first` has the fields to explain. `keptSinceMs`: who made a change before this time is not known. */
  async trace(object: ObjectRef, first: ExplainedChange, keptSinceMs: number): Promise<Chain> {
    const links: Link[] = [];
    let lead: Lead = { input: { object, change: first, woke: false }, fields: first.fields };
    while (links.length < MOST_LINKS) {
      const [seq = 0] = lead.input.change.seqs;
      const story = await this.#storyAround(lead.input.object, lead.input.change.atMs);
      const change = story.changes.find(({ seqs }) => seqs.includes(seq));
      if (!change) return { links, ...this.#lost() };
      const shown = links.length === 0 ? { ...change, fields: first.fields } : change;
      links.push({ type: "change", object: story.object, change: shown });
      const run = story.runs.find(({ id }) => id === change.by?.id);
      const next = run ? await this.#throughRuns(run, lead, links) : this.#noRun(story, change, keptSinceMs);
      if ("origin" in next) return { links, ...next };
      lead = next;
    }
    return { links, origin: "long" };
  }

  /** A story has only the latest runs, so for an earlier moment it is read again, up to then. */
  async #storyAround(object: ObjectRef, atMs: number): Promise<Story> {
    const story = await this.story(object);
    if (!story.runLimit || atMs > story.runLimit.sinceMs + WRITE_DELAY_MS) return story;
    return this.story(object, Math.min(this.untilMs ?? Infinity, atMs + STAMP_SKEW_MS));
  }

  #lost(): Ending {
    const encrypted = this.history.leftOut.some(({ why }) => why === "encrypted");
    return { origin: "lost", ...(encrypted && { gap: "encrypted" }) };
  }

  /** A change came from outside only if no run can have made it. */
  #noRun({ object, runs }: Story, change: ExplainedChange, keptSinceMs: number): Ending {
    const { manager, atMs, type, listed, baseline } = change;
    if (atMs < keptSinceMs || baseline || (listed && type === "create")) return { origin: "lost" };
    if (manager !== undefined && !manager.startsWith(MANAGER_PREFIX)) return { origin: "outside" };
    const unanswered = runs
      .flatMap(({ parts, cluster }) => parts.map((part) => ({ ...part, cluster })))
      .filter((part) => !part.result && part.atMs <= atMs + STAMP_SKEW_MS && part.atMs > atMs - WRITE_DELAY_MS)
      .some(({ writes, cluster }) =>
        writes.some(
          ({ verb, target }) => verb !== "event" && isAt(object, target, cluster) && sameResource(target, object),
        ),
      );
    const blind = this.history.leftOut.some(({ stream }) => stream === "decisions" || stream === "results");
    if (unanswered && !blind) return { origin: "lost", gap: "unanswered" };
    return blind || manager !== undefined ? this.#lost() : { origin: "outside" };
  }

  /** Adds the run, and the runs of its key that led to it. Returns what led to the earliest. */
  async #throughRuns(latest: RecordedRun, written: Lead, links: Link[]): Promise<Lead | Ending> {
    const primary = this.sources.get(latest.primary);
    if (!primary) return this.#lost();
    const { runs, authors, runLimit } = await this.#storyAround(refIn(primary, parseKey(latest.key)), latest.atMs);
    const earlier = new Map(runs.map((run) => [run.id, run]));
    const own = runs
      .filter(({ controller, key }) => controller === latest.controller && key === latest.key)
      .sort((a, b) => startOf(a) - startOf(b));
    const lastBefore = (run: RecordedRun): RecordedRun | undefined =>
      own.findLast((one) => one.record && startOf(one) < startOf(run));
    /** The recorded run that led to this one. What lies between the two is added to `gap`. */
    const before = (run: RecordedRun, gap: Gap, cause = mainCause(run)): RecordedRun | undefined => {
      if (!cause || !("run" in cause) || isQuarantine(cause)) return undefined;
      let found = earlier.get(run.folded?.after ?? cause.run);
      if (run.folded) gap.folded = (gap.folded ?? 0) + run.folded.runs;
      else if (!found && cause.type !== "conflict") {
        const last = lastBefore(run);
        if (last && earlier.has(last.id) && mayBeginFold(last)) [found, gap.uncounted] = [last, true];
      }
      if (found) earlier.delete(found.id);
      return found;
    };

    const known = new Map<RecordedRun, RunInputs>();
    const newTo = async (run: RecordedRun): Promise<RunInputs> => {
      const found = known.get(run) ?? (await inputsOf(this.history, this.sources, authors, run, lastBefore(run)));
      known.set(run, found);
      return found;
    };
    /** Whether one of the failed runs before this one had an input with the written value. */
    const beganEarlier = async (run: RecordedRun, tries = MOST_TRIES): Promise<boolean> => {
      const cause = tries > 0 ? leftOver(run) : undefined;
      const failed = cause && "run" in cause ? earlier.get(run.folded?.after ?? cause.run) : undefined;
      if (!failed) return false;
      return choose(failed, (await newTo(failed)).inputs, written).matched ?? beganEarlier(failed, tries - 1);
    };

    for (let run: RecordedRun | undefined = latest; run;) {
      const { inputs, incomplete } = await newTo(run);
      const choice = choose(run, inputs, written);
      const resumes: boolean = !choice.matched && (await beganEarlier(run));
      const { lead, undecided }: typeof choice = resumes ? { undecided: false } : choice;
      const woke: Cause | undefined = run.record?.causes.find(
        (one) => "seq" in one && lead?.input.change.seqs.includes(one.seq),
      );
      const cause: Cause | undefined = resumes ? leftOver(run) : (woke ?? mainCause(run));
      const isRepeat = (other?: Cause): boolean => other?.type === cause?.type && !isQuarantine(other);
      const gap: Gap = {};
      let [previous, recorded]: [RecordedRun | undefined, number] = [lead ? undefined : before(run, gap, cause), 0];
      for (; previous && isRepeat(mainCause(previous)); recorded++) {
        // A run that met the written value is no mere repeat, as when a poll that wrote nothing had read it.
        if (recorded < MOST_TRIES && choose(previous, (await newTo(previous)).inputs, written).matched) break;
        previous = before(previous, gap);
      }
      links.push({
        type: "run",
        run: summarizeRun(run, this.sources),
        cause,
        inputs: inputs.map((input) => (input === lead?.input ? { ...input, followed: true } : input)),
        ...(incomplete && { moreInputs: true }),
        ...((undecided || (incomplete && inputs.length > 0)) && { undecided: true }),
        repeats: recorded + (gap.folded ?? 0),
        ...gap,
      });
      const next = lead ?? endingAt(cause);
      if (next) return next;
      if (!cause || !("run" in cause)) return this.#lost();
      if (links.length >= MOST_LINKS) return { origin: "long" };
      run = previous;
    }
    return runLimit ? { origin: "long", gap: "limit", runLimit } : this.#lost();
  }
}
