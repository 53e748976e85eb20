const FIRST_MS = 200;
/** As in client-go. */
const LONGEST_BACKOFF_MS = 30_000;
/** A watch that lasts this long ends a run of failures. */
const STEADY_AFTER_MS = 2000;
const LIST_AFTER_FAILURES = 2;
/** Asking for a kind that is not served costs a healthy server little, and someone is waiting for its CRD to be seen. */
const LONGEST_WAIT_FOR_CRD_MS = 2000;

/**
 * A watch does not say when it has replayed the past. So the first one after a break is as short as the API allows: if
 * the server falls silent and then ends it, nothing is left.
 */
export const CATCH_UP_MS = 1000;

/** The wait after this many failures in a row: between half and all of a limit that doubles. `chance` is in [0, 1). */
export function backoffMs(failures: number, chance: number, longestMs = LONGEST_BACKOFF_MS): number {
  return failures === 0 ? 0 : (Math.min(FIRST_MS * 2 ** (failures - 1), longestMs) * (1 + chance)) / 2;
}

/** What the watcher of one source does next. `failures` counts those in a row. */
export type WatchState = { readonly failures: number } & (
  | { readonly type: "listing" }
  /** Asks whether the cluster still has the history that the log was made from. */
  | { readonly type: "checking"; readonly version: string }
  /** Replays the changes up to `target`, which the cluster has reached. */
  | { readonly type: "catching-up"; readonly version: string; readonly target: string }
  | { readonly type: "watching"; readonly version: string }
  /** Without a version, only a list can tell what is true. */
  | { readonly type: "backing-off"; readonly version?: string; readonly delayMs: number }
);

/** `expired`: the cluster no longer has the version. `not-found` and `unsupported`: the kind cannot be watched. */
export type WatchFault = "expired" | "not-found" | "unsupported" | "unreachable" | "other";

/** How a state's work ended. With `version`, every change up to that version is in the log. */
export type WatchOutcome =
  | { readonly type: "up-to-date"; readonly version: string }
  | { readonly type: "behind"; readonly version: string; readonly target: string }
  | { readonly type: "unconfirmed" }
  | { readonly type: "waited" }
  | {
      readonly type: "stopped";
      readonly version: string | undefined;
      /** How long a watch was open. 0 if none was. */
      readonly watchedMs: number;
      /** Absent if the server closed the watch. */
      readonly fault?: WatchFault;
      readonly retryAfterMs?: number;
      /** The watch was seen to have no more of the past to replay. */
      readonly caughtUp?: boolean;
    };

/** `version` is that of the log's last marker, if a watch can resume from it. */
export function startAt(version: string | undefined, failures = 0): WatchState {
  return version === undefined ? { type: "listing", failures } : { type: "checking", version, failures };
}

/** `chance` is in [0, 1). */
export function nextState(
  state: WatchState,
  outcome: WatchOutcome,
  watchTimeoutMs: number,
  chance: number,
): WatchState {
  switch (outcome.type) {
    case "up-to-date":
      return { type: "watching", version: outcome.version, failures: state.failures };
    case "behind":
      return { ...outcome, type: "catching-up", failures: state.failures };
    case "unconfirmed":
      return startAt(undefined, state.failures);
    case "waited":
      return startAt("version" in state ? state.version : undefined, state.failures);
    case "stopped": {
      const { fault, watchedMs, retryAfterMs = 0 } = outcome;
      const ranOut = state.type === "catching-up" && watchedMs >= CATCH_UP_MS;
      // Behind a server that never ends a watch, only a list can catch up.
      const endless = ranOut && fault === "unreachable" && state.failures >= LIST_AFTER_FAILURES;
      const version =
        endless || fault === "expired" || fault === "not-found" || fault === "unsupported"
          ? undefined
          : outcome.version;
      if (!fault && version !== undefined && ranOut)
        return outcome.caughtUp ? { type: "watching", version, failures: state.failures } : { ...state, version };
      // A watch that ran its full time was not cut by a restart of the API server, so the cluster needs no check.
      if (!fault && version !== undefined && watchedMs >= watchTimeoutMs)
        return { type: "watching", version, failures: 0 };
      const failures = state.type === "watching" && watchedMs >= STEADY_AFTER_MS ? 1 : state.failures + 1;
      const waitMs = backoffMs(failures, chance, fault === "not-found" ? LONGEST_WAIT_FOR_CRD_MS : undefined);
      const delayMs = Math.max(waitMs, retryAfterMs);
      return { type: "backing-off", version, delayMs, failures };
    }
  }
}
