import { defineController, kinds } from "kube-reckon";

/** Gives each headless Service with a selector one empty Endpoints object. */
export default defineController({
  name: "endpoints",
  for: kinds.Service,
  owns: [kinds.Endpoints],
  reconcile(service, ctx) {
    const { name } = service.metadata;
    if (service.spec?.clusterIP !== "None" || !service.spec.selector || ctx.get(kinds.Endpoints, name)) return;
    const labels = { "service.kubernetes.io/headless": "" };
    ctx.create(kinds.Endpoints, { metadata: { name, labels } }, { owner: service });
  },
});
