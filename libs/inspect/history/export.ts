import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { rename, rm, stat } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { encodeFrame, isSealed } from "../../bus/frame.js";
import type { RawMessage } from "../../bus/message.js";
import { UsageError } from "../../platform/usage-error.js";
import { decisionBatchSchema } from "../../protocol/decision.js";
import { FORMAT } from "../../protocol/format.js";
import { retentionSchema, type Horizon, type Retention } from "../../protocol/retention.js";
import { subjects, type StreamName } from "../../protocol/subjects.js";
import { recordedSources } from "./catalog.js";
import { FILE_TYPE, FILE_VERSION, formatLine, type FileHeader } from "./file-format.js";
import { isChunk, ownerOf, startingAt, type History, type TimeRange } from "./history.js";
import { StandIns } from "./stand-ins/messages.js";

export interface ExportReport {
  readonly file: string;
  readonly bytes: number;
  readonly messages: Readonly<Record<StreamName, number>>;
  /** How many of them are encrypted. */
  readonly encrypted: number;
}

export interface ExportOptions extends TimeRange {
  readonly standIns?: boolean;
}

/** The results of the last decisions come a little after them. */
const RESULT_DELAY_MS = 60_000;

const isMemo = (subject: string): boolean => subject.startsWith(subjects.allMemos.slice(0, -1));

/** Where history can be cut so that every run from `sinceMs` on can still be replayed, and the older events that they need. */
async function cutAt(
  history: History,
  sinceMs: number,
  lastSeq: number,
): Promise<{ floor: Horizon; kept: Set<number> }> {
  const firstSince = async (stream: StreamName): Promise<number> => {
    for await (const [first] of history.log[stream].scan({ from: startingAt(sinceMs) }))
      if (first) return first.seq - 1;
    return (await history.log[stream].last(">"))?.seq ?? 0;
  };
  const [decisions, position] = [await firstSince("decisions"), await firstSince("events")];
  let results = await firstSince("results");
  const events = Object.fromEntries([...(await recordedSources(history)).keys()].map((id) => [id, position]));
  const kept = new Set<number>();
  const options = { from: { afterSeq: decisions }, untilSeq: lastSeq };
  for await (const { value } of history.read("decisions", decisionBatchSchema, options)) {
    for (const { record } of value.decisions) {
      for (const [source, at] of Object.entries(record?.positions ?? {}))
        events[source] = Math.min(events[source] ?? at, at);
      for (const { seq } of record?.overlay ?? []) results = Math.min(results, seq - 1);
      if (record?.tombstone) kept.add(record.tombstone);
    }
  }
  // What an encrypted run read is not known here, so everything that it could have read stays.
  if (history.leftOut.some(({ stream }) => stream === "decisions"))
    return { floor: { atMs: sinceMs, replayableAfter: decisions, decisions, results: 0, events: {} }, kept };

  const latest = new Map<string, number>();
  for await (const batch of history.log.events.scan({ headersOnly: true, untilSeq: position }))
    for (const message of batch)
      if (message.seq <= (events[ownerOf(message)] ?? 0)) latest.set(message.subject, message.seq);
  for (const seq of latest.values()) kept.add(seq);
  return { floor: { atMs: sinceMs, replayableAfter: decisions, decisions, results, events }, kept };
}

function laterOf(a: Horizon, b: Horizon | undefined): Horizon {
  const sources = Object.keys({ ...a.events, ...b?.events });
  const later = (field: Exclude<keyof Horizon, "events">): number => Math.max(a[field], b?.[field] ?? 0);
  return {
    atMs: later("atMs"),
    replayableAfter: later("replayableAfter"),
    decisions: later("decisions"),
    results: later("results"),
    events: Object.fromEntries(sources.map((id) => [id, Math.max(a.events[id] ?? 0, b?.events[id] ?? 0)])),
  };
}

/**
 * The messages to export. DECISIONS is read first, so that every event and result that a decision refers to is stored
 * by the time its stream is read. STATE is read last, so that the file records what compaction removed meanwhile.
 */
