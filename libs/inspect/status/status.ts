import type { Bus } from "../../bus/bus.js";
import type { StreamInfo } from "../../bus/stream.js";
import { STREAMS, type StreamName } from "../../protocol/subjects.js";
import { History, type LeftOut } from "../history/history.js";
import { withAttendance } from "./attendance.js";
import { settledLiveState } from "./live-view.js";
import { pipelineStatus, type PipelineStatus } from "./pipeline.js";
import { historyReach, historyUsers, type HistoryReach } from "./reach.js";
import { TimerIndex, type KeyList } from "./timer-index.js";

export interface StreamStatus extends StreamInfo {
  readonly name: StreamName;
}

export interface Status extends PipelineStatus {
  readonly installation: string;
  readonly atMs: number;
  readonly streams: readonly StreamStatus[];
  readonly history: HistoryReach;
  readonly failing: KeyList;
  readonly sleeping: KeyList;
  /** Timers that could not be read, and so are in neither list. */
  readonly leftOut: readonly LeftOut[];
}

export function streamStatus(bus: Bus): Promise<StreamStatus[]> {
  return Promise.all(STREAMS.map(async (name) => ({ name, ...(await bus[name].info()) })));
}

/** One look at an installation, with up to `limit` keys in each list. */
export async function gatherStatus(bus: Bus, limit: number): Promise<Status> {
  const { clock } = bus.platform;
  const history = History.ofBus(bus);
  const timers = new TimerIndex(history.log);
  const [view, streams, reach, users] = await Promise.all([
    settledLiveState(bus),
    streamStatus(bus),
    historyReach(bus, clock.nowMs()),
    historyUsers(bus),
    timers.refresh(),
  ]);
  // Finding out who is alive takes up to 3 s, and the timers have moved on meanwhile.
  await timers.refresh(async () => (await bus.timers.info()).messages);
  const atMs = Math.floor(clock.nowMs());
  const pipeline = pipelineStatus(view.live, view.nowMs(), timers.tallies());
  const marked = (list: KeyList): Promise<KeyList> => withAttendance(history, list, pipeline.controllers, atMs);
  const [failing, sleeping] = await Promise.all([
    marked(timers.failing({ limit })),
    marked(timers.sleeping({ limit })),
  ]);
  return {
    installation: bus.options.installation,
    atMs,
    ...pipeline,
    streams,
    history: { ...reach, users },
    failing,
    sleeping,
    leftOut: timers.leftOut,
  };
}
