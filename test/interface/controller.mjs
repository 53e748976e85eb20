import { defineController, defineWebhook, kinds } from "kube-reckon";

const check = defineWebhook({
  name: "check.example.com",
  kind: kinds.ConfigMap,
  rules: [{ operations: ["CREATE"] }],
  admit() {},
});

export default defineController({ name: "idle", for: kinds.ConfigMap, webhooks: [check], reconcile() {} });
