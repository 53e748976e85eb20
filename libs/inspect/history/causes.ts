import type { Cause } from "../../protocol/decision.js";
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
  /** `cause` is the one that the chain follows. `repeats` counts earlier runs, left out, that only woke the next. */
  | { readonly type: "run"; readonly run: RunSummary; readonly cause?: Cause; readonly repeats: number };

/** From an effect back to its cause. */
export interface Chain {
  readonly links: readonly Link[];
  /**
   * `outside`: the last link is a change that no recorded run made. `start`: a first start or new code ran every object.
   * `manual`: `reckon requeue`. `lost`: the log no longer has the next link, or cannot read it. `long`: it goes on.
   */
  readonly origin: "outside" | "start" | "manual" | "lost" | "long";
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
      if (!("seq" in cause)) return { links, origin: cause.type === "manual" ? "manual" : "long" };
      if (cause.type === "start") return { links, origin: "start" };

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
    const before = (cause: Cause | undefined): RecordedRun | undefined => {
      const run = cause && "run" in cause ? earlier.get(cause.run) : undefined;
      if (run) earlier.delete(run.id);
      return run;
    };

    for (let run: RecordedRun | undefined = latest; run;) {
      const cause = causeOf(run);
      let [previous, repeats] = [before(cause), 0];
      for (; previous && causeOf(previous)?.type === cause?.type; repeats++) previous = before(causeOf(previous));
      links.push({ type: "run", run: summarizeRun(run, this.sources), cause, repeats });
      if (!cause || !("run" in cause) || links.length >= MOST_LINKS) return cause;
      run = previous;
    }
    return undefined;
  }
}
