import type { Plan } from "../../core/controller/plan.js";
import { UsageError } from "../../platform/usage-error.js";
import type { Config } from "../../runtime/config/config.js";
import { busAccess, clusterAccess, keyAccess, remoteClustersOf, together, webhookAccess } from "./access.js";
import { checkPods, choicesFrom, type Choices, type Given, type ServiceName, type Size } from "./choices.js";
import { convertedKinds, needsWebhook } from "./conversions.js";
import { crdsFor } from "./crds.js";
import { deployedConfig, isHome } from "./deployed-config.js";
import { CONFIG_FILE, configMount, deployment, type Access } from "./deployment.js";
import { contentConfigMap, metadataOf, type Manifest, type Site } from "./manifest.js";
import { NATS_NODES, natsManifests } from "./nats.js";
import { NATS_SERVICES } from "./nats-users.js";
import { crdName } from "./own-kinds.js";
import { disruptionBudget } from "./pod.js";
import { partsOf } from "./parts.js";
import {
  accountFor,
  conversionPermissions,
  fleetPermissions,
  registrationPermissions,
  secretPermissions,
  watcherPermissions,
  writerPermissions,
  type Permission,
} from "./rbac.js";
import { endpointsOf, registrationManifests, type WebhookAddress } from "./registration.js";
import { awaitingCopy, growingInstall, smallInstall } from "./small.js";

/** What decides which objects there are. */
export interface Shape {
  readonly namespace: string;
  readonly size?: Size;
  readonly createNamespace?: boolean;
  /** Where the image holds the project. */
  readonly appDir: string;
  /** The address of an existing NATS. */
  readonly nats?: string;
  readonly upstreamCrds?: boolean;
  /** Where other clusters reach the webhook. */
  readonly webhookUrl?: string;
  /** A Secret with `tls.crt`, `tls.key` and `ca.crt`, in place of the generated certificate. */
  readonly webhookTlsSecret?: string;
}
export type InstallationOptions = Shape & Given;

const webhookService = ({ name, namespace }: Site): WebhookAddress => ({
  service: { namespace, name: `${name}-webhook`, port: 443 },
});

