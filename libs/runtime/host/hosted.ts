// What hosting a service takes, in the main thread or in another.
import { setMaxListeners } from "node:events";
import { systemPlatform } from "../../platform/platform.js";
import type { Logger } from "./logger.js";
import type { Family } from "./metric-families.js";
import { Readiness } from "./readiness.js";
import type { Service, ServiceContext } from "./service.js";

/** What the flags and the configuration give a service. */
export type Setup = Pick<ServiceContext, "config" | "busEndpoint" | "keyring">;
/** What the host gives it. */
export type Hosting = Pick<ServiceContext, "log" | "metrics" | "stopping">;

export interface Running {
  /** Settles as a `Service` does. */
  readonly done: Promise<void>;
  problems(): readonly string[];
  /** For a service in another thread: its metrics, which are not in the host's registry. */
  families?(): Promise<Family[]>;
}

/** Starts a service in this thread. */
export function startService(
  service: Service,
  setup: Setup & Partial<Pick<ServiceContext, "platform" | "supervisor">>,
  hosting: Hosting,
  onProblems?: (problems: string[]) => void,
): Running {
  const { platform = systemPlatform } = setup;
  setMaxListeners(0, hosting.stopping);
  const readiness = new Readiness(hosting.log, platform.clock, onProblems);
  readiness.pending("start", "Starting");
  return { done: service({ ...setup, ...hosting, platform, readiness }), problems: () => readiness.problems };
}

/** A controller's stray promise or timer must not take the other keys down with it. */
export function logStrays(log: Logger): void {
  process.on("unhandledRejection", (err) => log.error({ err }, "A promise was rejected and nothing awaited it"));
  process.on("uncaughtException", (err) => log.error({ err }, "An error was thrown outside any run"));
}
