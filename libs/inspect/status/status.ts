import type { Bus } from "../../bus/bus.js";
import type { StreamInfo } from "../../bus/stream.js";
import { STREAMS, type StreamName } from "../../protocol/subjects.js";
import { History, type LeftOut } from "../history/history.js";
import { followLiveState } from "./live-view.js";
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
  const timers = new TimerIndex(History.ofBus(bus).log);
  const [view, streams, reach, users] = await Promise.all([
    followLiveState(bus),
    streamStatus(bus),
    historyReach(bus, Date.now()),
    historyUsers(bus),
    timers.refresh(),
  ]);
  return {
    installation: bus.options.installation,
    atMs: Date.now(),
    ...pipelineStatus(view.live, view.nowMs()),
    streams,
    history: { ...reach, users },
    failing: timers.failing({ limit }),
    sleeping: timers.sleeping({ limit }),
    leftOut: timers.leftOut,
  };
}
