// A release that knows no cursors must not go on from a checkpoint as if nothing lay behind them.
import type { Checkpoint } from "../../../libs/protocol/state.js";

const OTHER_REVISION = "+cursor";
const REACHED = "~";

/**
 * With a cursor over objects, the revision is one that no worker has, so such a release presents every object. With one
 * over events, the source's position lies before them: it replays them, and compaction keeps them. The real position
 * stands beside that one, since every release lets its view reach the highest.
 */
export function toStored(checkpoint: Checkpoint): Checkpoint {
  let { revision, positions } = checkpoint;
  for (const { type, source, from } of checkpoint.cursors ?? []) {
    if (type === "start") revision = checkpoint.revision + OTHER_REVISION;
    else positions = { ...positions, [source]: from - 1, [REACHED + source]: positions[source] ?? 0 };
  }
  return { ...checkpoint, revision, positions };
}

export function fromStored(stored: Checkpoint): Checkpoint {
  const hasOther = stored.cursors?.some(({ type }) => type === "start");
  const positions = Object.keys(stored.positions)
    .filter((source) => !source.startsWith(REACHED))
    .map((source) => [source, stored.positions[REACHED + source] ?? stored.positions[source] ?? 0] as const);
  return {
    ...stored,
    revision: hasOther ? stored.revision.slice(0, -OTHER_REVISION.length) : stored.revision,
    positions: Object.fromEntries(positions),
  };
}
