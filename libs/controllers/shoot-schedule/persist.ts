import { ConflictError, type Context } from "../../sdk/index.js";

const MOST_TRIES = 10;

/**
 * Makes writes and sends them, again on fresher state after a conflict. Left to the runtime, a conflict would repeat
 * the whole run, and with it a flow that may have taken an hour.
 */
export async function persist(ctx: Context, write: () => void): Promise<void> {
  for (let tries = 1; ; tries++) {
    write();
    try {
      return void (await ctx.flush());
    } catch (error) {
      if (!(error instanceof ConflictError) || tries === MOST_TRIES) throw error;
    }
  }
}
