import type { RawMessage } from "../../libs/bus/message.js";
import { recordedSources } from "../../libs/inspect/history/catalog.js";
import { History, type LeftOut, type RecordedStreams } from "../../libs/inspect/history/history.js";
import { isCalled, refIn, type ObjectRef } from "../../libs/inspect/history/object-name.js";
import { keyOfEvent, logEntrySchema, objectEventSchema, parseSummary } from "../../libs/protocol/event.js";
import { keyOf, parseKey } from "../../libs/protocol/key.js";
import type { Source } from "../../libs/protocol/source.js";
import { keyIn, subjects } from "../../libs/protocol/subjects.js";
import { groupOf } from "../../libs/sdk/kind.js";

export interface ObjectRow {
  readonly object: ObjectRef;
  /** Its last event. */
  readonly type: "create" | "update" | "delete";
  readonly atMs: number;
}

export interface SearchResult {
  readonly total: number;
  /** An exact name first, then the latest changed. */
  readonly rows: readonly ObjectRow[];
  /** How many objects of each kind match the text. */
  readonly kinds: readonly { readonly kind: string; readonly count: number }[];
  /** The sources whose objects are missing, since a file has only their encrypted events. */
  readonly leftOut: readonly LeftOut[];
}

export interface SearchQuery {
  readonly text: string;
  readonly kind?: string;
  readonly limit: number;
}

interface Entry extends ObjectRow {
  readonly source: string;
  /** What a search looks in: `deployment/web deployments/web shop/web`. */
  readonly text: string;
}

/** Compaction removes deleted objects without a trace, so the index is built anew now and then. */
const REBUILD_MS = 10 * 60_000;

/** The name and last event of every object in the log. It is built from subjects and headers, and holds no content. */
export class ObjectIndex {
  #sources = new Map<string, Source>();
  /** In the order of their last events. */
  #entries = new Map<string, Entry>();
  /** Sources whose events were skipped, because no marker had yet said what kind their objects are. */
  readonly #unlisted = new Set<string>();
  #leftOut = new Map<string, LeftOut>();
  #seq = 0;
  #builtAtMs = -Infinity;

  constructor(private readonly log: RecordedStreams) {}

  async refresh(): Promise<void> {
    const history = new History(this.log);
    const anew = this.#seq === 0 || performance.now() - this.#builtAtMs > REBUILD_MS;
    const entries = anew ? new Map<string, Entry>() : this.#entries;
    let seq = anew ? 0 : this.#seq;
    if (anew) this.#sources = await recordedSources(history);
    const from = anew ? "last-per-subject" : { afterSeq: seq };
    for await (const batch of this.log.events.scan({ from, headersOnly: true })) {
      for (const message of batch) {
        seq = message.seq;
        const [id = ""] = message.subject.split(".", 1);
        // A history file keeps no headers, and gives whole messages.
        const type =
          message.data.length > 0
            ? (await history.decode("events", message, logEntrySchema))?.value.type
            : parseSummary(message.summary)?.type;
        if (type === undefined) continue;
        if (type === "marker" && message.subject === subjects.marker(id) && !this.#sources.has(id))
          this.#sources = await recordedSources(history);
        const source = this.#sources.get(id);
        if (!source) this.#unlisted.add(id);
        else if (type !== "marker") await this.#add(entries, source, message, type);
      }
    }
    // A source's first marker follows its objects, and only the marker says what kind they are.
    const stale = [...this.#unlisted].some((id) => this.#sources.has(id));
    [this.#entries, this.#seq] = [entries, stale ? 0 : seq];
    this.#leftOut = new Map([
      ...(anew ? [] : this.#leftOut),
      ...history.leftOut.map((one) => [one.name, one] as const),
    ]);
    if (anew) this.#builtAtMs = performance.now();
    if (!stale) return;
    this.#unlisted.clear();
    await this.refresh();
  }

  search({ text, kind, limit }: SearchQuery): SearchResult {
    const words = text
      .toLowerCase()
      .split(/\s+/)
      .map((word) => word.replace(/^(--namespace|-n)(=|$)/, ""))
      .filter((word) => word !== "");
    const tests = words.map((word) => this.#testFor(word));
    const names = words.map((word) => word.slice(word.lastIndexOf("/") + 1));
    const counts = new Map<string, number>();
    const [exact, others]: [Entry[], Entry[]] = [[], []];
    for (const entry of this.#entries.values()) {
      if (!tests.every((matches) => matches(entry))) continue;
      const { object } = entry;
      counts.set(object.kind, (counts.get(object.kind) ?? 0) + 1);
      if ((kind ?? object.kind) !== object.kind) continue;
      (names.includes(object.name) ? exact : others).push(entry);
    }
    const first = [...others.slice(-limit), ...exact.slice(-limit)].reverse().slice(0, limit);
    return {
      total: exact.length + others.length,
      rows: first.map(({ object, type, atMs }) => ({ object, type, atMs })),
      kinds: [...counts].map(([name, count]) => ({ kind: name, count })).sort((a, b) => a.kind.localeCompare(b.kind)),
      leftOut: [...this.#leftOut.values()],
    };
  }

  /** A word is a part of a name, or names a kind as kubectl does, alone or before a slash. */
  #testFor(word: string): (entry: Entry) => boolean {
    const [type = "", name = ""] = word.split("/", 2);
    const called = new Set([...this.#sources.values()].filter((one) => isCalled(one, type)).map(({ id }) => id));
    return ({ source, object, text }) =>
      text.includes(word) || (called.has(source) && object.name.toLowerCase().startsWith(name));
  }

  async #add(entries: Map<string, Entry>, source: Source, message: RawMessage, type: Entry["type"]): Promise<void> {
    // A very long name is hashed in the subject.
    const read = async (): Promise<string | undefined> => {
      const event = await new History(this.log).one("events", message.seq, objectEventSchema);
      return event && keyOfEvent(event.value);
    };
    const key = keyIn(message.subject) ?? (await read());
    if (!key) return;
    const object = refIn(source, parseKey(key));
    const { cluster, apiVersion, kind, namespace, name } = object;
    const id = `${groupOf(apiVersion)} ${kind} ${keyOf(object)}`;
    const place = keyOf({ name, namespace, cluster: source.across ? cluster : undefined });
    const text = `${kind}/${name} ${source.plural}/${name} ${place}`.toLowerCase();
    entries.delete(id);
    entries.set(id, { source: source.id, object, text, type, atMs: message.atMs });
  }
}
