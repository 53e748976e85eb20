// Places a ConfigMap in every cluster of a fleet that its selector matches, and reports on each.
import {
  ConflictError,
  defineController,
  defineKind,
  generationChanged,
  kinds,
  matchesLabels,
  type ObjectOf,
} from "kube-reckon";
import { z } from "zod";

const report = z.object({
  name: z.string(),
  state: z.enum(["Placed", "Failed", "NotReady"]),
  message: z.string().optional(),
});

export const Placement = defineKind({
  apiVersion: "example.com/v1",
  kind: "Placement",
  plural: "placements",
  namespaced: true,
  spec: z.object({
    data: z.record(z.string(), z.string()),
    clusterLabels: z
      .record(z.string(), z.string())
      .optional()
      .describe("Labels of the clusters' Secrets. Default: all."),
  }),
  status: z.object({ clusters: z.array(report).optional() }),
});
export type Placement = ObjectOf<typeof Placement>;

export default defineController({
  name: "placement",
  for: { kind: Placement, when: generationChanged },
  owns: [{ kind: kinds.ConfigMap, fleet: "spokes", labels: "kube-reckon/owner-uid" }],
  writes: [{ kind: Placement, verbs: ["patch"] }],
  async reconcile(placement, ctx) {
    const { data, clusterLabels = {} } = placement.spec;
    const all = ctx.clusters("spokes");
    const chosen = all.filter(({ labels }) => matchesLabels(clusterLabels, labels));
    for (const cluster of all.filter(({ ready }) => ready)) {
      const there = ctx.in(cluster.name);
      if (chosen.includes(cluster))
        there.apply(kinds.ConfigMap, { metadata: { name: ctx.key.name }, data }, { owner: placement });
      else for (const child of there.list(kinds.ConfigMap, { owner: placement })) there.delete(child);
    }

    const failures = (await ctx.flush({ settle: true })).filter(({ error }) => error);
    // A conflict is over by the next run, and not worth a report.
    const conflict = failures.find(({ status }) => status === "conflict");
    if (conflict) throw new ConflictError(conflict.error?.message);
    const clusters = chosen.map(({ name, ready, reason }): z.infer<typeof report> => {
      const message = ready ? failures.find(({ cluster }) => cluster === name)?.error?.message : reason;
      return message === undefined
        ? { name, state: "Placed" }
        : { name, state: ready ? "Failed" : "NotReady", message };
    });
    const placed = clusters.filter(({ state }) => state === "Placed").length;
    ctx.patch(placement, { status: { clusters } }, { subresource: "status" });
    ctx.setCondition(placement, {
      type: "Ready",
      ...(placed === clusters.length
        ? { status: "True", reason: "Placed" }
        : { status: "False", reason: "Incomplete" }),
      message: `In ${placed} of ${clusters.length} clusters`,
    });
    // The status is written all the same, and the key is tried again.
    if (failures[0]) throw failures[0].error;
  },
});
