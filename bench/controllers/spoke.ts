import { defineController, kinds } from "kube-reckon";

const inFleet = { fleet: "spokes", namespace: "bench" };

/** In each cluster of a fleet: copies a ConfigMap's `value` to its annotation `echo`. It has three sources there. */
export default defineController({
  name: "spoke",
  for: { kind: kinds.ConfigMap, ...inFleet },
  reads: [
    { kind: kinds.Service, ...inFleet },
    { kind: kinds.ServiceAccount, ...inFleet },
  ],
  reconcile(map, ctx) {
    ctx.patch(map, { metadata: { annotations: { echo: map.data?.value } } });
  },
});
