// Turns an encrypted message into one that needs no key and gives no Secret's value away.
import { createHmac, randomBytes } from "node:crypto";
import { isSealed, spilledChunks } from "../../bus/frame.js";
import type { RawMessage } from "../../bus/message.js";
import { APPLIED_ANNOTATION } from "../../core/writes/applied.js";
import { decisionBatchSchema, type Decision, type EffectRecord } from "../../protocol/decision.js";
import { logEntrySchema } from "../../protocol/event.js";
import { memoSchema, type Memo } from "../../protocol/memo.js";
import { resultBatchSchema, type ObservedState, type Result } from "../../protocol/result.js";
import { isSecret, type Source } from "../../protocol/source.js";
import type { StreamName } from "../../protocol/subjects.js";
import { timerSchema } from "../../protocol/timer.js";
import type { Write } from "../../protocol/write.js";
import { isJsonObject } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { wouldShow } from "../replay/cover.js";
import { recordedSources } from "./catalog.js";
import type { History } from "./history.js";
import { concealedIn, MASK, type Concealed } from "./mask.js";

type Leaf = string | number | boolean;

const wordsOf = (text: string): string[] => text.match(/[\p{L}\p{N}]+/gu) ?? [];
const ALWAYS_PUBLIC = /^(true|false|\d{1,3})$/;

function mapLeaves<T>(
  value: T,
  change: (leaf: Leaf, path: readonly string[]) => unknown,
  path: readonly string[] = [],
): T {
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, change, path)) as T;
  if (!isJsonObject(value)) return value === null || value === undefined ? value : (change(value as Leaf, path) as T);
  return Object.fromEntries(
    Object.entries(value).map(([name, one]) => [name, mapLeaves(one, change, [...path, name])]),
  ) as T;
}

/** Equal values get equal stand-ins within one export. The salt is not kept, so no guess can be tested against one. */
export class StandIns {
  readonly #salt = randomBytes(32);

  static async of(history: History): Promise<StandIns> {
    const names = new Set<string>();
    for await (const { value } of history.read("events", logEntrySchema, { from: "last-per-subject" })) {
      const { name, namespace, uid } =
        value.type === "marker" ? { name: "", namespace: "", uid: "" } : value.object.metadata;
      for (const word of wordsOf(`${name} ${namespace ?? ""} ${uid}`)) names.add(word);
    }
    const sources = [...(await recordedSources(history)).values()].filter(({ metadataOnly }) => !metadataOnly);
    // A flush is stored before its run's record says which of its values may be shown.
    const hidden = new Map<string, string[] | undefined>();
    const worth = ({ data }: RawMessage): boolean => isSealed(data) || spilledChunks(data) !== undefined;
    for await (const { value } of history.read("decisions", decisionBatchSchema, { worth }))
      for (const { run, record } of value.decisions) if (record) hidden.set(run, record.hidden);
    return new StandIns(history, names, sources, hidden);
  }

  private constructor(
    private readonly history: History,
    /** The words in the objects' names and UIDs, which the file has anyway. */
    private readonly names: ReadonlySet<string>,
    private readonly sources: readonly Source[],
    /** By run. */
    private readonly hidden: ReadonlyMap<string, readonly string[] | undefined>,
  ) {}

