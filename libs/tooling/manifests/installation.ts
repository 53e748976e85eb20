import type { Plan } from "../../core/controller/plan.js";
import { UsageError } from "../../platform/usage-error.js";
import type { Config } from "../../runtime/config/config.js";
import { convertedKinds, needsWebhook } from "./conversions.js";
import { crdsFor } from "./crds.js";
import { deployedConfig, isRemote, kubeconfigFolder } from "./deployed-config.js";
import { CONFIG_FILE, deployment, literal, type Mount, type ServiceName, type Workload } from "./deployment.js";
import { contentConfigMap, metadataOf, type Manifest, type Site } from "./manifest.js";
import { NATS_NODES, NATS_USER, natsManifests, natsSecretName, natsUrl } from "./nats.js";
import { crdName } from "./own-kinds.js";
import { disruptionBudget, fromSecret } from "./pod.js";
import {
  accountFor,
  conversionPermissions,
  registrationPermissions,
  secretPermissions,
  watcherPermissions,
  writerPermissions,
  type Permission,
} from "./rbac.js";
import { endpointsOf, registrationManifests, type WebhookAddress } from "./registration.js";

export interface InstallationOptions {
  readonly image: string;
  readonly namespace: string;
  readonly createNamespace?: boolean;
  /** Where the image holds the project. */
  readonly appDir: string;
  /** The address of an existing NATS. */
  readonly nats?: string;
  readonly natsImage: string;
  readonly storageClass?: string;
  readonly upstreamCrds?: boolean;
  /** Where other clusters reach the webhook. */
  readonly webhookUrl?: string;
  /** A Secret with `tls.crt`, `tls.key` and `ca.crt`, in place of the generated certificate. */
  readonly webhookTlsSecret?: string;
}

const TLS_PORT = 9443;
const NATS_VARIABLES = ["NATS_USER", "NATS_PASSWORD", "NATS_TOKEN", "NATS_CREDS", "NATS_CA", "NATS_CERT", "NATS_KEY"];

export const keySecretName = ({ name }: Site): string => `${name}-key`;
export const clusterSecretName = ({ name }: Site, cluster: string): string => `${name}-cluster-${cluster}`;
const webhookService = ({ name, namespace }: Site): WebhookAddress => ({
  service: { namespace, name: `${name}-webhook`, port: 443 },
});

function webhookPermissions(site: Site, plans: readonly Plan[]): Permission[] {
  return [...registrationPermissions(site.name), ...conversionPermissions(convertedKinds(plans).map(crdName))];
}

/** The clusters besides its own that a service calls. */
export function remoteClustersOf({ plans, clusters }: Config, service: ServiceName): string[] {
  const served =
    service === "reconciler" ? [] : service === "webhook" ? plans.filter((plan) => needsWebhook([plan])) : plans;
  return [...new Set(served.map(({ cluster }) => cluster))].filter((cluster) => isRemote(clusters.get(cluster)));
}

function namespaceOf({ namespace }: Site): Manifest {
  const labels = {
    "pod-security.kubernetes.io/enforce": "restricted",
    "pod-security.kubernetes.io/warn": "restricted",
  };
  return { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace, labels } };
}

function requireWebhookUrl(cluster: string, url: string | undefined): string {
  if (url) return url;
  throw new UsageError(
    `Cluster "${cluster}" has a webhook, and cannot call a Service here. Give its address with --webhook-url.`,
  );
}

function busAccess(site: Site, config: Config, existing: string | undefined): Pick<Workload, "env" | "mounts"> {
  const secret = natsSecretName(site);
  const env: object[] = [{ name: "NATS_URL", value: literal(existing ?? natsUrl(site)) }];
  const mounts: Mount[] = [];
  if (existing) {
    env.push(...NATS_VARIABLES.map((name) => fromSecret(name, secret, name, true)));
    mounts.push({ name: "nats", path: "/etc/reckon/nats", source: { secret: { secretName: secret, optional: true } } });
  } else env.push({ name: "NATS_USER", value: NATS_USER }, fromSecret("NATS_PASSWORD", secret, "password"));
  if (config.plans.some(({ sensitive }) => sensitive)) {
    env.push({ name: "RECKON_KEY_FILE", value: "/etc/reckon/key/key" });
    mounts.push({ name: "key", path: "/etc/reckon/key", source: { secret: { secretName: keySecretName(site) } } });
  }
  return { env, mounts };
}

function webhookAccess(
  site: Site,
  options: InstallationOptions,
  url: string | undefined,
): Pick<Workload, "args" | "ports" | "mounts"> {
  const [secretName, path] = [options.webhookTlsSecret, "/etc/reckon/tls"];
  const certificate = secretName
    ? ["--tls-cert", `${path}/tls.crt`, "--tls-key", `${path}/tls.key`, "--tls-ca", `${path}/ca.crt`]
    : ["--tls-secret", `${site.namespace}/${site.name}-webhook-ca`];
  return {
    args: [
      "--tls-port",
      String(TLS_PORT),
      "--service",
      `${site.namespace}/${site.name}-webhook`,
      ...certificate,
      ...(url ? ["--url", url] : []),
    ],
    ports: [{ name: "https", containerPort: TLS_PORT }],
    mounts: secretName ? [{ name: "tls", path, source: { secret: { secretName } } }] : [],
  };
}

