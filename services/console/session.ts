import { Bus } from "../../libs/bus/bus.js";
import { BusError } from "../../libs/bus/errors.js";
import { requireInstallation } from "../../libs/bus/provision.js";
import { keepConnected } from "../../libs/bus/reconnect.js";
import { watchForSilence } from "../../libs/bus/silence.js";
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

/** A session, or the reason why there is none. */
type OnChange = (state: Session | string) => void;

async function holdSession(bus: Bus, until: AbortSignal, onChange: OnChange): Promise<void> {
  await requireInstallation(bus);
  const view = await followLiveState(bus);
  const rates = new Rates();
  let users: HistoryReach["users"] = [];
  const renewUsers = throttled(
    async () => void (users = await historyUsers(bus).catch(() => users)),
    undefined,
    USERS_KEPT_MS,
  );
  const indexes = sessionOn(History.ofBus(bus).log, async () => (await bus.timers.info()).messages);
  const session: Session = {
    ...indexes,
    async pipeline() {
      const [timers, streams, reach] = await Promise.all([
        indexes.timers(),
        streamStatus(bus),
        historyReach(bus, Date.now()),
        renewUsers(),
      ]);
      const status = pipelineStatus(view.live, view.nowMs(), timers.tallies());
      return { ...status, streams, history: { ...reach, users }, rates: rates.samples };
    },
  };
  onChange(session);
  watchForSilence(bus, until, (problem) => onChange(problem ?? session)).catch((error: unknown) => bus.close(error));
  let generation: string | undefined;
  while (!until.aborted) {
    const current = view.live.installation.value?.generation;
    if (current !== (generation ??= current)) throw new BusError("The installation has a new generation.");
    rates.sample(performance.now(), (await bus.events.info()).lastSeq, view.live.present());
    await systemClock.pause(SAMPLE_MS, until);
  }
  bus.signal.throwIfAborted();
}

/** Keeps a session open until `stopping`. While the bus is silent, `onChange` is told that there is none. */
export function keepSession(
  options: Parameters<typeof Bus.open>[0],
  stopping: AbortSignal,
  onChange: OnChange,
): Promise<void> {
  const onFailure = (error: unknown): void => onChange(messageOf(error));
  return keepConnected({ open: () => Bus.open(options), clock: systemClock, stopping, onFailure }, async (bus) => {
    const until = linkedAbort(stopping, bus.signal);
    await holdSession(bus, until.signal, onChange).finally(() => until.abort());
  });
}
