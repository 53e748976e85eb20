import type { Log } from "../../sdk/context.js";

const ignore = (): void => undefined;

/** What a controller logs during a replay did not happen now, so it goes nowhere. */
export const quietLog: Log = { debug: ignore, info: ignore, warn: ignore, error: ignore };