/** Everything for the cluster that the services run in, in an order that applies. The same input gives the same output. */
export function installationManifests(config: Config, options: InstallationOptions): Manifest[] {
  const site = { name: config.name, namespace: options.namespace };
  if (!/^[a-z].{0,46}$/.test(site.name)) {
    throw new UsageError(
      `The name "${site.name}" cannot name a Service. Start it with a letter, and keep to 47 characters.`,
    );
  }
  const home = config.plans.filter(({ cluster }) => !isRemote(config.clusters.get(cluster)));
  const busReplicas = options.nats ? undefined : NATS_NODES;
  const configMap = contentConfigMap(site, "config", {
    [CONFIG_FILE]: deployedConfig(config, options.appDir, busReplicas),
  });

  function workload(
    service: ServiceName,
    needsToken: boolean,
    access: Pick<Workload, "args" | "env" | "ports" | "mounts">,
  ): Manifest[] {
    // Each service sees its own key of the Secret, so the watcher's credentials stay read-only there too.
    const kubeconfigs = remoteClustersOf(config, service).map((cluster, index) => ({
      name: `cluster-${index}`,
      path: kubeconfigFolder(cluster),
      source: {
        secret: { secretName: clusterSecretName(site, cluster), items: [{ key: service, path: "kubeconfig" }] },
      },
    }));
    const shared = { image: options.image, configMap: configMap.metadata.name, drainTimeoutMs: config.drainTimeoutMs };
    const mounts = [...access.mounts, ...kubeconfigs];
    return [deployment(site, { ...shared, ...access, service, needsToken, mounts }), disruptionBudget(site, service)];
  }

  function webhook(): Manifest[] {
    const [remote] = remoteClustersOf(config, "webhook");
    const url = remote === undefined ? undefined : requireWebhookUrl(remote, options.webhookUrl);
    const permissions = [
      ...(home.length > 0 ? webhookPermissions(site, home) : []),
      ...(options.webhookTlsSecret ? [] : secretPermissions(site.namespace, `${site.name}-webhook-ca`)),
    ];
    const metadata = metadataOf(site, "webhook");
    const ports = [{ name: "https", port: 443, targetPort: "https" }];
    return [
      ...accountFor(site, "webhook", permissions),
      { apiVersion: "v1", kind: "Service", metadata, spec: { selector: metadata.labels, ports } },
      ...workload("webhook", permissions.length > 0, webhookAccess(site, options, url)),
      ...registrationManifests(config, site, home, webhookService(site)),
    ];
  }

  // Two webhooks that clash are refused here, whichever clusters they are on.
  const serves = endpointsOf(config.plans).length > 0 || needsWebhook(config.plans);
  const bus = busAccess(site, config, options.nats);
  const nats = { image: options.natsImage, storageClass: options.storageClass, maxBytes: config.bus.maxBytes };
  return [
    ...(options.createNamespace ? [namespaceOf(site)] : []),
    ...crdsFor({ plans: home }, { upstream: options.upstreamCrds, webhook: webhookService(site) }),
    ...accountFor(site, "watcher", home.flatMap(watcherPermissions)),
    ...accountFor(site, "reconciler", []),
    ...accountFor(site, "writer", home.flatMap(writerPermissions)),
    configMap,
    ...(options.nats ? [] : [...accountFor(site, "nats", []), ...natsManifests(site, nats)]),
    ...workload("watcher", home.length > 0, bus),
    ...workload("reconciler", false, bus),
    ...workload("writer", home.length > 0, bus),
    ...(serves ? webhook() : []),
  ];
}

/** What another cluster needs: CRDs, the accounts to make its kubeconfigs from, and registrations. */
export function remoteClusterManifests(
  config: Config,
  cluster: string,
  options: Omit<InstallationOptions, "image">,
): Manifest[] {
  const known = remoteClustersOf(config, "watcher");
  if (!known.includes(cluster)) {
    const fix = known.length > 0 ? `Use one of: ${known.join(", ")}.` : "Leave out --cluster.";
    throw new UsageError(`No controller runs on another cluster named "${cluster}". ${fix}`);
  }
  const site = { name: config.name, namespace: options.namespace };
  const plans = config.plans.filter((plan) => plan.cluster === cluster);
  const webhook = needsWebhook(plans) ? { url: requireWebhookUrl(cluster, options.webhookUrl) } : undefined;
  return [
    ...(options.createNamespace ? [namespaceOf(site)] : []),
    ...crdsFor({ plans }, { upstream: options.upstreamCrds, webhook }),
    ...accountFor(site, "watcher", plans.flatMap(watcherPermissions)),
    ...accountFor(site, "writer", plans.flatMap(writerPermissions)),
    ...(webhook
      ? [
          ...accountFor(site, "webhook", webhookPermissions(site, plans)),
          ...registrationManifests(config, site, plans, webhook),
        ]
      : []),
  ];
}

/** Only the CRDs. Their conversions go where the full manifests would send them, as far as the options tell. */
export function crdManifests(
  config: Config,
  cluster: string | undefined,
  { namespace, webhookUrl, upstreamCrds }: Partial<InstallationOptions>,
): Manifest[] {
  const isHome = cluster === undefined || !isRemote(config.clusters.get(cluster));
  const service = namespace && isHome ? webhookService({ name: config.name, namespace }) : undefined;
  const webhook = service ?? (webhookUrl ? { url: webhookUrl } : undefined);
  return crdsFor(config, { upstream: upstreamCrds, cluster, webhook });
}
