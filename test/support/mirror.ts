// A small installation for the console and `reckon status` to look at.
import { randomBytes } from "node:crypto";
import { installationOn } from "./installation.js";

/** Copies each labelled ConfigMap, fails or spins on request, and reads Secrets if it is told to. */
const controller = (namespace, reads) => `
import { defineController, kinds, requeueAfter, TerminalError } from "kube-reckon";
export default defineController({
  name: "mirror",
  for: { kind: kinds.ConfigMap, namespace: "${namespace}", labels: { mirror: "yes" } },
  owns: [{ kind: kinds.ConfigMap, namespace: "${namespace}" }],
  reads: [${reads}],
  reconcile(source, ctx) {
    if (source.data.fail) throw new Error(source.data.fail);
    if (source.data.terminal) throw new TerminalError(source.data.terminal);
    if (source.data.again) return requeueAfter(0);
    ctx.apply(kinds.ConfigMap, { metadata: { name: source.metadata.name + "-copy" }, data: source.data }, { owner: source });
    return requeueAfter("1h");
  },
});`;

export async function mirrorOn(stack, { secrets = false, env = {} } = {}) {
  const installation = installationOn({ env: { ...stack.env, ...env } });
  const namespace = `mirror-${randomBytes(3).toString("hex")}`;
  const { api } = stack.kube;
  installation.file(
    "mirror.mjs",
    controller(namespace, secrets ? `{ kind: kinds.Secret, namespace: "${namespace}" }` : ""),
  );
  installation.configure({ controllers: [{ use: "./mirror.mjs" }] });
  await api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  const configMap = (name) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace } });
  return {
    ...installation,
    namespace,
    configMap,
    put: (name, data) =>
      api.apply({ ...configMap(name), metadata: { name, namespace, labels: { mirror: "yes" } }, data }),
    copyOf: async (name) => (await api.get(configMap(`${name}-copy`)))?.data,
  };
}