async function* selection(history: History, range: TimeRange): AsyncGenerator<[StreamName, readonly RawMessage[]]> {
  const { log } = history;
  const { sinceMs, untilMs = Infinity } = range;
  const lastSeq = (await log.decisions.last(">"))?.seq ?? 0;
  const cut = sinceMs === undefined ? undefined : await cutAt(history, sinceMs, lastSeq);
  const wanted: [StreamName, (message: RawMessage) => boolean][] = [
    ["decisions", ({ seq, atMs }) => seq > (cut?.floor.decisions ?? 0) && seq <= lastSeq && atMs <= untilMs],
    ["results", ({ seq, atMs }) => seq > (cut?.floor.results ?? 0) && atMs <= untilMs + RESULT_DELAY_MS],
    [
      "events",
      (one) =>
        one.atMs <= untilMs && (one.seq > (cut?.floor.events[ownerOf(one)] ?? 0) || !cut || cut.kept.has(one.seq)),
    ],
    ["timers", ({ atMs }) => atMs <= untilMs],
    [
      "state",
      ({ subject }) => subject === subjects.installation || subject.startsWith(subjects.member("")) || isMemo(subject),
    ],
  ];
  for (const [stream, keeps] of wanted)
    for await (const batch of log[stream].scan()) yield [stream, batch.filter((one) => !isChunk(one) && keeps(one))];

  const stored = (await history.one("state", subjects.retention, retentionSchema))?.value;
  const floor = cut ? laterOf(cut.floor, stored?.floor) : stored?.floor;
  if (!floor) return;
  const retention: Retention = { v: FORMAT, generation: stored?.generation ?? "", floor, swept: {}, horizons: [] };
  const seq = ((await log.state.last(">"))?.seq ?? 0) + 1;
  const data = Buffer.from(JSON.stringify(retention));
  yield ["state", [{ subject: subjects.retention, seq, atMs: Date.now(), data, summary: undefined }]];
}

/** The message without its encryption, and without a Secret's values. An unreadable one is left out. */
async function withStandIns(
  history: History,
  standIns: StandIns,
  stream: StreamName,
  message: RawMessage,
): Promise<Buffer | undefined> {
  const value = await standIns.open(stream, message);
  const locked = value === undefined && history.leftOut.find(({ why }) => why === "encrypted");
  if (locked) throw new UsageError(`Stand-ins are made from the real values, which needs the key. ${locked.detail}`);
  return value === undefined ? undefined : encodeFrame(value, message.subject, undefined);
}

/**
 * Copies messages as they are stored, so what is encrypted stays so, unless `standIns` is set. The file appears only
 * once it is whole.
 */
export async function exportHistory(history: History, path: string, range: ExportOptions = {}): Promise<ExportReport> {
  const { log } = history;
  const messages = { events: 0, decisions: 0, results: 0, timers: 0, state: 0 };
  let encrypted = 0;
  async function* content(): AsyncGenerator<Buffer | string> {
    const endMs = Math.min(range.untilMs ?? Infinity, log.endMs ?? Date.now());
    const standIns = range.standIns ? await StandIns.of(history) : undefined;
    const header: FileHeader = {
      type: FILE_TYPE,
      v: FILE_VERSION,
      installation: log.installation,
      endMs,
      standIns: standIns ? true : log.standIns,
    };
    const hash = createHash("sha256").update(JSON.stringify(header));
    yield `${JSON.stringify(header)}\n`;
    const newline = Buffer.from("\n");
    for await (const [stream, batch] of selection(history, range)) {
      const lines: Buffer[] = [];
      for (const message of batch) {
        const stored = await log[stream].frameOf(message);
        const frame = standIns && isSealed(stored) ? await withStandIns(history, standIns, stream, message) : stored;
        if (!frame) continue;
        const line = formatLine(stream, message, frame);
        hash.update(line);
        lines.push(line, newline);
        messages[stream]++;
        if (isSealed(frame)) encrypted++;
      }
      yield Buffer.concat(lines);
    }
    const total = Object.values(messages).reduce((sum, count) => sum + count);
    yield `${JSON.stringify({ type: "end", messages: total, sha256: hash.digest("hex") })}\n`;
  }

  if ((await stat(path).catch(() => undefined))?.isFile() === false)
    throw new UsageError(`${path} is not a regular file. Give the path of the file to write.`);
  const partial = `${path}.${process.pid}.partial`;
  try {
    await pipeline(content, createWriteStream(partial, { mode: 0o600 }));
    await rename(partial, path);
  } catch (error) {
    await rm(partial, { force: true }).catch(() => undefined);
    const { syscall, code } = error as NodeJS.ErrnoException;
    throw syscall ? new UsageError(`${path} cannot be written (${code}). Check its folder and the free space.`) : error;
  }
  return { file: path, bytes: (await stat(path)).size, messages, encrypted };
}
