import { formatDuration, generationChanged, timestamp, type HandlerContext, type WatchEvent } from "../../sdk/index.js";
import { decide } from "./decision.js";
import type { Settings } from "./settings.js";
import { hasEndedMigration, isDeleting, requestedRun, responsibleSeed, type Shoot } from "./shoot.js";

export function onOurSeed({ object }: WatchEvent<Shoot>, { seedName }: Settings): boolean {
  return responsibleSeed(object) === seedName;
}

export function createdOrNewGeneration(event: WatchEvent<Shoot>, { servedAsCrd }: Settings): boolean {
  if (event.type !== "update") return event.type === "create";
  if (generationChanged(event)) return true;
  // Gardener's own API server raises the generation for these two. That of a CRD does not.
  const { old, object } = event;
  const newlyRequested = requestedRun(object) !== undefined && requestedRun(object) !== requestedRun(old);
  return servedAsCrd && (newlyRequested || (hasEndedMigration(object) && !hasEndedMigration(old)));
}

/** A change runs at once. A Shoot that is only new to this controller waits for its turn. */
export function schedule(event: WatchEvent<Shoot>, ctx: HandlerContext<Settings>): void {
  const { namespace, name } = event.object.metadata;
  const key = { namespace, name };
  if (event.type === "update") {
    if (isDeleting(event.object) && !isDeleting(event.old)) ctx.resetBackoff(key);
    return ctx.enqueue(key);
  }
  const now = ctx.now();
  const { enqueueAfterMs } = decide(event.object, ctx.settings, now, () => ctx.random());
  const nextReconciliation = timestamp(new Date(now.getTime() + enqueueAfterMs));
  ctx.log.info({ ...key, enqueueAfter: formatDuration(enqueueAfterMs), nextReconciliation }, "Scheduled the first run");
  ctx.enqueueAfter(key, enqueueAfterMs);
}
