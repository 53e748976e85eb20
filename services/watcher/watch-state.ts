const FIRST_MS = 200;
/** As in client-go. */
const LONGEST_BACKOFF_MS = 30_000;

/** The wait after this many failures in a row: between half and all of a limit that doubles. `chance` is in [0, 1). */
export function backoffMs(failures: number, chance: number, longestMs = LONGEST_BACKOFF_MS): number {
  return failures === 0 ? 0 : (Math.min(FIRST_MS * 2 ** (failures - 1), longestMs) * (1 + chance)) / 2;
}
