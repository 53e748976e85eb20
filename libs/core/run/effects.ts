import { AsyncLocalStorage } from "node:async_hooks";
import type { EffectRecord } from "../../protocol/decision.js";
import type { EffectOptions, Log } from "../../sdk/context.js";
import { causesOf, ownMessage } from "../controller/errors.js";
import type { Snapshots } from "../view/snapshot.js";
import { lossInJson } from "../writes/values.js";

/** Gives a recorded effect in place of running it. It throws if the record has none. */
export type EffectSource = (call: EffectCall) => EffectRecord | Promise<EffectRecord>;

export type EffectCall = Pick<EffectRecord, "name" | "input" | "public">;
type Ending = NonNullable<EffectRecord["ended"]>;

// Tracks which effect a `ctx` call is made inside of, if any, even while other code of the run goes on concurrently.
// Node's cost of tracking async context begins only when the first effect runs.
const scope = new AsyncLocalStorage<{ readonly owner: Effects; readonly record: EffectRecord }>();

/** Runs a run's effects and records them. */
export class Effects {
  readonly records: EffectRecord[] = [];

  constructor(
    private readonly snapshots: Snapshots,
    private readonly log: Log,
  ) {}

  /** The effect that the caller is inside of, if any. */
  get current(): EffectRecord | undefined {
    const store = this.records.length > 0 ? scope.getStore() : undefined;
    return store?.owner === this ? store.record : undefined;
  }

  /** What a call of `ctx.effect` says of itself, as it is recorded. */
  describeCall(name: string, { input, public: isPublic }: EffectOptions): EffectCall {
    const copy = this.snapshots.of(`The input of effect "${name}"`, input);
    return { name, ...(copy !== undefined && { input: copy }), ...(isPublic === true && { public: true }) };
  }

  async run(call: EffectCall, fn: () => unknown): Promise<unknown> {
    const { name } = call;
    const record: EffectRecord = { ...call, steps: [] };
    this.records.push(record);
    try {
      const value = await scope.run({ owner: this, record }, fn);
      record.ended = { type: "returned", value: this.snapshots.of(`The result of effect "${name}"`, value) };
      const loss = lossInJson(value);
      if (loss) this.log.warn(`The result of effect "${name}" is recorded as JSON, and ${loss}`);
      return outcomeOf(record.ended);
    } catch (cause) {
      record.ended = this.#describe(cause);
      return outcomeOf(record.ended, cause);
    }
  }

  /** Makes a recorded effect's writes and flushes again, and ends as it ended. */
  async reenact(
    call: EffectCall,
    record: EffectRecord,
    step: (step: EffectRecord["steps"][number]) => unknown,
  ): Promise<unknown> {
    this.records.push({ ...call, steps: record.steps, ended: record.ended });
    for (const one of record.steps) await step(one);
    return record.ended ? outcomeOf(record.ended) : new Promise(() => undefined);
  }

  #describe(error: unknown): Ending {
    const fields = Object.entries(typeof error === "object" && error ? error : {}).flatMap(([field, value]) => {
      try {
        return [[field, this.snapshots.of(field, value)] as const];
      } catch {
        return [];
      }
    });
    const causes = causesOf(error).map(named);
    return { type: "threw", ...named(error), fields: Object.fromEntries(fields), ...(causes.length > 0 && { causes }) };
  }
}

function named(error: unknown): { name: string; message: string } {
  if (!(error instanceof Error)) return { name: "Error", message: ownMessage(error) };
  return {
    name: String(error.name),
    message: error instanceof AggregateError ? ownMessage(error) : String(error.message),
  };
}

/**
 * Returns or throws an effect's result, rebuilt from its record. A live run gets this copy too, and not the original,
 * so that it cannot behave differently from its replay.
 */
function outcomeOf(ending: Ending, thrown?: unknown): unknown {
  if (ending.type === "returned") return structuredClone(ending.value);
  const cause = ending.causes?.reduceRight<Error | undefined>(
    (inner, { name, message }) => Object.assign(new Error(message, inner && { cause: inner }), { name }),
    undefined,
  );
  const { name, message, fields } = ending;
  const error = Object.assign(new Error(message, cause && { cause }), structuredClone(fields), { name, message });
  if (thrown instanceof Error) error.stack = thrown.stack;
  throw error;
}
