import { inspect } from "node:util";

export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return typeof error === "string" ? error : inspect(error, { breakLength: Infinity });
  return error.message || (error as NodeJS.ErrnoException).code || error.name;
}
