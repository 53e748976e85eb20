import type { Config } from "../../runtime/config/config.js";
import { clusterSecretName, keySecretName, remoteClustersOf } from "./access.js";
import type { Shape } from "./installation.js";
import type { Manifest } from "./manifest.js";
import { natsSecretName, usersSecretName } from "./nats.js";
import { NATS_SERVICES } from "./nats-users.js";

export interface NeededSecret {
  readonly name: string;
  readonly keys: readonly string[];
  readonly holds: "passwords" | "key" | { readonly kubeconfigsOf: string };
}

/** The Secrets that the manifests refer to. The manifests themselves hold no credentials. */
export function neededSecrets(config: Config, shape: Pick<Shape, "namespace" | "nats" | "size">): NeededSecret[] {
  const [site, isSmall] = [{ name: config.name, namespace: shape.namespace }, shape.size === "small"];
  // Pods wait for the second alone. One that started between the two would disagree with the rest about the passwords.
  const passwords: NeededSecret[] = [
    { name: usersSecretName(site), keys: NATS_SERVICES, holds: "passwords" },
    { name: natsSecretName(site), keys: ["password", "route-password"], holds: "passwords" },
  ];
  const key: NeededSecret = { name: keySecretName(site), keys: ["key"], holds: "key" };
  const callers = isSmall ? ["small"] : ["watcher", "writer", "webhook"];
  return [
    ...(shape.nats || isSmall ? [] : passwords),
    ...(config.plans.some(({ sensitive }) => sensitive) ? [key] : []),
    ...remoteClustersOf(config, "watcher").map((cluster) => ({
      name: clusterSecretName(site, cluster),
      keys: callers.filter((component) => remoteClustersOf(config, component).includes(cluster)),
      holds: { kubeconfigsOf: cluster },
    })),
  ];
}

export function secretCommand(namespace: string, { name, keys, holds }: NeededSecret): string {
  const flags = keys.map((key) =>
    typeof holds === "object"
      ? `--from-file=${key}=${holds.kubeconfigsOf}-${key}.kubeconfig`
      : `--from-literal=${key}="$(${holds === "key" ? "reckon keygen" : "openssl rand -hex 24"})"`,
  );
  return [`kubectl -n ${namespace} create secret generic ${name}`, ...flags].join(" ");
}

export function secretCommands(config: Config, shape: Pick<Shape, "namespace" | "nats" | "size">): string[] {
  return neededSecrets(config, shape).map((secret) => secretCommand(shape.namespace, secret));
}

/** The namespaces that the manifests use and do not create, besides those that every cluster has. */
export function missingNamespaces(manifests: readonly Manifest[]): string[] {
  const made = manifests.filter(({ kind }) => kind === "Namespace").map(({ metadata }) => metadata.name);
  const used = new Set(manifests.flatMap(({ metadata }) => metadata.namespace ?? []));
  return [...used]
    .filter((name) => !["default", "kube-system", "kube-public", "kube-node-lease", ...made].includes(name))
    .sort();
}
