import { defineController, kinds, requeueAfter } from "kube-reckon";

/** By UID. It is kept here, and not in the object, so that a timer causes no write and no further run. */
const dueAtMs = new Map<string, number>();

/** A ConfigMap with `periodMs` wakes at `phaseMs` in each period and logs how late that was. Others sleep for a day. */
export default defineController({
  name: "sleeper",
  for: { kind: kinds.ConfigMap, namespace: "bench" },
  reconcile({ metadata: { uid }, data }, ctx) {
    if (!data?.periodMs) return requeueAfter("24h");
    const nowMs = ctx.now().getTime();
    const due = dueAtMs.get(uid);
    if (due !== undefined) ctx.log.info({ lateMs: nowMs - due }, "Woke");
    const delayMs = Number(data.periodMs) - ((nowMs - Number(data.phaseMs)) % Number(data.periodMs));
    dueAtMs.set(uid, nowMs + delayMs);
    return requeueAfter(`${delayMs}ms`);
  },
});
