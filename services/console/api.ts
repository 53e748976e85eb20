// What the pages ask for. These routes serve the console's own pages, and are not a public interface.
import { OBJECT_ROUTES } from "./object-routes.js";
import { STATUS_ROUTES } from "./status-routes.js";

export const ROUTES = { ...STATUS_ROUTES, ...OBJECT_ROUTES };

/** Each route's answer, for the pages. */
export type Answers = { [Route in keyof typeof ROUTES]: Awaited<ReturnType<(typeof ROUTES)[Route]>> };
