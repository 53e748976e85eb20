import type { Bus } from "../../bus/bus.js";
import { WrongSequenceError } from "../../bus/errors.js";
import { isSealed } from "../../bus/frame.js";
import { UsageError } from "../../platform/usage-error.js";
import { FORMAT } from "../../protocol/format.js";
import { partitionOf } from "../../protocol/key.js";
import { primaryIds } from "../../protocol/source.js";
import { subjects } from "../../protocol/subjects.js";
import { timerSchema, type Timer } from "../../protocol/timer.js";
import { isAttended } from "../status/controllers.js";
import { settledLiveState } from "../status/live-view.js";
import { pipelineStatus } from "../status/pipeline.js";
import { recordedPrimaries, recordedSources } from "./catalog.js";
import { History } from "./history.js";
import { describeObject, keyIn, sourcesOf, type ObjectRef } from "./object-name.js";

const MOST_TRIES = 20;

async function wake(bus: Bus, controller: string, key: string): Promise<void> {
  const subject = subjects.timer(controller, key);
  for (let tries = 1; ; tries++) {
    const message = await bus.timers.last(subject);
    const { attempt = 0, error, failedAtMs } = (message && (await bus.timers.decode(message, timerSchema))) ?? {};
    const dueAtMs = Math.floor(bus.platform.clock.nowMs());
    const timer: Timer = { v: FORMAT, key, dueAtMs, attempt, error, failedAtMs, cause: { type: "manual" } };
    try {
      const encrypt = message !== undefined && isSealed(message.data);
      return void (await bus.timers.publish(subject, timer, { expect: message?.seq ?? 0, encrypt }));
    } catch (failure) {
      if (!(failure instanceof WrongSequenceError) || tries === MOST_TRIES) throw failure;
    }
  }
}

/** The controllers that have the object as a key, or once had, each with that key. */
async function controllersOf(bus: Bus, object: ObjectRef): Promise<Map<string, string>> {
  const history = History.ofBus(bus);
  const holding = new Map<string, string>();
  for (const source of sourcesOf(await recordedSources(history), object))
    if (await bus.events.last(subjects.event(source.id, keyIn(source, object))))
      holding.set(source.id, keyIn(source, object));
  const keys = new Map<string, string>();
  for (const [name, primaries] of await recordedPrimaries(history))
    for (const key of primaryIds(primaries).flatMap((id) => holding.get(id) ?? [])) keys.set(name, key);
  return keys;
}

function refusal(object: ObjectRef, only: string | undefined, current: string[], retired: string[]): UsageError {
  const name = describeObject(object);
  const gone = retired.find((one) => one === (only ?? one));
  if (gone !== undefined) {
    return new UsageError(
      `No running service has ${gone}, so nothing would run for ${name}. Start it, or if it is gone for good: reckon forget ${gone}`,
    );
  }
  return new UsageError(
    current.length > 0
      ? `"${only}" does not reconcile ${name}. Those that do: ${current.join(", ")}.`
      : `No controller has ${name} as its \`for\` object. Requeue its owner instead.`,
  );
}

/**
 * Asks for a run now, of each controller that has the object as a key and is not retired. Returns their names.
 * `onUnattended` is told of each whose request must wait, because no worker has the key.
 */
export async function requeue(
  bus: Bus,
  object: ObjectRef,
  only?: string,
  onUnattended?: (controller: string) => void,
): Promise<string[]> {
  const [keys, { live, nowMs }] = await Promise.all([controllersOf(bus, object), settledLiveState(bus)]);
  const names = [...keys.keys()];
  const { controllers } = pipelineStatus(live, nowMs(), new Map(names.map((name) => [name, new Map()])));
  // A controller that has been forgotten is still in the history, and has no leases.
  const own = controllers.filter(
    ({ name, retired }) => names.includes(name) && (!retired || live.partitions.has(name)),
  );
  const chosen = own.filter(({ name, retired }) => !retired && name === (only ?? name));
  if (chosen.length === 0) {
    const retired = own.flatMap((one) => (one.retired ? [one.name] : []));
    const current = own.flatMap((one) => (one.retired ? [] : [one.name]));
    throw refusal(object, only, current, retired);
  }
  for (const controller of chosen) {
    const key = keys.get(controller.name) ?? "";
    await wake(bus, controller.name, key);
    if (!isAttended(controller, partitionOf(key))) onUnattended?.(controller.name);
  }
  return chosen.map(({ name }) => name);
}
