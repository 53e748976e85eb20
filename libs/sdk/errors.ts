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

/** A definition that cannot work. The message names the field and the fix. */
export class DefinitionError extends Error {
  override readonly name = "DefinitionError";
}