function webhookPermissions(site: Site, plans: readonly Plan[]): Permission[] {
  return [...registrationPermissions(site.name), ...conversionPermissions(convertedKinds(plans).map(crdName))];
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

/** What the parts of one installation share. */
interface Build {
  readonly config: Config;
  readonly site: Site;
  readonly shape: Shape;
  readonly choices: Choices;
  readonly rights: Readonly<Record<ServiceName, readonly Permission[]>>;
  /** The configuration file, for every container of a service. */
  readonly mounted: Access;
  /** Absent if there is nothing to serve. */
  readonly webhook: Access | undefined;
}

function account(
  { site, choices }: Build,
  component: ServiceName | "small",
  rights: readonly Permission[],
): Manifest[] {
  const annotations = choices.pod(component === "small" ? "reconciler" : component).serviceAccountAnnotations;
  return accountFor(site, component, rights).map((one) =>
    one.kind === "ServiceAccount" ? { ...one, metadata: { ...one.metadata, annotations } } : one,
  );
}

function serviceOfWebhook(site: Site, component: "webhook" | "small"): Manifest {
  const spec = {
    selector: metadataOf(site, component).labels,
    ports: [{ name: "https", port: 443, targetPort: "https" }],
    // The one Pod is unready while a controller waits, which is no reason to refuse every write.
    ...(component === "small" && { publishNotReadyAddresses: true }),
  };
  return { apiVersion: "v1", kind: "Service", metadata: metadataOf(site, "webhook"), spec };
}

function small(build: Build): Manifest[] {
  const { config, site, shape, choices, mounted, webhook } = build;
  const rights = Object.values(build.rights).flat();
  const clusters = clusterAccess(site, config, "small");
  return [
    ...account(build, "small", rights),
    ...smallInstall(site, choices, config, {
      needsToken: rights.length > 0,
      bus: shape.nats ? busAccess(site, shape.nats) : undefined,
      run: together(mounted, keyAccess(site, config), clusters),
      webhook: webhook && together(mounted, webhook, clusters),
    }),
    ...(webhook ? [serviceOfWebhook(site, "small")] : []),
  ];
}

function full(build: Build): Manifest[] {
  const { config, site, shape, choices, rights, mounted, webhook } = build;
  const replicas = shape.nats ? config.bus.replicas : NATS_NODES;
  const workload = (service: ServiceName, ...parts: Partial<Access>[]): Manifest[] => [
    ...account(build, service, rights[service]),
    deployment(site, choices, {
      service,
      drainTimeoutMs: config.drainTimeoutMs,
      needsToken: rights[service].length > 0,
      access: together(mounted, ...parts, clusterAccess(site, config, service)),
    }),
    disruptionBudget(site, service),
  ];
  return [
    ...(shape.nats ? [] : [...accountFor(site, "nats", []), ...natsManifests(site, choices, config.bus.maxBytes)]),
    ...(shape.size === "growing"
      ? [
          ...account(build, "small", []),
          ...growingInstall(site, choices, config, busAccess(site, shape.nats), replicas),
        ]
      : []),
    ...NATS_SERVICES.flatMap((service) =>
      workload(service, busAccess(site, shape.nats, service), keyAccess(site, config), awaitingCopy(site)),
    ),
    ...(webhook ? [serviceOfWebhook(site, "webhook"), ...workload("webhook", webhook)] : []),
  ];
}

/** Everything for the cluster that the services run in, in an order that applies. The same input gives the same output. */
export function manifestsWith(config: Config, shape: Shape, choices: Choices): Manifest[] {
  const site = { name: config.name, namespace: shape.namespace };
  if (!/^[a-z].{0,46}$/.test(site.name)) {
    throw new UsageError(
      `The name "${site.name}" cannot name a Service. Start it with a letter, and keep to 47 characters.`,
    );
  }
  // A StatefulSet's name, with 11 more characters, has to fit a label.
  if (shape.size && shape.size !== "full" && site.name.length > 46)
    throw new UsageError(`The name "${site.name}" is too long for a small install. Keep to 46 characters.`);
  const home = config.plans.flatMap(partsOf).filter(({ cluster }) => isHome(config, cluster));
  const ofFleets = isHome(config, "default") ? fleetPermissions(config) : [];
  const busReplicas = shape.nats ? undefined : shape.size === "small" ? 1 : NATS_NODES;
  const configMap = contentConfigMap(site, "config", {
    [CONFIG_FILE]: deployedConfig(config, shape.appDir, busReplicas),
  });
  // Two webhooks that clash are refused here, whichever clusters they are on.
  const serves = endpointsOf(config.plans).length > 0 || needsWebhook(config.plans);
  const [remote] = remoteClustersOf(config, "webhook");
  const url = remote === undefined ? undefined : requireWebhookUrl(remote, shape.webhookUrl);
  const ofWebhook = [
    ...(home.length > 0 ? webhookPermissions(site, home) : []),
    ...(shape.webhookTlsSecret ? [] : secretPermissions(site.namespace, `${site.name}-webhook-ca`)),
  ];
  const build: Build = {
    ...{ config, site, shape, choices },
    rights: {
      watcher: [...home.flatMap(watcherPermissions), ...ofFleets],
      reconciler: [],
      writer: [...home.flatMap(writerPermissions), ...ofFleets],
      webhook: serves ? ofWebhook : [],
    },
    mounted: { mounts: [configMount(configMap.metadata.name)] },
    webhook: serves ? webhookAccess(site, choices.webhookPort, shape.webhookTlsSecret, url) : undefined,
  };
  return [
    ...(shape.createNamespace ? [namespaceOf(site)] : []),
    ...crdsFor({ plans: home }, { upstream: shape.upstreamCrds, webhook: webhookService(site) }),
    configMap,
    ...(shape.size === "small" ? small(build) : full(build)),
    ...registrationManifests(config, site, home, webhookService(site)),
  ];
}

export function installationManifests(config: Config, options: InstallationOptions): Manifest[] {
  const manifests = manifestsWith(config, options, choicesFrom(config.deploy, options));
  checkPods(manifests);
  return manifests;
}

/** What another cluster, or each of a fleet, needs: CRDs, the accounts to make its kubeconfigs from, and registrations. */
export function remoteClusterManifests(config: Config, cluster: string, options: Shape): Manifest[] {
  const known = [...remoteClustersOf(config, "watcher"), ...(config.fleets?.keys() ?? [])];
  if (!known.includes(cluster)) {
    const fix = known.length > 0 ? `Use one of: ${known.join(", ")}.` : "Leave out --cluster.";
    throw new UsageError(`No controller runs on another cluster named "${cluster}". ${fix}`);
  }
  const site = { name: config.name, namespace: options.namespace };
  const plans = config.plans.flatMap(partsOf).filter((plan) => plan.cluster === cluster);
  const [isFleet, ofFleets] = [config.fleets?.has(cluster), cluster === "default" ? fleetPermissions(config) : []];
  if (isFleet && needsWebhook(plans)) {
    throw new UsageError(
      `A kind in the fleet ${cluster} has several versions, and no conversion webhook is served to a fleet. Set \`external: true\` on it, and install its CRD yourself.`,
    );
  }
  const webhook = needsWebhook(plans) ? { url: requireWebhookUrl(cluster, options.webhookUrl) } : undefined;
  const rights = {
    watcher: [...plans.flatMap(watcherPermissions), ...ofFleets],
    writer: [...plans.flatMap(writerPermissions), ...ofFleets],
    ...(webhook && { webhook: webhookPermissions(site, plans) }),
  };
  // A fleet's Secret has one kubeconfig for both services.
  const shared = isFleet ? "fleet" : options.size === "small" ? "small" : undefined;
  const accounts = shared ? { [shared]: Object.values(rights).flat() } : rights;
  return [
    ...(options.createNamespace ? [namespaceOf(site)] : []),
    ...crdsFor({ plans }, { upstream: options.upstreamCrds, webhook }),
    ...Object.entries(accounts).flatMap(([component, permissions]) => accountFor(site, component, permissions)),
    ...(webhook ? registrationManifests(config, site, plans, webhook) : []),
  ];
}

/** Only the CRDs. Their conversions go where the full manifests would send them, as far as the options tell. */
export function crdManifests(
  config: Config,
  cluster: string | undefined,
  { namespace, webhookUrl, upstreamCrds }: Partial<InstallationOptions>,
): Manifest[] {
  const service =
    namespace && (cluster === undefined || isHome(config, cluster))
      ? webhookService({ name: config.name, namespace })
      : undefined;
  const webhook = service ?? (webhookUrl ? { url: webhookUrl } : undefined);
  return crdsFor(config, { upstream: upstreamCrds, cluster, webhook });
}
