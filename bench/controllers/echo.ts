import { setTimeout as sleep } from "node:timers/promises";
import { defineController, kinds } from "kube-reckon";
import { z } from "zod";

/** Copies a ConfigMap's `value` to its annotation `echo`, after a call to the outside that takes `waitMs`. */
export default defineController({
  name: "echo",
  settings: z.object({ namespace: z.string().optional(), waitMs: z.number().default(0) }),
  for: { kind: kinds.ConfigMap, namespace: (settings) => settings.namespace },
  async reconcile(map, ctx) {
    const echo = map.data?.value;
    if (echo === map.metadata.annotations?.echo) return;
    if (ctx.settings.waitMs > 0) await ctx.effect("wait", () => sleep(ctx.settings.waitMs));
    ctx.patch(map, { metadata: { annotations: { echo } } });
  },
});
