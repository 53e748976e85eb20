import { UsageError } from "../../platform/usage-error.js";
import type { DeploySettings, PodSettings } from "../../runtime/config/deploy-schema.js";
import { applyMergePatch, fieldOf } from "../../sdk/merge-patch.js";
import type { Manifest } from "./manifest.js";

export const SIZES = ["full", "small", "growing"] as const;
export type Size = (typeof SIZES)[number];

export const SERVICE_NAMES = ["watcher", "reconciler", "writer", "webhook"] as const;
export type ServiceName = (typeof SERVICE_NAMES)[number];
export type Component = ServiceName | "nats";

export const DEFAULTS = {
  natsImage: "nats:2.15.1-alpine",
  webhookPort: 9443,
  clusterDomain: "cluster.local",
  replicas: { watcher: 2, reconciler: 3, writer: 2, webhook: 2 },
} as const;

/** `node` in the Node images. A number lets the kubelet see that it is not root. */
export const USER_IDS = { runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000 } as const;

/**
 * What may differ between two installs of one configuration. The manifests only put these values in place, and never
 * look into them, so a chart is the same manifests with a template's expression for each.
 */
export interface Choices {
  readonly image: string;
  readonly natsImage: string;
  readonly storageClass: string | undefined;
  readonly webhookPort: { readonly number: number; readonly text: string };
  readonly clusterDomain: string;
  /** Empty where the cluster assigns them. */
  readonly userIds: object;
  syncInterval(byDefault: string): string;
  pod(component: Component): PodSettings;
  resources(component: Component, byDefault: object): unknown;
}

export interface Given {
  readonly image: string;
  readonly natsImage?: string;
  readonly storageClass?: string;
  readonly openshift?: boolean;
}

/** Lists are joined and maps are merged. For anything else the component's own value wins. */
function merged(all: PodSettings = {}, own: PodSettings = {}): PodSettings {
  const joined = Object.entries(all).flatMap(([key, list]): [string, unknown][] =>
    Array.isArray(list) ? [[key, [...list, ...((fieldOf(own, key) ?? []) as unknown[])]]] : [],
  );
  return { ...(applyMergePatch(all, own) as PodSettings), ...Object.fromEntries(joined) };
}

export function choicesFrom(deploy: DeploySettings = {}, given: Given): Choices {
  const { webhookPort = DEFAULTS.webhookPort } = deploy;
  const pod = (component: Component): PodSettings => {
    if (component === "nats") return merged({ ...deploy.all, resources: undefined }, deploy.nats);
    return merged({ ...deploy.all, replicas: DEFAULTS.replicas[component] }, deploy[component]);
  };
  return {
    image: given.image,
    natsImage: given.natsImage ?? DEFAULTS.natsImage,
    storageClass: given.storageClass,
    webhookPort: { number: webhookPort, text: String(webhookPort) },
    clusterDomain: deploy.clusterDomain ?? DEFAULTS.clusterDomain,
    userIds: given.openshift ? {} : USER_IDS,
    syncInterval: (byDefault) => deploy.syncInterval ?? byDefault,
    pod,
    resources: (component, byDefault) => applyMergePatch(byDefault, pod(component).resources ?? {}),
  };
}

/** Refuses the settings that would clash with each other or with Reckon's own, where the later one would silently win. */
export function checkPods(manifests: readonly Manifest[]): void {
  const listIn = (object: unknown, list: string): unknown[] => (fieldOf(object, list) ?? []) as unknown[];
  for (const { metadata, spec } of manifests) {
    const pod = fieldOf(fieldOf(spec, "template"), "spec");
    const refuse = (problem: string, fix: string): never => {
      throw new UsageError(`The Pods of ${metadata.name} would have ${problem}. ${fix} in \`deploy\`.`);
    };
    const unique = (what: string, values: readonly unknown[]): void => {
      const twin = values.find((value, at) => values.indexOf(value) < at);
      if (twin !== undefined) refuse(`the ${what} ${JSON.stringify(twin)} twice`, "Rename or remove it");
    };
    const each = (list: unknown[], field: string): unknown[] => list.map((item) => fieldOf(item, field));
    const volumes = each(listIn(pod, "volumes"), "name");
    const claims = each(each(listIn(spec, "volumeClaimTemplates"), "metadata"), "name");
    unique("volume", [...volumes, ...claims]);
    const containers = [...listIn(pod, "initContainers"), ...listIn(pod, "containers")];
    const ports = containers.flatMap((container) => each(listIn(container, "ports"), "containerPort"));
    if (new Set(ports).size < ports.length) refuse("one port twice", "Choose another `webhookPort`");
    for (const container of containers) {
      const mounts = listIn(container, "volumeMounts");
      unique("variable", each(listIn(container, "env"), "name"));
      unique("mount path", each(mounts, "mountPath"));
      const lacking = each(mounts, "name").find((name) => !volumes.includes(name) && !claims.includes(name));
      if (lacking !== undefined) refuse(`a mount of ${JSON.stringify(lacking)} and no such volume`, "Add the volume");
    }
  }
}

/** Settings that this install has no use for. */
export function unusedSettings(deploy: DeploySettings = {}, size: Size): string[] {
  if (size !== "small") return [];
  const unused = {
    watcher: deploy.watcher,
    writer: deploy.writer,
    webhook: { ...deploy.webhook, resources: undefined },
    nats: { ...deploy.nats, resources: undefined },
    reconciler: { replicas: deploy.reconciler?.replicas },
  };
  const keys = Object.entries(unused).flatMap(([component, settings = {}]) =>
    Object.entries(settings).flatMap(([key, value]) => (value === undefined ? [] : `deploy.${component}.${key}`)),
  );
  return keys.length > 0
    ? [`The one Pod takes the settings of \`all\` and \`reconciler\`, and not ${keys.join(", ")}.`]
    : [];
}
