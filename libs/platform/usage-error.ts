/** Bad flags or configuration. The message names the cause and the fix; it is printed alone, with exit status 2. */
export class UsageError extends Error {
  override readonly name = "UsageError";
}
