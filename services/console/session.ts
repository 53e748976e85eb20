import { Bus } from "../../libs/bus/bus.js";
import { BusError } from "../../libs/bus/errors.js";
import { requireInstallation } from "../../libs/bus/provision.js";
import { keepConnected } from "../../libs/bus/reconnect.js";
import { History, type RecordedStreams } from "../../libs/inspect/history/history.js";
import { followLiveState } from "../../libs/inspect/status/live-view.js";
import { pipelineStatus, type PipelineStatus } from "../../libs/inspect/status/pipeline.js";
import { historyReach, historyUsers, type HistoryReach } from "../../libs/inspect/status/reach.js";
import { streamStatus, type StreamStatus } from "../../libs/inspect/status/status.js";
import { TimerIndex } from "../../libs/inspect/status/timer-index.js";
import { linkedAbort } from "../../libs/platform/abort.js";
import { systemClock } from "../../libs/platform/clock.js";
import { messageOf } from "../../libs/platform/error-message.js";
import { ObjectIndex } from "./object-index.js";
import { Rates, type Rate } from "./rates.js";
import { throttled } from "./throttle.js";

export interface LivePipeline extends PipelineStatus {
  readonly streams: readonly StreamStatus[];
  readonly history: HistoryReach;
  /** One for each of the last seconds, oldest first. */
  readonly rates: readonly Rate[];
}

/** What the console knows of one log. All of it is dropped when the connection ends, since the log may be another. */
export interface Session {
  readonly log: RecordedStreams;
  /** Absent for a history file. */
  readonly pipeline?: () => Promise<LivePipeline>;
  /** Each index is built at once, and brought up to date only when somebody asks for it. */
  objects(): Promise<ObjectIndex>;
  timers(): Promise<TimerIndex>;
}

const SAMPLE_MS = 1000;
const USERS_KEPT_MS = 30_000;

export function sessionOn(log: RecordedStreams, storedTimers?: () => Promise<number>): Session {
  const [objects, timers] = [new ObjectIndex(log), new TimerIndex(log)];
  const refreshObjects = throttled(() => objects.refresh());
  const refreshTimers = throttled(() => timers.refresh(storedTimers));
  // If this fails, the first request tries again and reports why.
  void Promise.allSettled([refreshObjects(), refreshTimers()]);
  return { log, objects: () => refreshObjects().then(() => objects), timers: () => refreshTimers().then(() => timers) };
}

async function holdSession(bus: Bus, until: AbortSignal, onOpen: (session: Session) => void): Promise<void> {
  await requireInstallation(bus);
  const view = await followLiveState(bus);
  const rates = new Rates();
  let users: { readonly atMs: number; readonly value: Promise<HistoryReach["users"]> } | undefined;
  const recentUsers = (): Promise<HistoryReach["users"]> => {
    const atMs = performance.now();
    if (!users || atMs - users.atMs > USERS_KEPT_MS) users = { atMs, value: historyUsers(bus).catch(() => []) };
    return users.value;
  };
  onOpen({
    ...sessionOn(History.ofBus(bus).log, async () => (await bus.timers.info()).messages),
    pipeline: async () => ({
      streams: await streamStatus(bus),
      history: { ...(await historyReach(bus, Date.now())), users: await recentUsers() },
      ...pipelineStatus(view.live, view.nowMs()),
      rates: rates.samples,
    }),
  });
  let generation: string | undefined;
  while (!until.aborted) {
    const current = view.live.installation.value?.generation;
    if (current !== (generation ??= current)) throw new BusError("The installation has a new generation.");
    rates.sample(performance.now(), (await bus.events.info()).lastSeq, view.live.present());
    await systemClock.pause(SAMPLE_MS, until);
  }
  bus.signal.throwIfAborted();
}

/** Keeps a session open until `stopping`. `onChange` gets each new one, and in between the reason why there is none. */
export function keepSession(
  options: Parameters<typeof Bus.open>[0],
  stopping: AbortSignal,
  onChange: (state: Session | string) => void,
): Promise<void> {
  const onFailure = (error: unknown): void => onChange(messageOf(error));
  return keepConnected({ open: () => Bus.open(options), clock: systemClock, stopping, onFailure }, async (bus) => {
    const until = linkedAbort(stopping, bus.signal);
    await holdSession(bus, until.signal, onChange).finally(() => until.abort());
  });
}
