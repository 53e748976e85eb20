import { defineController, kinds } from "kube-reckon";
import { z } from "zod";

/** Keeps a page for each ConfigMap that has the label `site`. The setting `edition` changes every page. */
export default defineController({
  name: "publisher",
  settings: z.object({ edition: z.string() }),
  for: { kind: kinds.ConfigMap, labels: "site" },
  owns: [{ kind: kinds.ConfigMap, labels: "page" }],
  reconcile(site, ctx) {
    const metadata = { name: `${site.metadata.name}-page`, labels: { page: "true" } };
    ctx.apply(kinds.ConfigMap, { metadata, data: { ...site.data, edition: ctx.settings.edition } }, { owner: site });
  },
});