  /** `undefined` if the message cannot be read. */
  async open(stream: StreamName, message: RawMessage): Promise<unknown> {
    const { history } = this;
    switch (stream) {
      case "events": {
        const event = (await history.decode(stream, message, logEntrySchema))?.value;
        return event && "object" in event ? { ...event, object: this.#secret(event.object) } : event;
      }
      case "decisions": {
        const batch = (await history.decode(stream, message, decisionBatchSchema))?.value;
        const notes = batch?.notes.map((note) => ({ ...note, detail: MASK }));
        return batch && { ...batch, notes, decisions: batch.decisions.map((one) => this.#decision(one)) };
      }
      case "results": {
        const batch = (await history.decode(stream, message, resultBatchSchema))?.value;
        return batch && { ...batch, results: batch.results.map((one) => this.#result(one)) };
      }
      case "timers": {
        const timer = (await history.decode(stream, message, timerSchema))?.value;
        return timer && { ...timer, error: timer.error && MASK };
      }
      case "state": {
        const memo = (await history.decode(stream, message, memoSchema))?.value;
        return memo && this.#memo(memo);
      }
    }
  }

  #text(value: Leaf | Buffer): string {
    const bytes = Buffer.isBuffer(value) ? value : Buffer.from(String(value));
    return bytes.length === 0
      ? ""
      : `stand-in-${createHmac("sha256", this.#salt).update(bytes).digest("hex").slice(0, 24)}`;
  }

  /** A Secret, or the body of a write to one. Controllers steer by annotations, so those that only name things stay. */
  #secret<T extends object>(object: T, concealed?: Concealed): T {
    const values = new Set<string>();
    mapLeaves(object, (leaf, [field]) => {
      if (field === "data")
        for (const word of wordsOf(Buffer.from(String(leaf), "base64").toString())) values.add(word);
    });
    const isPublic = (word: string): boolean => ALWAYS_PUBLIC.test(word) || (this.names.has(word) && !values.has(word));
    return mapLeaves(object, (leaf, [field, inner, name]) => {
      if (field === "data") return Buffer.from(this.#text(Buffer.from(String(leaf), "base64"))).toString("base64");
      if (inner === "annotations" && name?.startsWith(APPLIED_ANNOTATION)) return leaf;
      const mayHold = field === "stringData" || (inner === "annotations" && !wordsOf(String(leaf)).every(isPublic));
      return mayHold || concealed?.(leaf) ? this.#text(leaf) : leaf;
    });
  }

  /** A controller may have put a value into an object of any kind. Only a watched one is in the file in any case. */
  #object(object: KubeObject): KubeObject | undefined {
    if (isSecret(object)) return this.#secret(object);
    return this.sources.some((source) => wouldShow(source, object)) ? object : undefined;
  }

  #write(write: Write, concealed: Concealed): Write {
    if (write.verb === "delete") return write;
    const hide = (leaf: Leaf): unknown => (concealed(leaf) ? this.#text(leaf) : leaf);
    if (write.verb === "event") return { ...write, message: String(hide(write.message)) };
    const { body, target } = write;
    if (!Array.isArray(body))
      return { ...write, body: isSecret(target) ? this.#secret(body, concealed) : mapLeaves(body, hide) };
    const hideValue = isSecret(target) ? (leaf: Leaf): string => this.#text(leaf) : hide;
    return { ...write, body: body.map((one) => ({ ...one, value: mapLeaves(one.value, hideValue) })) } as Write;
  }

  #isPlain({ public: isPublic, input, ended }: Omit<EffectRecord, "steps">, concealed: Concealed): boolean {
    return isPublic === true && !concealed([input, ended]);
  }

  #decision(decision: Decision): Decision {
    const { record } = decision;
    const concealed = concealedIn(true, this.hidden.get(decision.run));
    const writes = decision.writes.map((write) => this.#write(write, concealed));
    if (!record) return { ...decision, writes };
    const effects = record.effects
      .filter((effect) => this.#isPlain(effect, concealed))
      .map((effect) => ({
        ...effect,
        steps: effect.steps.map((step) => (typeof step === "string" ? step : this.#write(step, concealed))),
      }));
    const { hidden, needless, wideSeed, seed, outcome, ...rest } = record;
    const isWhole = hidden?.length === 0 && !needless && !wideSeed && effects.length === record.effects.length;
    const told = { ...rest, effects, outcome: "message" in outcome ? { ...outcome, message: MASK } : outcome };
    // The first release drew `ctx.random` from `seed`.
    return { ...decision, writes, record: { ...told, seed: hidden ? seed : 0, ...(!isWhole && { redacted: true }) } };
  }

  #result(result: Result): Result {
    const observed = (saw: ObservedState | undefined): ObservedState | undefined => {
      const object = saw && "object" in saw ? this.#object(saw.object) : undefined;
      return saw && "object" in saw ? object && { ...saw, object } : saw;
    };
    const writes = result.writes.map(({ message, warnings, saw, ...rest }) => ({
      ...rest,
      message: message && MASK,
      saw: observed(saw),
    }));
    const fetched = result.fetched?.object && this.#object(result.fetched.object);
    // Without its object, a fetch would read as having found none.
    if (result.fetched?.object && !fetched) return { ...result, status: "failed", message: MASK, writes, fetched: {} };
    return {
      ...result,
      message: result.message && MASK,
      writes,
      fetched: result.fetched && { ...result.fetched, object: fetched },
    };
  }

  #memo(memo: Memo): Memo {
    const effects = memo.effects.filter((effect) => this.#isPlain(effect, concealedIn(true, effect.hidden)));
    const objects = memo.objects.flatMap((kept) => {
      const object = kept.object && this.#object(kept.object);
      return kept.object && !object ? [] : [{ ...kept, object }];
    });
    return { ...memo, effects, objects };
  }
}
