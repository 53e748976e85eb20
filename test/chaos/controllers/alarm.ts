import { defineController, requeueAfter } from "kube-reckon";
import { Alarm, NAMESPACE } from "../kinds.js";

/**
 * Notes when an Alarm rang. Only a timer ever runs it, and it takes the first run on trust, so an early timer shows.
 * The second ring does look at the clock, because a create that is presented again may rightly run it sooner.
 */
export default defineController({
  name: "alarm",
  for: {
    kind: Alarm,
    namespace: NAMESPACE,
    handler({ type, object: { metadata, spec } }, ctx) {
      if (type !== "create") return;
      ctx.enqueueAfter(
        { namespace: metadata.namespace, name: metadata.name },
        `${Math.max(0, spec.firstAtMs - ctx.now().getTime())}ms`,
      );
    },
  },
  reconcile(alarm, ctx) {
    const nowMs = ctx.now().getTime();
    const { firstAtMs = nowMs, secondAtMs = nowMs >= alarm.spec.secondAtMs ? nowMs : undefined } = alarm.status ?? {};
    ctx.patch(alarm, { status: { firstAtMs, ...(secondAtMs && { secondAtMs }) } }, { subresource: "status" });
    return secondAtMs === undefined ? requeueAfter(`${alarm.spec.secondAtMs - nowMs}ms`) : undefined;
  },
});
