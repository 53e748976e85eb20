import { defineController, generationChanged, kinds } from "kube-reckon";
import { Website } from "./website.js";

export default defineController({
  name: "website",
  // Runs when a Website appears or its spec changes,
  for: { kind: Website, when: generationChanged },
  // and when a ConfigMap that it owns is edited or deleted.
  owns: [kinds.ConfigMap],
  // It may patch a Website and its status, but neither create nor delete one.
  writes: [{ kind: Website, verbs: ["patch"] }],

  // Say what should be true. A write that would change nothing is not sent.
  reconcile(site, ctx) {
    const page = { metadata: { name: site.metadata.name }, data: { "index.html": site.spec.html } };
    ctx.apply(kinds.ConfigMap, page, { owner: site });
    ctx.setCondition(site, { type: "Ready", status: "True", reason: "Published", message: "" });
  },
});
