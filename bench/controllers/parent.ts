import { defineController, kinds } from "kube-reckon";
import { z } from "zod";

const settings = z.object({ namespace: z.string() });
const namespace = (all: z.infer<typeof settings>): string => all.namespace;
const children = { kind: kinds.ConfigMap, namespace, ownOnly: true } as const;

/** Notes on each ServiceAccount how many ConfigMaps it owns. */
export default defineController({
  name: "parent",
  settings,
  for: { kind: kinds.ServiceAccount, namespace },
  owns: [children],
  reconcile(owner, ctx) {
    const { length } = ctx.list(kinds.ConfigMap, { owner });
    ctx.patch(owner, { metadata: { annotations: { children: String(length) } } });
  },
});
