// What was new to a run: the events that woke it, and the changes to what it read since its key last ran.
import { z } from "zod";
import { isShownTo } from "../../core/view/own-children.js";
import { ownerUidOf } from "../../core/writes/remote-owner.js";
import type { Read } from "../../protocol/decision.js";
import { logEntrySchema, objectEventSchema } from "../../protocol/event.js";
import { partitionOf } from "../../protocol/key.js";
import { isSelective, type Source } from "../../protocol/source.js";
import { subjects } from "../../protocol/subjects.js";
import { jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { meetsAll, parseSelector } from "../../sdk/selector.js";
import type { Authors, RunRef } from "./authors.js";
import type { FieldChange } from "./diff.js";
import type { History } from "./history.js";
import { changeOf, type Change, type StoredEvent } from "./object-events.js";
import { refTo, sameObject, type ObjectRef } from "./object-name.js";
import type { RecordedRun } from "./recorded-run.js";

export interface RunInput {
  readonly object: ObjectRef;
  readonly change: Change & { readonly by?: RunRef };
  /** It is among the run's causes. Otherwise the run only read its outcome. */
  readonly woke: boolean;
  /** The run listed by an index, which only its code can compute, so this object may not have been in the list. */
  readonly perhaps?: true;
}

export interface RunInputs {
  /** Oldest first. */
  readonly inputs: RunInput[];
  /** There may be others: too many to look through, or ones that the log no longer has or cannot read. */
  readonly incomplete: boolean;
}

/** For each run: the events that are looked at, and the changed reads that are kept. */
const [MOST_EVENTS, MOST_READS] = [2000, 50];

const querySchema = z.object({
  namespace: z.string().optional(),
  labels: z.string().nullish(),
  owner: z.string().optional(),
  index: z.unknown().optional(),
  shard: z.string().optional(),
});

/** Where the events of a read are, and which of them it could see. With `ownOnly` they are all in one partition. */
function scopeOf(
  { source, what }: Read,
  partition?: number,
): { filter: string; sees: (object: KubeObject) => boolean; perhaps?: true } {
  if (what.startsWith("get "))
    return { filter: subjects.event(source, what.slice("get ".length), partition), sees: () => true };
  const { namespace, labels, owner, index, shard } = querySchema.parse(JSON.parse(what.slice("list ".length)));
  const requirements = parseSelector(labels ?? "");
  return {
    filter: shard === undefined ? `${source}.${partition ?? "*"}.*.*` : subjects.source(source, shard),
    sees: (object) =>
      labels !== null &&
      [undefined, namespace ?? object.metadata.namespace].includes(object.metadata.namespace) &&
      (owner === undefined || owner === ownerUidOf(object)) &&
      meetsAll(requirements, object.metadata.labels),
    ...(index !== undefined && { perhaps: true }),
  };
}

/** The run's reads that may show something else than in the run before, each with the position which that one saw. */
function staleReads({ record }: RecordedRun, { record: last }: RecordedRun): [Read, number][] {
  const byWhat = (reads: readonly Read[] = []): Map<string, Read> =>
    new Map(reads.map((read) => [`${read.source} ${read.what}`, read]));
  const before = byWhat(last?.reads.toReversed());
  return [...byWhat(record?.reads.toReversed())].flatMap(([id, read]): [Read, number][] => {
    const old = before.get(id);
    const afterSeq = old?.at ?? last?.positions[read.source] ?? Infinity;
    const same = read.what.startsWith("get ") && read.found <= afterSeq && (read.found > 0 || !old?.found);
    return same || afterSeq >= read.at ? [] : [[read, afterSeq]];
  });
}

export async function inputsOf(
  history: History,
  sources: ReadonlyMap<string, Source>,
  authors: Authors,
  run: RecordedRun,
  previous: RecordedRun | undefined,
): Promise<RunInputs> {
  const inputs = new Map<string, RunInput>();
  let incomplete = false;
  const add = async (
    event: StoredEvent | undefined,
    how: Pick<RunInput, "woke" | "perhaps">,
    sees: (object: KubeObject) => boolean = () => true,
  ): Promise<void> => {
    const source = event && sources.get(event.value.source);
    if (!source) return void (incomplete = true);
    const { type, object, prev, id } = event.value;
    const before = type === "update" ? await history.one("events", prev, objectEventSchema) : undefined;
    const key = `${object.metadata.uid} ${id}`;
    if (inputs.has(key) || !(sees(object) || (before && sees(before.value.object)))) return;
    const change = changeOf(event, before, { selective: isSelective(source) });
    inputs.set(key, { object: refTo(source, object), change: { ...change, by: authors.of(change) }, ...how });
  };

  for (const cause of run.record?.causes ?? [])
    if (cause.type === "event") await add(await history.one("events", cause.seq, objectEventSchema), { woke: true });

  const room = inputs.size + MOST_READS;
  let eventsLeft = MOST_EVENTS;
  for (const [read, afterSeq] of previous ? staleReads(run, previous) : []) {
    const source = sources.get(read.source);
    const { filter, sees: matches, perhaps } = scopeOf(read, source?.owner && partitionOf(run.key));
    const sees = (object: KubeObject): boolean => matches(object) && (!source || isShownTo(run.key, source, object));
    const options = { filter, from: { afterSeq }, untilSeq: read.at };
    for await (const { value, ...stored } of history.read("events", logEntrySchema, options)) {
      if (value.type === "marker") continue;
      const event = { ...stored, value };
      if (eventsLeft-- <= 0 || inputs.size >= room) return { inputs: inOrder(inputs), incomplete: true };
      await add(event, { woke: false, ...(perhaps && { perhaps }) }, sees);
    }
    incomplete ||= history.leftOut.some(({ stream, name }) => stream === "events" && name === read.source);
  }
  return { inputs: inOrder(inputs), incomplete };
}

function inOrder(inputs: ReadonlyMap<string, RunInput>): RunInput[] {
  return [...inputs.values()].sort((a, b) => (a.change.seqs[0] ?? 0) - (b.change.seqs[0] ?? 0));
}

const textOf = (value: unknown): string | undefined => (typeof value === "string" ? value : JSON.stringify(value));
/** Too common to tell anything by itself. */
const isCommon = (text: string): boolean => text.length < 3 || /^(true|false|null)$/i.test(text);
/** Every child has these of its owner, whatever changed. */
const BOOKKEEPING = /^metadata\.(ownerReferences|finalizers)|(Time|Timestamp|Generation)$/;

/** Whether one edit brought the value that the other wrote, or took away the one that the other removed. */
function carries(input: FieldChange, output: FieldChange): boolean {
  if (input.masked || output.masked || BOOKKEEPING.test(input.field) || BOOKKEEPING.test(output.field)) return false;
  const [was, is, had, has] = [input.before, input.after, output.before, output.after].map(textOf);
  if (is === undefined) return was !== undefined && !isCommon(was) && !!had?.includes(was) && !has?.includes(was);
  if (isCommon(is)) return is === has && was === had;
  return is === has || (!!has?.includes(is) && !had?.includes(is));
}

/** A change, and those of its fields that are to be explained. */
export interface Lead {
  readonly input: RunInput;
  readonly fields: readonly FieldChange[];
}

/** The input as a lead, if the written change has one of its values, or undoes it. */
export function leadTo(written: Lead, input: RunInput): Lead | undefined {
  const { object, change } = input;
  const isSame = sameObject(object, written.input.object);
  if (isSame && change.type === "delete" && written.input.change.type === "create") return { input, fields: [] };
  const undoes = (edit: FieldChange, output: FieldChange): boolean =>
    isSame && edit.field === output.field && jsonEqual(edit.before, output.after) && !BOOKKEEPING.test(edit.field);
  const fields = change.fields.filter((edit) => written.fields.some((one) => carries(edit, one) || undoes(edit, one)));
  return fields.length > 0 ? { input, fields } : undefined;
}
