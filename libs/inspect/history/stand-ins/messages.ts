// Turns an encrypted message into one that needs no key and gives no Secret's value away.
import { isSealed, spilledChunks } from "../../../bus/frame.js";
import type { RawMessage } from "../../../bus/message.js";
import { decisionBatchSchema, type Decision, type EffectRecord } from "../../../protocol/decision.js";
import { logEntrySchema } from "../../../protocol/event.js";
import { memoSchema, type Memo } from "../../../protocol/memo.js";
import { resultBatchSchema, type ObservedState, type Result } from "../../../protocol/result.js";
import { isSecret, type Source } from "../../../protocol/source.js";
import type { StreamName } from "../../../protocol/subjects.js";
import { timerSchema } from "../../../protocol/timer.js";
import type { Write } from "../../../protocol/write.js";
import type { KubeObject } from "../../../sdk/object.js";
import { wouldShow } from "../../replay/cover.js";
import { recordedSources } from "../catalog.js";
import type { History } from "../history.js";
import { concealedIn, MASK, type Concealed } from "../mask.js";
import { isDigestAt, mapLeaves, Values, type Leaf } from "./values.js";

type Effect = Omit<EffectRecord, "steps">;

export class StandIns {
  static async of(history: History): Promise<StandIns> {
    const sources = [...(await recordedSources(history)).values()].filter(({ metadataOnly }) => !metadataOnly);
    // A flush is stored before its run's record says which of its values may be shown.
    const hidden = new Map<string, string[] | undefined>();
    const worth = ({ data }: RawMessage): boolean => isSealed(data) || spilledChunks(data) !== undefined;
    for await (const { value } of history.read("decisions", decisionBatchSchema, { worth }))
      for (const { run, record } of value.decisions) if (record) hidden.set(run, record.hidden);
    return new StandIns(history, await Values.in(history), sources, hidden);
  }

  private constructor(
    private readonly history: History,
    private readonly values: Values,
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
        return event && "object" in event ? { ...event, object: this.values.inSecret(event.object) } : event;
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

  /** A controller may have put a value into an object of any kind. Only a watched one is in the file in any case. */
  #object(object: KubeObject): KubeObject | undefined {
    if (isSecret(object)) return this.values.inSecret(object);
    return this.sources.some((source) => wouldShow(source, object)) ? object : undefined;
  }

  /** The digest of an apply gives nothing away unless another of its values does. */
  #body<T extends object>(body: T, concealed: Concealed): T {
    if (!concealed(mapLeaves(body, (leaf, path) => (isDigestAt(path) ? undefined : leaf)))) return body;
    return mapLeaves(body, (leaf) => (concealed(leaf) ? this.values.standIn(leaf) : leaf));
  }

  #write(write: Write, concealed: Concealed): Write {
    if (write.verb === "delete") return write;
    const hide = (leaf: Leaf): unknown => (concealed(leaf) ? this.values.standIn(leaf) : leaf);
    if (write.verb === "event") return { ...write, message: String(hide(write.message)) };
    const { body, target } = write;
    if (!Array.isArray(body))
      return { ...write, body: isSecret(target) ? this.values.inSecret(body, concealed) : this.#body(body, concealed) };
    const hideValue = isSecret(target) ? (leaf: Leaf): string => this.values.standIn(leaf) : hide;
    return { ...write, body: body.map((one) => ({ ...one, value: mapLeaves(one.value, hideValue) })) } as Write;
  }

  /** `undefined` if it cannot be given as it was. */
  #effect<T extends Effect>(effect: T, concealed: Concealed): T | undefined {
    const { input, ended } = effect;
    const isVouchedFor = (leaf: Leaf): boolean => effect.public === true && !concealed(leaf);
    const told = this.values.exactly({ input, ended: { ...ended, type: undefined } }, isVouchedFor);
    return told && { ...effect, input: told.input, ended: ended && { ...told.ended, type: ended.type } };
  }

  #decision(decision: Decision): Decision {
    const { record } = decision;
    const concealed = concealedIn(true, this.hidden.get(decision.run));
    const writes = decision.writes.map((write) => this.#write(write, concealed));
    if (!record) return { ...decision, writes };
    const effects = record.effects
      .flatMap((effect) => this.#effect(effect, concealed) ?? [])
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
    // A call that cannot be given still shows that an earlier one is no longer the latest.
    const effects = memo.effects.map(({ hidden, ...effect }) => {
      const [concealed, { name, atMs }] = [concealedIn(true, hidden), effect];
      const told = this.#effect(effect, concealed) ?? this.#effect({ ...effect, ended: undefined }, concealed);
      return { ...(told ?? { name, atMs, input: MASK }), hidden: [] };
    });
    const objects = memo.objects.flatMap((kept) => {
      const object = kept.object && this.#object(kept.object);
      return kept.object && !object ? [] : [{ ...kept, object }];
    });
    return { ...memo, effects, objects };
  }
}
