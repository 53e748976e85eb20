import type { Config } from "../../runtime/config/config.js";
import { clusterSecretName, keySecretName, remoteClustersOf, type InstallationOptions } from "./installation.js";
import type { Manifest } from "./manifest.js";
import { natsSecretName } from "./nats.js";

/** The commands that create the Secrets which the manifests refer to. The manifests themselves hold no credentials. */
export function secretCommands(
  config: Config,
  { namespace, nats }: Pick<InstallationOptions, "namespace" | "nats">,
): string[] {
  const site = { name: config.name, namespace };
  const create = (name: string, flags: readonly string[]): string =>
    [`kubectl -n ${namespace} create secret generic ${name}`, ...flags].join(" ");
  const passwords = ["password", "route-password"].map((key) => `--from-literal=${key}="$(openssl rand -hex 24)"`);
  const kubeconfigs = (cluster: string): string[] =>
    (["watcher", "writer", "webhook"] as const)
      .filter((service) => remoteClustersOf(config, service).includes(cluster))
      .map((service) => `--from-file=${service}=${cluster}-${service}.kubeconfig`);
  return [
    ...(nats ? [] : [create(natsSecretName(site), passwords)]),
    ...(config.plans.some(({ sensitive }) => sensitive)
      ? [create(keySecretName(site), ['--from-literal=key="$(reckon keygen)"'])]
      : []),
    ...remoteClustersOf(config, "watcher").map((cluster) =>
      create(clusterSecretName(site, cluster), kubeconfigs(cluster)),
    ),
  ];
}

/** The namespaces that the manifests use and do not create, besides those that every cluster has. */
export function missingNamespaces(manifests: readonly Manifest[]): string[] {
  const made = manifests.filter(({ kind }) => kind === "Namespace").map(({ metadata }) => metadata.name);
  const used = new Set(manifests.flatMap(({ metadata }) => metadata.namespace ?? []));
  return [...used]
    .filter((name) => !["default", "kube-system", "kube-public", "kube-node-lease", ...made].includes(name))
    .sort();
}
