// A result is addressed to the worker that decided, and comes soon after the position that the decision names.
import { isRequest } from "../../protocol/decision.js";
import { partId, resultBatchSchema } from "../../protocol/result.js";
import { subjects } from "../../protocol/subjects.js";
import type { History } from "./history.js";
import { mentioning } from "./mentioning.js";
import type { RecordedPart, RecordedRun } from "./recorded-run.js";

interface Request {
  readonly id: string;
  readonly key: string;
  readonly part: RecordedPart;
}

/** How far past its decision's `resultsAfter` a result is looked for at first. */
const NEAR = 64;
const SCANS_AT_ONCE = 8;

const isOpen = ({ part }: Request): boolean => !part.result;

/** The requests in order, in groups whose results should lie together. */
function grouped(requests: readonly Request[]): Request[][] {
  const groups: Request[][] = [];
  for (const request of requests.toSorted((a, b) => a.part.resultsAfter - b.part.resultsAfter)) {
    const last = groups.at(-1);
    if (last && request.part.resultsAfter <= endOf(last)) last.push(request);
    else groups.push([request]);
  }
  return groups;
}

const endOf = (group: readonly Request[]): number => (group.at(-1)?.part.resultsAfter ?? 0) + NEAR;

/** Gives `requests` the results that it meets, until all of `awaited` have theirs. Returns whether they do. */
async function seek(
  history: History,
  range: { readonly filter: string; readonly from: { readonly afterSeq: number }; readonly untilSeq?: number },
  requests: readonly Request[],
  awaited = requests,
): Promise<boolean> {
  const parts = new Map(requests.map(({ id, part }) => [id, part]));
  const worth = mentioning(requests.map(({ key }) => key));
  for await (const { value } of history.read("results", resultBatchSchema, { ...range, worth })) {
    for (const result of value.results) {
      const part = parts.get(partId(result));
      if (part) part.result ??= result;
    }
    if (!awaited.some(isOpen)) return true;
  }
  return false;
}

async function answer(history: History, filter: string, requests: readonly Request[]): Promise<void> {
  const groups = grouped(requests);
  const seekNear = (group: Request[]): Promise<boolean> =>
    seek(history, { filter, from: { afterSeq: group[0]?.part.resultsAfter ?? 0 }, untilSeq: endOf(group) }, group);
  for (let at = 0; at < groups.length; at += SCANS_AT_ONCE)
    await Promise.all(groups.slice(at, at + SCANS_AT_ONCE).map(seekNear));

  // A search that reaches the end has passed the results of all later groups too.
  for (const group of groups) {
    if (!group.some(isOpen)) continue;
    if (!(await seek(history, { filter, from: { afterSeq: endOf(group) } }, requests.filter(isOpen), group))) return;
  }
}

/** Gives each part that a writer answers its first result, if the log has one. */
export async function addResults(history: History, runs: Iterable<RecordedRun>): Promise<void> {
  const bySubject = new Map<string, Request[]>();
  for (const { id: run, key, parts, controller, worker } of runs) {
    const subject = subjects.results(controller, worker);
    const requests = bySubject.get(subject) ?? [];
    for (const part of parts.filter(isRequest)) requests.push({ id: partId({ run, part: part.part }), key, part });
    bySubject.set(subject, requests);
  }
  for (const [subject, requests] of bySubject) await answer(history, subject, requests);
}
