import type { Bus } from "../../bus/bus.js";
import { WrongSequenceError } from "../../bus/errors.js";
import { isSealed } from "../../bus/frame.js";
import { UsageError } from "../../platform/usage-error.js";
import { decisionBatchSchema } from "../../protocol/decision.js";
import { FORMAT } from "../../protocol/format.js";
import { keyOf } from "../../protocol/key.js";
import { primaryIds } from "../../protocol/source.js";
import { subjects } from "../../protocol/subjects.js";
import { timerSchema, type Timer } from "../../protocol/timer.js";
import { recordedMembers, recordedSources } from "./catalog.js";
import { History } from "./history.js";
import { describeObject, sourcesOf, type ObjectRef } from "./object-name.js";

const MOST_TRIES = 20;

/** Each controller's `for` sources: as a worker advertises it, else as its latest decision had it. */
async function primaries(history: History): Promise<Map<string, string[]>> {
  const found = new Map<string, string[]>();
  for await (const { value } of history.read("decisions", decisionBatchSchema, { from: "last-per-subject" }))
    found.set(value.controller, primaryIds(value));
  for (const { value } of (await recordedMembers(history)).sort((a, b) => a.seq - b.seq))
    for (const [name, state] of Object.entries(value.controllers))
      if (state.primary) found.set(name, primaryIds(state));
  return found;
}

async function wake(bus: Bus, controller: string, key: string): Promise<void> {
  const subject = subjects.timer(controller, key);
  for (let tries = 1; ; tries++) {
    const message = await bus.timers.last(subject);
    const { attempt = 0, error } = (message && (await bus.timers.decode(message, timerSchema))) ?? {};
    const timer: Timer = { v: FORMAT, key, dueAtMs: Date.now(), attempt, error, cause: { type: "manual" } };
    try {
      const encrypt = message !== undefined && isSealed(message.data);
      return void (await bus.timers.publish(subject, timer, { expect: message?.seq ?? 0, encrypt }));
    } catch (failure) {
      if (!(failure instanceof WrongSequenceError) || tries === MOST_TRIES) throw failure;
    }
  }
}

/** Asks for a run now, of each controller that has the object as a key. Returns their names. */
export async function requeue(bus: Bus, object: ObjectRef, only?: string): Promise<string[]> {
  const history = History.ofBus(bus);
  const key = keyOf(object);
  const holding = new Set<string>();
  for (const { id } of sourcesOf(await recordedSources(history), object))
    if (await bus.events.last(subjects.event(id, key))) holding.add(id);
  const all = [...(await primaries(history))]
    .flatMap(([name, ids]) => (ids.some((id) => holding.has(id)) ? [name] : []))
    .sort();
  const chosen = all.filter((name) => name === (only ?? name));
  if (chosen.length === 0) {
    throw new UsageError(
      all.length > 0
        ? `"${only}" does not reconcile ${describeObject(object)}. Those that do: ${all.join(", ")}.`
        : `No controller has ${describeObject(object)} as its \`for\` object. Requeue its owner instead.`,
    );
  }
  for (const controller of chosen) await wake(bus, controller, key);
  return chosen;
}
