import { delayMs, type Duration } from "./duration.js";

// Matched by name, not by class, so that an error is still recognised after it was recorded and replayed, or when a
// project holds two copies of this package.
const named = (value: unknown, name: string): boolean => value instanceof Error && value.name === name;

/** Throw this when retrying cannot help. The key runs again only on its next trigger. */
export class TerminalError extends Error {
  override readonly name = "TerminalError";
  static override [Symbol.hasInstance](value: unknown): boolean {
    return this === TerminalError
      ? named(value, "TerminalError")
      : Function.prototype[Symbol.hasInstance].call(this, value);
  }
}

/** `ctx.flush()` throws this when an object changed, appeared or went away since it was read. */
export class ConflictError extends Error {
  override readonly name = "ConflictError";
  static override [Symbol.hasInstance](value: unknown): boolean {
    return named(value, "ConflictError");
  }
}

/** Throw this to choose when a failed run is retried. It counts as a failure, so `ctx.attempt` goes on rising. */
export class RetryError extends Error {
  override readonly name = "RetryError";
  /** Absent to leave the delay to the backoff. */
  readonly afterMs: number | undefined;

  constructor(message: string, { after, ...options }: { readonly after?: Duration; readonly cause?: unknown } = {}) {
    super(message, options);
    this.afterMs = after === undefined ? undefined : delayMs(after);
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    return this === RetryError ? named(value, "RetryError") : Function.prototype[Symbol.hasInstance].call(this, value);
  }
}

/** A write or a `ctx.fetch` that failed. `reason` and `code` are the API server's, and absent if it gave no answer. */
export class KubeApiError extends Error {
  override readonly name = "KubeApiError";
  /** Such as `Forbidden` or `Invalid`. */
  readonly reason: string | undefined;
  /** The HTTP status. */
  readonly code: number | undefined;

  constructor(message: string, { reason, code }: { readonly reason?: string; readonly code?: number } = {}) {
    super(message);
    this.reason = reason;
    this.code = code;
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    return named(value, "KubeApiError");
  }
}

/** What `onError` gets: the error that was thrown, or a `KubeApiError` for a failed write. */
export interface Failure extends Error {
  readonly reason?: string;
  readonly code?: number | string;
}

/** A definition that cannot work. The message names the field and the fix. */
export class DefinitionError extends Error {
  override readonly name = "DefinitionError";
}
