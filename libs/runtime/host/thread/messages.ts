// What a service's thread and its supervisor send each other.
import type { Pins } from "../../../platform/pinned.js";
import type { Memory } from "../../membership/generation.js";
import type { Heart } from "../../membership/heartbeat.js";
import type { Family } from "../metric-families.js";

/** What a thread is started with. */
export interface Briefing {
  /** For the thread's entry point, which loads the configuration by them. */
  readonly flags: unknown;
  readonly pins: Pins;
  readonly memory: Memory | undefined;
  readonly logLevel: string;
  readonly cells: SharedArrayBuffer;
  readonly logPipe: SharedArrayBuffer;
}

/** What the supervisor has to know of the configuration. */
export interface Outline {
  readonly name: string;
  readonly drainTimeoutMs: number;
  readonly revisions: readonly string[];
}

export type FromThread =
  | { readonly type: "loaded"; readonly outline: Outline; readonly pins: Pins }
  /** The service has returned after `stop`. */
  | { readonly type: "stopped" }
  /** Loading or the service has thrown, which another start would not mend. */
  | { readonly type: "failed"; readonly error: unknown; readonly usage: boolean }
  | { readonly type: "log"; readonly full: boolean }
  /** What a controller prints by itself. */
  | { readonly type: "print"; readonly to: "stdout" | "stderr"; readonly data: Uint8Array }
  | { readonly type: "problems"; readonly problems: readonly string[] }
  | { readonly type: "metrics"; readonly families: Family[] }
  | { readonly type: "join" }
  /** `changed` is the report as JSON, unless it is the same as the last. */
  | { readonly type: "beat"; readonly call: number; readonly changed: string | undefined; readonly memory: Memory }
  | { readonly type: "part"; readonly memory: Memory };

export type ToThread =
  | { readonly type: "start" | "stop" | "scrape" }
  | { readonly type: "stored"; readonly call: number; readonly confirmed: Heart["confirmed"] }
  | { readonly type: "refused"; readonly call: number; readonly reason: string };
