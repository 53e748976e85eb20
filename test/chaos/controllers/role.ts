import { defineController, kinds } from "kube-reckon";
import { NAMESPACE } from "../kinds.js";

/** Copies a Role's annotation `value` to `echo`. Roles are the kind whose names may hold nearly anything. */
export default defineController({
  name: "role",
  for: { kind: kinds.Role, namespace: NAMESPACE },
  reconcile(role, ctx) {
    ctx.patch(role, { metadata: { annotations: { echo: role.metadata.annotations?.value } } });
  },
});
