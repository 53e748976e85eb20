// Puts on the bus what services report under each fault, so that its display is tested without causing the fault.
import { onTestFinished } from "vitest";
import { retentionSchema } from "../../libs/protocol/retention.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { openBus } from "./recorded.js";

/** The installation must have run and stopped. `text` is in every reason, and `key` of `mirror` is quarantined. */
export async function plantFaults(stack, installation: string, key: string, text: string) {
  const bus = await openBus(stack.env, installation);
  const member = (id, fields) => {
    const process = { service: id.split("-")[0], host: "node-1", pid: 7, joinedAtMs: Date.now(), beat: 1 };
    const idle = { state: "active", problems: [], controllers: {}, sources: [], protocol: 2 };
    return bus.state.publish(subjects.member(id), { v: 1, id, ...process, ...idle, ...fields });
  };
  const leases = (controller, rollout) => {
    const holders = Array.from({ length: 32 }, (_, at) => (at < rollout.share ? "reconciler-new" : "reconciler-old"));
    const partitions = holders.map((holder) => ({ holder, epoch: 1, token: "t" }));
    return bus.state.publish(subjects.partitionLeases(controller), { v: 1, revisions: [], rollout, partitions });
  };
  const both = (revision, fields?) => ({ mirror: { revision, ...fields }, website: { revision } });
  const beat = () =>
    Promise.all([
      member("watcher-1", {}),
      member("reconciler-old", {
        controllers: both("r1", { failing: 1, quarantined: 1 }),
        stuck: { backup: `no CRD ${text}` },
      }),
      member("reconciler-new", { controllers: both("r2") }),
      member("writer-1", { controllers: both("r0") }),
    ]);

  const error = `It called process.exit ${text}`;
  await member("reconciler-gone", { state: "left", blame: { controller: "mirror", key, message: error } });
  await leases("mirror", { revision: "r2", share: 0, halted: { reason: `3 keys fail ${text}`, by: [] } });
  await leases("website", { revision: "r2", share: 4 });
  const times = { dueAtMs: Date.now() + 600_000, sinceMs: Date.now() - 7_200_000 };
  const timer = { v: 1, key, attempt: 1, cause: { type: "retry", run: "" }, error, quarantined: "r1", ...times };
  await bus.timers.publish(subjects.timer("mirror", key), timer);
  const { value: retention } = await bus.state.read(subjects.retention, retentionSchema);
  const floor = { atMs: Date.now() - 1_260_000, replayableAfter: 0, decisions: 0, results: 0, events: {} };
  await bus.state.publish(subjects.retention, { ...retention, floor });
  await beat();
  const beating = setInterval(() => void beat().catch(() => undefined), 250);
  onTestFinished(() => {
    clearInterval(beating);
    bus.close();
  });
}
