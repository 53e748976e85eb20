import type { Bus } from "../../libs/bus/bus.js";
import { MissingKeyError } from "../../libs/bus/keyring.js";
import type { Plan } from "../../libs/core/controller/plan.js";
import { recordedGeneration, recordedMembers, recordedSources } from "../../libs/inspect/history/catalog.js";
import { History, ownerOf } from "../../libs/inspect/history/history.js";
import { EventReplay, obstacleTo } from "../../libs/inspect/replay/event-replay.js";
import { Replayer } from "../../libs/inspect/replay/replayer.js";
import { linkedAbort } from "../../libs/platform/abort.js";
import { systemClock } from "../../libs/platform/clock.js";
import { decisionBatchSchema } from "../../libs/protocol/decision.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import type { Findings } from "./findings.js";

/** How far the dry run has read in DECISIONS. It is kept across reconnects, so no run is missed or reported twice. */
export interface Place {
  generation?: string;
  afterSeq?: number;
}

const [FEED_EVERY_MS, REFRESH_EVERY_MS] = [250, 5000];

/** The controllers that have no live counterpart to be compared with. */
async function newcomers(history: History, plans: readonly Plan[]): Promise<Plan[]> {
  const live = new Set((await recordedMembers(history)).flatMap(({ value }) => Object.keys(value.controllers)));
  for (const { name } of plans) if (await history.log.decisions.last(subjects.controller(name))) live.add(name);
  return plans.filter(({ name }) => !live.has(name));
}

/** Drives a new controller from the events, once the log has all that it reads. */
async function feed(
  history: History,
  plan: Plan,
  { readiness }: ServiceContext,
  findings: Findings,
  signal: AbortSignal,
): Promise<void> {
  let replay: EventReplay | undefined;
  readiness.pending(plan.name, `Looking for the events that ${plan.name} reads`);
  try {
    while (!signal.aborted) {
      if (!replay) {
        const sources = await recordedSources(history);
        const obstacle = obstacleTo(history, plan, sources);
        if (obstacle !== undefined) readiness.fail(plan.name, `${plan.name} cannot be fed: ${obstacle}`);
        else replay = new EventReplay(history, [plan], sources, { sinceMs: Date.now() });
      }
      if (replay) readiness.clear(plan.name);
      for await (const run of replay?.runUntil(Date.now()) ?? []) findings.simulated(run);
      await systemClock.pause(replay ? FEED_EVERY_MS : REFRESH_EVERY_MS, signal);
    }
  } finally {
    await replay?.close();
  }
}

/** Replays each live run as it is recorded. Returns when the service stops, or when it has to begin anew. */
export async function shadow(
  bus: Bus,
  context: ServiceContext,
  findings: Findings,
  place: Place,
  onReady: () => void,
): Promise<void> {
  const { plans } = context.config;
  const history = History.ofBus(bus);
  const generation = await recordedGeneration(history);
  if (place.generation !== generation || place.afterSeq === undefined)
    Object.assign(place, { generation, afterSeq: (await bus.decisions.info()).lastSeq });
  const fed = await newcomers(history, plans);
  const replayer = new Replayer(history, { plans, onRun: (run, finding) => findings.replayed(run, finding) });
  const stop = linkedAbort(context.stopping);

  async function compare(): Promise<void> {
    let refreshedAtMs = Date.now();
    for await (const batch of bus.decisions.follow({ from: { afterSeq: place.afterSeq ?? 0 }, signal: stop.signal })) {
      if (batch.some((message) => fed.some(({ name }) => name === ownerOf(message)))) return;
      if (Date.now() - refreshedAtMs > REFRESH_EVERY_MS) {
        if ((await recordedGeneration(history)) !== generation) return;
        await replayer.refresh();
        refreshedAtMs = Date.now();
      }
      for (const message of batch.filter((one) => plans.some(({ name }) => name === ownerOf(one)))) {
        const decisions = await history.decode("decisions", message, decisionBatchSchema);
        if (decisions) await replayer.take(decisions);
      }
      await replayer.settle();
      const locked = history.leftOut.find(({ why }) => why === "encrypted");
      if (locked) throw new MissingKeyError(locked.detail);
      place.afterSeq = batch.at(-1)?.seq ?? place.afterSeq;
    }
  }

  onReady();
  const jobs = [compare(), ...fed.map((plan) => feed(history, plan, context, findings, stop.signal))];
  try {
    await Promise.race(jobs);
  } finally {
    stop.abort();
    await Promise.allSettled(jobs);
    await replayer.close();
  }
}
