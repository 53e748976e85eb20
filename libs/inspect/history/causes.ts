import { isResync, type Cause } from "../../protocol/decision.js";
import { objectEventSchema } from "../../protocol/event.js";
import { keyOf, parseKey } from "../../protocol/key.js";
import type { Source } from "../../protocol/source.js";
import type { History } from "./history.js";
import { refIn, type ObjectRef } from "./object-name.js";
import type { RecordedRun } from "./recorded-run.js";
import { summarizeRun, type RunSummary } from "./run-summary.js";
import { storyOf, type ExplainedChange, type Story } from "./story.js";

export type Link =
  | { readonly type: "change"; readonly object: ObjectRef; readonly change: ExplainedChange }
  | {
      readonly type: "run";
      readonly run: RunSummary;
      /** The one that the chain follows. */
      readonly cause?: Cause;
      /** Earlier runs, left out of the chain, that only woke the next. */
      readonly repeats: number;
      /** How many of those were folded, and so have no record. */
      readonly folded?: number;
      /** There were more than `repeats`: a worker ended before it had stored its count of folded runs. */
      readonly uncounted?: true;
    };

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
}

const MOST_LINKS = 24;

/**
 * Picks the cause of a run that the chain follows: the latest change to the story's object that no run made, else the
 * latest event of any object, else the first cause, such as a timer.
 */
function mainCause(causes: readonly Cause[], story: Story): Cause | undefined {
  const events = causes.filter((cause) => cause.type === "event");
  const outside = events.findLast(
    (cause) => "seq" in cause && story.changes.some(({ seqs, by }) => !by && seqs.includes(cause.seq)),
  );
  return outside ?? events.at(-1) ?? causes[0];
}

/** A run that ends its worker has no ID to be named by. */
const isQuarantine = (cause: Cause | undefined): boolean => cause?.type === "retry" && cause.run === "";

/** Whether the runs after this one may have been folded. */
function mayBeginFold({ record, parts }: RecordedRun): boolean {
  const byTimer = record?.causes.every(({ type }) => type === "requeue" || type === "retry") ?? false;
  const goesOn = record?.outcome.type !== "done" || record.causes.some(isResync);
  return byTimer && goesOn && parts.every(({ writes }) => writes.length === 0);
}

const startOf = ({ record, atMs }: RecordedRun): number => record?.startedAtMs ?? atMs;

/** Follows causes from object to object, and reads each object's story once. */
export class CauseTracer {
  readonly #stories = new Map<string, Story>();

  constructor(
    private readonly history: History,
    private readonly sources: ReadonlyMap<string, Source>,
    private readonly untilMs?: number,
  ) {}

  async story(object: ObjectRef): Promise<Story> {
    const id = `${object.cluster} ${object.apiVersion} ${object.kind} ${keyOf(object)}`;
    const story =
      this.#stories.get(id) ?? (await storyOf(this.history, this.sources, object, { untilMs: this.untilMs }));
    this.#stories.set(id, story);
    return story;
  }

  /** `keptSinceMs`: who made a change before this time is not known. */
  async trace(start: Story, first: ExplainedChange, keptSinceMs: number): Promise<Chain> {
    const links: Link[] = [];
    let [story, change] = [start, first];
    while (links.length < MOST_LINKS) {
      links.push({ type: "change", object: story.object, change });
      const run = story.runs.find(({ id }) => id === change.by?.id);
      if (!run) {
        const knownSinceMs = story.omittedRuns > 0 ? (story.runs[0]?.atMs ?? 0) : keptSinceMs;
        return { links, origin: change.atMs < knownSinceMs ? "lost" : "outside" };
      }
      const cause = await this.#throughRuns(run, links);
      if (!cause) return { links, origin: "lost" };
      if (isQuarantine(cause)) return { links, origin: "quarantine" };
      if (cause.type === "manual") return { links, origin: cause.outside ? "enqueue" : "manual" };
      if (!("seq" in cause)) return { links, origin: "long" };
      if (cause.type === "start") return { links, origin: cause.served === undefined ? "start" : "kind" };

      const source = this.sources.get(cause.source);
      const event = await this.history.one("events", cause.seq, objectEventSchema);
      if (!source || !event) return { links, origin: "lost" };
      story = await this.story(refIn(source, event.value.object.metadata));
      const next = story.changes.find(({ seqs }) => seqs.includes(cause.seq));
      if (!next) return { links, origin: "lost" };
      change = next;
    }
    return { links, origin: "long" };
  }

  /** Adds the run, and the runs of its key that led to it. Returns the cause of the earliest. */
  async #throughRuns(latest: RecordedRun, links: Link[]): Promise<Cause | undefined> {
    const primary = this.sources.get(latest.primary);
    const story = primary && (await this.story(refIn(primary, parseKey(latest.key))));
    const earlier = new Map(story?.runs.map((run) => [run.id, run]));
    const causeOf = ({ record }: RecordedRun): Cause | undefined =>
      story ? mainCause(record?.causes ?? [], story) : record?.causes[0];
    const own = [...earlier.values()]
      .filter(({ controller, key }) => controller === latest.controller && key === latest.key)
      .sort((a, b) => startOf(a) - startOf(b));
    /** The recorded run that led to this one. What lies between the two is added to `gap`. */
    const before = (run: RecordedRun, gap: { folded?: number; uncounted?: true }): RecordedRun | undefined => {
      const cause = causeOf(run);
      if (!cause || !("run" in cause) || isQuarantine(cause)) return undefined;
      let found = earlier.get(run.folded?.after ?? cause.run);
      if (run.folded) gap.folded = (gap.folded ?? 0) + run.folded.runs;
      else if (!found && cause.type !== "conflict") {
        const last = own.findLast((one) => startOf(one) < startOf(run));
        if (last && earlier.has(last.id) && mayBeginFold(last)) [found, gap.uncounted] = [last, true];
      }
      if (found) earlier.delete(found.id);
      return found;
    };

    for (let run: RecordedRun | undefined = latest; run;) {
      const cause = causeOf(run);
      const isRepeat = (other?: Cause): boolean => other?.type === cause?.type && !isQuarantine(other);
      const gap: { folded?: number; uncounted?: true } = {};
      let [previous, recorded]: [RecordedRun | undefined, number] = [before(run, gap), 0];
      for (; previous && isRepeat(causeOf(previous)); recorded++) previous = before(previous, gap);
      const repeats = recorded + (gap.folded ?? 0);
      links.push({ type: "run", run: summarizeRun(run, this.sources), cause, repeats, ...gap });
      if (!cause || !("run" in cause) || isQuarantine(cause) || links.length >= MOST_LINKS) return cause;
      run = previous;
    }
    return undefined;
  }
}
