import type { Log } from "./context.js";
import type { ObjectKey } from "./object.js";

export interface MetricOptions<Label extends string = string> {
  /** Such as `cloud_requests_total`. Reckon adds the label `controller`. */
  readonly name: string;
  readonly help: string;
  readonly labelNames?: readonly Label[];
}

type Labels<Label extends string> = Readonly<Record<Label, string | number>>;

/** As in prom-client: `set(3)`, or `set({ code: 429 }, 3)`. */
interface Measure<Label extends string> {
  (value: number): void;
  (labels: Labels<Label>, value: number): void;
}

interface Step<Label extends string> extends Measure<Label> {
  (labels?: Labels<Label>): void;
}

/** The author's own metrics, served on each worker's `/metrics`. Asking for a name again gives the same metric. */
export interface Metrics {
  counter<Label extends string = never>(options: MetricOptions<Label>): { readonly inc: Step<Label> };
  gauge<Label extends string = never>(
    options: MetricOptions<Label>,
  ): { readonly set: Measure<Label>; readonly inc: Step<Label>; readonly dec: Step<Label> };
  histogram<Label extends string = never>(
    options: MetricOptions<Label> & { readonly buckets?: readonly number[] },
  ): { readonly observe: Measure<Label> };
}

/** What `setup` gets, once in each worker. */
export interface SetupContext<Settings = unknown> {
  readonly settings: Settings;
  readonly log: Log;
  readonly metrics: Metrics;
  /** Aborts when the worker stops, and when this call of `setup` has thrown. Close what was opened. */
  readonly signal: AbortSignal;
  /** Runs a key, whichever worker has it. Once the promise has resolved, the run survives any restart. */
  readonly enqueue: (key: ObjectKey) => Promise<void>;
}

/** Holds back the effects that name it, over all workers together. */
export interface Limit {
  /** How many may begin in a second. They are spaced evenly. */
  readonly perSecond?: number;
  /** How many may be under way at once. */
  readonly concurrency?: number;
}
