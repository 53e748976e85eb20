import { redactWritten, withoutJsonQuotes } from "../../core/run/redact.js";
import type { Cause, Folded, Read, RunOutcome, RunRecord } from "../../protocol/decision.js";
import { changeId, parseKey } from "../../protocol/key.js";
import type { WriteResult } from "../../protocol/result.js";
import { describeSource, type Source } from "../../protocol/source.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import { concealedIn, hidesInEffect, maskValues, maskWrite, NOTHING_CONCEALED, type Concealed } from "./mask.js";
import { refIn, type ObjectRef } from "./object-name.js";
import type { RecordedRun } from "./recorded-run.js";

export interface WriteSummary {
  /** `patch deployment/web status -n shop`. */
  readonly description: string;
  readonly write: Write;
  /** `pending`: the log has no result. `fenced`: the worker had lost the key, so nothing was sent. */
  readonly status: WriteResult["status"] | "pending" | "fenced";
  readonly message?: string;
  /** What the API server warned of, and what it ignored. */
  readonly warnings?: readonly string[];
  /** The version that it left. */
  readonly change?: string;
}

export interface ReadSummary extends Read {
  /** `configmaps in shop`. */
  readonly from: string;
  /** For a get. */
  readonly object?: ObjectRef;
}

export interface EffectSummary {
  readonly name: string;
  readonly input?: unknown;
  readonly ended: "returned" | "threw" | "unfinished";
  /** What it returned, or the message of what it threw. */
  readonly value?: unknown;
}

export interface FetchSummary {
  readonly object: ObjectRef;
  /** `pending`: the log has no result. */
  readonly status: "found" | "absent" | "failed" | "pending";
  readonly message?: string;
  /** The version that it found. */
  readonly change?: string;
}

/** A run as it is shown: masked, and with names in place of IDs. */
export interface RunSummary {
  readonly id: string;
  readonly controller: string;
  readonly revision: string;
  readonly worker: string;
  readonly key: string;
  /** The key's object. */
  readonly object?: ObjectRef;
  readonly atMs: number;
  /** These four are absent if the run is still going, or its worker died. */
  readonly durationMs?: number;
  readonly phase?: RunRecord["phase"];
  readonly attempt?: number;
  readonly outcome?: RunOutcome;
  readonly causes: readonly Cause[];
  readonly reads: readonly ReadSummary[];
  readonly fetches?: readonly FetchSummary[];
  /** How many objects it saw as its own earlier writes had left them, ahead of the log. */
  readonly ownResults: number;
  readonly effects: readonly EffectSummary[];
  readonly writes: readonly WriteSummary[];
  /** The runs of its key just before it that have no record. */
  readonly folded?: Folded;
}

function fetchesOf({ parts, cluster }: RecordedRun): FetchSummary[] {
  return parts.flatMap(({ fetch, result }): FetchSummary[] => {
    if (!fetch) return [];
    const { remote, incarnation, ...target } = fetch.target;
    const object = { cluster, ...target };
    const found = result?.fetched?.object;
    if (result?.status !== "applied")
      return [{ object, status: result ? "failed" : "pending", message: result?.message }];
    return [found ? { object, status: "found", change: changeId(found) } : { object, status: "absent" }];
  });
}

function writesOf({ parts, sealed }: RecordedRun, concealed: Concealed): WriteSummary[] {
  return parts.flatMap(({ writes, result }) =>
    writes.map((write, index): WriteSummary => {
      const { status = "pending", message, saw, warnings } = result?.writes[index] ?? {};
      const shown = (text: string): string => (sealed ? redactWritten(text, [write], concealed) : text);
      return {
        description: describeWrite(write),
        write: maskWrite(write, concealed),
        status: result?.status === "fenced" ? "fenced" : status,
        message: message && shown(message),
        warnings: warnings?.map(shown),
        change: status === "applied" && saw && "object" in saw ? changeId(saw.object) : undefined,
      };
    }),
  );
}

/** A run masks its own error. One that an earlier release recorded is masked as far as its record allows. */
function outcomeOf({ record, parts, sealed }: RecordedRun): RunOutcome | undefined {
  const outcome = record?.outcome;
  if (!sealed || !outcome || !("message" in outcome)) return outcome;
  const writes = parts.flatMap((part) => part.writes);
  return { ...outcome, message: redactWritten(withoutJsonQuotes(outcome.message), writes, NOTHING_CONCEALED) };
}

export function summarizeRun(run: RecordedRun, sources: ReadonlyMap<string, Source>): RunSummary {
  const { id, controller, revision, worker, key, record, sealed } = run;
  const primary = sources.get(run.primary);
  const concealed = concealedIn(sealed, record?.hidden);
  const fetches = fetchesOf(run);
  return {
    id,
    controller,
    revision,
    worker,
    key,
    object: primary && refIn(primary, parseKey(key)),
    atMs: Math.min(record?.startedAtMs ?? Infinity, run.atMs),
    durationMs: record?.durationMs,
    phase: record?.phase,
    attempt: record?.attempt,
    outcome: outcomeOf(run),
    causes: record?.causes ?? [],
    reads: (record?.reads ?? []).map((read) => {
      const source = sources.get(read.source);
      const object = source && read.what.startsWith("get ") ? refIn(source, parseKey(read.what.slice(4))) : undefined;
      return { ...read, from: source ? describeSource(source) : read.source, object };
    }),
    ...(fetches.length > 0 && { fetches }),
    ownResults: record?.overlay.length ?? 0,
    effects: (record?.effects ?? []).map((effect) => {
      const { name, input, ended } = effect;
      const shown = (one: unknown): unknown =>
        sealed ? maskValues(one, hidesInEffect(effect, sealed, concealed)) : one;
      const value = shown(ended?.type === "threw" ? ended.message : ended?.value);
      return { name, ...(input !== undefined && { input: shown(input) }), ended: ended?.type ?? "unfinished", value };
    }),
    writes: writesOf(run, concealed),
    folded: run.folded,
  };
}
