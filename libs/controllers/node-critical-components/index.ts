import { z } from "zod";
import { defineController, durationSetting, kinds, requeueAfter, type WatchEvent } from "../../sdk/index.js";
import { CRITICAL, firstObstacle } from "./checks.js";
import type { Node } from "./scheduling.js";

const TAINT = "node.gardener.cloud/critical-components-not-ready";

const hasTaint = (node: Node): boolean => node.spec?.taints?.some(({ key }) => key === TAINT) ?? false;

function createdWithTaint(event: WatchEvent<Node>): boolean {
  return event.type === "create" && hasTaint(event.object);
}

export default defineController({
  name: "node-critical-components",
  settings: z.strictObject({
    backoff: durationSetting()
      .refine((ms) => ms > 0, "must be longer than zero")
      .prefault("10s"),
  }),
  for: { kind: kinds.Node, when: createdWithTaint },
  reads: [
    { kind: kinds.DaemonSet, namespace: "kube-system", labels: CRITICAL },
    { kind: kinds.Pod, namespace: "kube-system", labels: CRITICAL, indexes: { node: (pod) => pod.spec?.nodeName } },
    kinds.CSINode,
  ],
  writes: [{ kind: kinds.Node, verbs: ["patch"], subresources: [] }],
  events: { source: "node-critical-components-controller" },
  concurrency: 5,

  reconcile(node, ctx) {
    if (!hasTaint(node)) return;
    const { name } = node.metadata;
    const obstacle = firstObstacle(node, {
      daemonSets: ctx.list(kinds.DaemonSet),
      pods: ctx.list(kinds.Pod, { index: { node: name } }),
      csiNode: () => ctx.get(kinds.CSINode, name),
    });
    if (obstacle) {
      ctx.event(node, { type: "Warning", ...obstacle });
      return requeueAfter(ctx.settings.backoff);
    }

    const message = "All critical components are up, so the taint is removed";
    ctx.event(node, { type: "Normal", reason: "NodeCriticalComponentsReady", message });
    const remaining = node.spec?.taints?.filter(({ key }) => key !== TAINT);
    ctx.patch(node, { spec: { taints: remaining?.length ? remaining : null } });
  },
});
