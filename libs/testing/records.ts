// What a test gets to look at. These shapes are public, and so are kept apart from the stored formats.
import type { WriteResult } from "../protocol/result.js";
import type { Write } from "../protocol/write.js";
import type { Log, LogMethod } from "../sdk/context.js";

export interface TestWrite {
  readonly verb: "create" | "apply" | "patch" | "delete" | "event";
  /** Of the object written, or of the object that the Event is about. */
  readonly kind: string;
  readonly name: string;
  readonly namespace?: string;
  /** Absent for the controller's own. */
  readonly cluster?: string;
  readonly subresource?: string;
  readonly patchType?: "merge" | "strategic" | "json";
  /** The object or the patch, without its guard. */
  readonly body?: unknown;
  /** The version that the write is guarded by. */
  readonly resourceVersion?: string;
  /** `skipped`: an earlier write of the run failed. */
  readonly result: "applied" | "conflict" | "failed" | "skipped";
}

export interface TestEvent {
  readonly kind: string;
  readonly name: string;
  readonly namespace?: string;
  readonly cluster?: string;
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly message: string;
}

export interface TestLog {
  readonly level: "debug" | "info" | "warn" | "error";
  readonly message: string;
  readonly fields: Readonly<Record<string, unknown>>;
}

export interface TestRun {
  /** `namespace/name`, or `name` alone. In another cluster, `cluster/namespace/name`. */
  readonly key: string;
  readonly startedAt: Date;
  /** Which of the controller's functions ran. `none`: there was nothing to call. */
  readonly phase: "reconcile" | "add-finalizer" | "cleanup" | "gone" | "none";
  readonly attempt: number;
  /** What became of the key. `retry`: the run threw or a write failed. `conflict`: it runs again at once. */
  readonly outcome: "done" | "requeue" | "retry" | "conflict" | "terminal";
  /** Until the requeue or the retry. */
  readonly delayMs?: number;
  readonly error?: string;
  /** What it waits for, if it was put off. */
  readonly putOff?: string;
  /** In order, flushed ones included. Events are listed apart, and a write that would change nothing is never made. */
  readonly writes: readonly TestWrite[];
  readonly events: readonly TestEvent[];
  /** What `ctx.fetch` asked for, if anything. */
  readonly fetches?: readonly { readonly kind: string; readonly name: string; readonly namespace?: string }[];
  /** The effects that state an `input`, if any do. */
  readonly effects?: readonly { readonly name: string; readonly input: unknown }[];
  readonly logs: readonly TestLog[];
}

export interface TestTimer {
  readonly key: string;
  readonly dueAt: Date;
  /** Failures in a row. */
  readonly attempt: number;
}

/** What the controller's triggers made of a change. */
export interface Triggered {
  /** Each key once, with its shortest delay: 0 for at once. */
  readonly enqueued: readonly { readonly key: string; readonly delayMs: number }[];
  readonly backoffReset: readonly string[];
  /** The filters that dropped the change. */
  readonly dropped: readonly string[];
}

/** How the API server refuses. */
export interface Fault {
  readonly message?: string;
  /** Such as `Forbidden`. */
  readonly reason?: string;
  /** The HTTP status. */
  readonly code?: number;
  /** Default: 1. */
  readonly times?: number;
}

export interface WriteFault extends Fault {
  /** Picks the write. Default: any but an Event. */
  readonly when?: (write: Omit<TestWrite, "result">) => boolean;
  /** Answers with a conflict, and not with an error. */
  readonly conflict?: boolean;
}

/** As JSON would have it, so that absent fields do not show in a comparison. */
export const compact = <T>(value: T): T => JSON.parse(JSON.stringify(value)) as T;

export function showWrite(write: Write, result: WriteResult | undefined): TestWrite {
  const { kind, name, namespace, cluster } = write.target;
  return compact({
    verb: write.verb,
    kind,
    name,
    namespace,
    cluster,
    ...(write.verb === "patch" && { subresource: write.subresource, patchType: write.type }),
    ...("body" in write && { body: write.body }),
    ...("resourceVersion" in write && { resourceVersion: write.resourceVersion }),
    result: result?.status ?? "skipped",
  });
}

export function showEvent({ target, type, reason, message }: Extract<Write, { verb: "event" }>): TestEvent {
  const { kind, name, namespace, cluster } = target;
  return compact({ kind, name, namespace, cluster, type, reason, message });
}

export function recordingLog(record: (line: TestLog) => void): Log {
  const method =
    (level: TestLog["level"]): LogMethod =>
    (first: string | object, message: string = "") =>
      record(
        typeof first === "string" ? { level, message: first, fields: {} } : { level, message, fields: { ...first } },
      );
  return { debug: method("debug"), info: method("info"), warn: method("warn"), error: method("error") };
}
