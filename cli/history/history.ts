import { historyFloor } from "../../libs/inspect/history/catalog.js";
import { objectAt } from "../../libs/inspect/history/object-events.js";
import { describeObject, findObject, sameObject, type ObjectRef } from "../../libs/inspect/history/object-name.js";
import { parseTime } from "../../libs/inspect/history/time.js";
import { timelineOf } from "../../libs/inspect/history/timeline.js";
import { triggersOf } from "../../libs/inspect/history/triggers.js";
import { toYaml } from "../../libs/platform/yaml.js";
import { printable } from "../../libs/runtime/host/logger.js";
import type { ViewFlags } from "./flags.js";
import { withLog, type OpenLog } from "./open-log.js";
import { print, printJson } from "./text/lines.js";
import { timelineLines } from "./text/timeline.js";
import { fullTime } from "./text/times.js";

export interface HistoryFlags extends ViewFlags {
  readonly at?: string;
  readonly limit: number;
}

async function showState({ history }: OpenLog, object: ObjectRef, atMs: number, json?: boolean): Promise<void> {
  const found = await objectAt(history, object, atMs);
  const locked = history.leftOut.find(({ why }) => why === "encrypted");
  if (locked) throw new Error(`${describeObject(object)} cannot be shown. ${locked.detail}`);
  if (found.state === "unknown") {
    const floorMs = (await historyFloor(history))?.atMs ?? 0;
    const reason = atMs < floorMs ? `History before ${fullTime(floorMs)} is no longer kept` : "It was first seen later";
    throw new Error(`The log has no state of ${describeObject(object)} at ${fullTime(atMs)}. ${reason}.`);
  }
  if (found.state !== "present") {
    const fate = found.state === "deleted" ? "was deleted" : "left the watched selector";
    throw new Error(
      `${describeObject(object)} ${fate} at ${fullTime(found.sinceMs)}. See its last state with --at ${fullTime(found.sinceMs - 1)}`,
    );
  }
  if (json) printJson(found.object);
  else process.stdout.write(printable(`# As it was from ${fullTime(found.sinceMs)}\n${toYaml(found.object)}`));
}

export function showHistory(name: string, flags: HistoryFlags): Promise<void> {
  return withLog(flags, async (log) => {
    const { history, range, nowMs } = log;
    const object = await findObject(history, { ...flags, object: name });
    if (flags.at !== undefined) return showState(log, object, parseTime("--at", flags.at, nowMs), flags.json);
    const timeline = await timelineOf(history, object, { ...range, limit: flags.limit });
    if (flags.json) return printJson(timeline);
    const triggers = await triggersOf(
      history,
      timeline.entries.flatMap((entry) => (entry.type === "run" ? entry.run.causes : [])),
    );
    const names = new Map(
      [...triggers].map(([seq, one]) => [seq, sameObject(one, object) ? "this object" : describeObject(one)]),
    );
    print(timelineLines(timeline, names, nowMs, flags));
  });
}
