import type { Fetch } from "../../protocol/decision.js";
import type { ObjectEvent } from "../../protocol/event.js";
import type { ObservedState, Result } from "../../protocol/result.js";
import type { Source } from "../../protocol/source.js";
import type { Target, Write } from "../../protocol/write.js";
import type { Log } from "../../sdk/context.js";
import type { ViewProvider } from "../view/reader.js";
import type { ReceiptStore } from "../writes/receipts.js";
import type { WriteRules } from "../writes/write-rules.js";
import type { EffectSource } from "./effects.js";
import type { FlushMode } from "./outbox.js";

/** Everything that one run takes from outside. A worker, a replay and the test kit each supply their own. */
export interface RunHost {
  readonly key: string;
  readonly attempt: number;
  readonly seed: number;
  /** Asked for at the first `ctx.random()`. Without one, `seed` serves. */
  wideSeed?(): string | undefined;
  readonly startedAtMs: number;
  /** Responses to the key's earlier writes that the log has not caught up with. */
  readonly overlay: Iterable<ObservedState>;
  /** For a key without an object: its delete event, if the log has one. */
  readonly tombstone?: Pick<ObjectEvent, "object" | "unselected">;
  readonly view: ViewProvider;
  /** Whether the cluster lacked the kind of this optional source when the run began. */
  isAbsent(source: Source): boolean;
  /** The key's creates that got no answer from another cluster, when the run began. */
  readonly doubts?: readonly Target[];
  /** Told of each topic that the run depends on, before it reads what the topic is about. */
  need?(topic: string): void;
  readonly log: Log;
  /** Asked for only when the controller wants it. */
  signal(): AbortSignal;
  nowMs(): number;
  /** Applies the writes of one `ctx.flush()`. It is never called with none, nor while another call is under way. */
  flush(writes: Write[], mode?: FlushMode): Promise<Result>;
  fetch(fetch: Fetch): Promise<Result>;
  /** What `setup` returned. */
  readonly deps?: unknown;
  /** Makes the call once this limit allows it. */
  withinLimit?(limit: string, call: () => unknown): Promise<unknown>;
  /** If given, no effect is executed. */
  readonly recordedEffect?: EffectSource;
  /** Remembers across runs which writes proved needless. A replay passes `recordedNeedless` instead. */
  readonly receipts?: ReceiptStore;
  readonly recordedNeedless?: readonly string[];
  /** Default: those of this release. */
  readonly rules?: WriteRules;
}
