import { defineController, kinds } from "kube-reckon";
import { z } from "zod";

const settings = z.object({ namespace: z.string(), inputs: z.array(z.string()).min(1).max(3), mark: z.string() });
type Settings = z.infer<typeof settings>;

/** With fewer than three inputs, the last one is repeated, and is still one source. */
const input = (index: number): { kind: typeof kinds.ConfigMap; namespace: (all: Settings) => string | undefined } => ({
  kind: kinds.ConfigMap,
  namespace: ({ inputs }) => inputs[index] ?? inputs.at(-1),
});

/** Notes on each ConfigMap of one namespace how many there are in the namespaces that it reads. */
export default defineController({
  name: "counter",
  settings,
  for: { kind: kinds.ConfigMap, namespace: ({ namespace }) => namespace },
  reads: [input(0), input(1), input(2)],
  reconcile(map, ctx) {
    const { inputs, mark } = ctx.settings;
    const { length } = inputs.flatMap((namespace) => ctx.list(kinds.ConfigMap, { namespace }));
    ctx.patch(map, { metadata: { annotations: { counted: `${mark} ${length}` } } });
  },
});
