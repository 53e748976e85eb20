import { History, type TimeRange } from "../../libs/inspect/history/history.js";
import { openHistoryFile } from "../../libs/inspect/history/open-file.js";
import { parseTime } from "../../libs/inspect/history/time.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import { keyringFrom, openInstallation } from "../connect.js";
import type { LogFlags } from "./flags.js";

export interface OpenLog {
  readonly history: History;
  readonly range: TimeRange;
  /** For a file, the time at which it ends. Durations count back from here. */
  readonly nowMs: number;
}

function rangeOf({ since, until }: LogFlags, nowMs: number): TimeRange {
  const sinceMs = since === undefined ? undefined : parseTime("--since", since, nowMs);
  const untilMs = until === undefined ? undefined : parseTime("--until", until, nowMs);
  if (sinceMs !== undefined && untilMs !== undefined && sinceMs > untilMs)
    throw new UsageError(`--since ${since} is later than --until ${until}. A duration counts back from now.`);
  return { sinceMs, untilMs };
}

/** Opens the file or the installation that the flags name, for as long as `use` takes. */
export async function withLog(flags: LogFlags, use: (log: OpenLog) => Promise<void>): Promise<void> {
  // The range is parsed before connecting too, so that a mistyped time is reported without waiting for the bus.
  if (flags.from === undefined) rangeOf(flags, Date.now());
  const history =
    flags.from === undefined
      ? History.ofBus(await openInstallation(flags))
      : await openHistoryFile(flags.from, keyringFrom(flags));
  try {
    const nowMs = history.log.endMs ?? Date.now();
    await use({ history, range: rangeOf(flags, nowMs), nowMs });
  } finally {
    history.log.close();
  }
}
