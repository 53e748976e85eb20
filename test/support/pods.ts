// Does a kubelet's part for the generated Pods: variables, volumes, the account's token and the probes.
import { mkdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseQuantity } from "../../libs/sdk/quantity.js";
import { type LocalKube, waitFor } from "../../libs/tooling/stack/index.js";
import { relocator } from "./relocation.js";

/** `$(NAME)` and `$$`, as Kubernetes expands them. */
const expand = (text, env) => text.replace(/\$\$|\$\((\w+)\)/g, (all, name) => (name ? (env[name] ?? all) : "$"));

/** What one Pod of a stored workload runs. `adapt` changes its variables and files before they are relocated. */
export async function preparePod(
  kube: LocalKube,
  { metadata: { namespace }, spec: { template } },
  { name, dir, ports, adapt = (text) => text },
) {
  const [container] = template.spec.containers;
  const dataOf = async (kind, name) =>
    (await kube.api.get({ apiVersion: "v1", kind, metadata: { name, namespace } }))?.data;
  const mounts = { "/app": resolve(import.meta.dirname, "../..") };
  for (const mount of container.volumeMounts) mounts[mount.mountPath] = join(dir, name, mount.name);
  const relocate = (text) => relocator(mounts, ports)(adapt(text));

  for (const mount of container.volumeMounts) {
    mkdirSync(mounts[mount.mountPath], { recursive: true });
    const { configMap } = template.spec.volumes.find((volume) => volume.name === mount.name) ?? {};
    for (const [file, text] of Object.entries(configMap ? await dataOf("ConfigMap", configMap.name) : {})) {
      writeFileSync(join(mounts[mount.mountPath], file), relocate(text));
    }
  }

  const env: Record<string, string> = {};
  for (const { prefix, secretRef } of container.envFrom ?? [])
    for (const [key, value] of Object.entries(await dataOf("Secret", secretRef.name))) env[prefix + key] = atob(value);
  for (const { name: variable, value, valueFrom = {} } of container.env ?? []) {
    const { secretKeyRef, configMapKeyRef, fieldRef, resourceFieldRef } = valueFrom;
    const from = secretKeyRef ?? configMapKeyRef;
    if (from) {
      const stored = (await dataOf(secretKeyRef ? "Secret" : "ConfigMap", from.name))?.[from.key];
      if (stored !== undefined || !from.optional) env[variable] = secretKeyRef ? atob(stored) : stored;
    } else if (resourceFieldRef) {
      env[variable] = String(
        parseQuantity(container.resources.limits.memory) / parseQuantity(resourceFieldRef.divisor),
      );
    } else env[variable] = fieldRef?.fieldPath === "metadata.name" ? name : expand(relocate(value), env);
  }
  // The root file system is read-only, so without this mount there is no temporary folder.
  env.TMPDIR = mounts["/tmp"] ?? join(dir, "read-only");
  if (template.spec.automountServiceAccountToken) {
    env.KUBECONFIG = kube.kubeconfigFor({
      token: await kube.serviceAccountToken(namespace, template.spec.serviceAccountName),
    });
  }

  async function passProbes() {
    for (const { httpGet } of [container.startupProbe, container.livenessProbe, container.readinessProbe]) {
      const { containerPort } = container.ports.find((port) => port.name === httpGet.port);
      const url = `http://127.0.0.1:${ports[containerPort]}${httpGet.path}`;
      await waitFor(`${httpGet.path} of ${name}`, async () => (await fetch(url)).ok);
    }
  }
  return { args: container.args.map((arg) => relocate(expand(arg, env))), env, passProbes };
}
