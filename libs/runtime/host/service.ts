import type { Registry } from "prom-client";
import type { Keyring } from "../../bus/keyring.js";
import type { BusEndpoint } from "../../bus/transport.js";
import type { Platform } from "../../platform/platform.js";
import type { Config } from "../config/config.js";
import type { Supervisor } from "../membership/stand-in.js";
import type { Logger } from "./logger.js";
import type { Readiness } from "./readiness.js";

/** What a process gives each service that it hosts. */
export interface ServiceContext {
  readonly config: Config;
  readonly busEndpoint: BusEndpoint;
  readonly platform: Platform;
  readonly keyring: Keyring;
  readonly log: Logger;
  readonly metrics: Registry;
  readonly readiness: Readiness;
  /** Aborts when the service should drain and return. */
  readonly stopping: AbortSignal;
  /** Only for a service in a thread of its own. */
  readonly supervisor?: Supervisor;
}

/** Runs until `stopping` aborts. It rejects only for something that waiting cannot mend, such as a `UsageError`. */
export type Service = (context: ServiceContext) => Promise<void>;
