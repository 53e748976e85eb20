// What each container is given to reach the bus and the clusters, and to serve webhooks.
import type { Config } from "../../runtime/config/config.js";
import type { Choices } from "./choices.js";
import { needsWebhook } from "./conversions.js";
import { isRemote, kubeconfigFolder } from "./deployed-config.js";
import { literal, type Access, type Mount } from "./deployment.js";
import type { Site } from "./manifest.js";
import { NATS_USER, natsSecretName, natsUrl, passwordOf } from "./nats.js";
import { natsInboxPrefix, type NATS_SERVICES } from "./nats-users.js";
import { fromSecret } from "./pod.js";

const NATS_VARIABLES = [
  ...["NATS_USER", "NATS_PASSWORD", "NATS_TOKEN", "NATS_CREDS", "NATS_CA", "NATS_CERT", "NATS_KEY"],
  ...["NATS_NKEY", "NATS_JS_DOMAIN", "NATS_INBOX_PREFIX"],
];

export const keySecretName = ({ name }: Site): string => `${name}-key`;
export const clusterSecretName = ({ name }: Site, cluster: string): string => `${name}-cluster-${cluster}`;

export function together(...parts: readonly Partial<Access>[]): Access {
  return {
    args: parts.flatMap(({ args = [] }) => args),
    env: parts.flatMap(({ env = [] }) => env),
    envFrom: parts.flatMap(({ envFrom = [] }) => envFrom),
    ports: parts.flatMap(({ ports = [] }) => ports),
    mounts: parts.flatMap(({ mounts = [] }) => mounts),
  };
}

/** Without a service, as the user that has every right. */
export function busAccess(site: Site, existing: string | undefined, service?: (typeof NATS_SERVICES)[number]): Access {
  const secret = natsSecretName(site);
  const url = { name: "NATS_URL", value: literal(existing ?? natsUrl(site)) };
  if (existing) {
    return {
      env: [url, ...NATS_VARIABLES.map((name) => fromSecret(name, secret, name, true))],
      mounts: [{ name: "nats", path: "/etc/reckon/nats", source: { secret: { secretName: secret, optional: true } } }],
    };
  }
  const user = { name: "NATS_USER", value: service ?? NATS_USER };
  if (!service) return { env: [url, user, fromSecret("NATS_PASSWORD", secret, "password")], mounts: [] };
  const { envFrom, env, reference } = passwordOf(site, service);
  const inbox = { name: "NATS_INBOX_PREFIX", value: natsInboxPrefix(site.name, service) };
  return {
    env: [url, user, ...env, { name: "NATS_PASSWORD", value: reference }, inbox],
    envFrom: [envFrom],
    mounts: [],
  };
}

export function keyAccess(site: Site, { plans }: Config): Partial<Access> {
  if (!plans.some(({ sensitive }) => sensitive)) return {};
  return {
    env: [{ name: "RECKON_KEY_FILE", value: "/etc/reckon/key/key" }],
    mounts: [{ name: "key", path: "/etc/reckon/key", source: { secret: { secretName: keySecretName(site) } } }],
  };
}

/** The clusters besides its own that a component calls. */
export function remoteClustersOf({ plans, clusters }: Config, component: string): string[] {
  const isCalled = (name: string): boolean =>
    component === "webhook"
      ? needsWebhook(plans.filter(({ cluster }) => cluster === name))
      : component !== "reconciler";
  return [...clusters].flatMap(([name, settings]) => (isRemote(settings) && isCalled(name) ? name : []));
}

/** Each component sees its own key of the Secret, so the watcher's credentials stay read-only there too. */
export function clusterAccess(site: Site, config: Config, component: string): Access {
  const mounts = remoteClustersOf(config, component).map((cluster, index): Mount => {
    const secret = { secretName: clusterSecretName(site, cluster), items: [{ key: component, path: "kubeconfig" }] };
    return { name: `cluster-${index}`, path: kubeconfigFolder(cluster), source: { secret } };
  });
  return { mounts };
}

export function webhookAccess(site: Site, port: Choices["webhookPort"], secretName?: string, url?: string): Access {
  const path = "/etc/reckon/tls";
  const certificate = secretName
    ? ["--tls-cert", `${path}/tls.crt`, "--tls-key", `${path}/tls.key`, "--tls-ca", `${path}/ca.crt`]
    : ["--tls-secret", `${site.namespace}/${site.name}-webhook-ca`];
  const address = ["--service", `${site.namespace}/${site.name}-webhook`];
  return {
    args: ["--tls-port", port.text, ...address, ...certificate, ...(url ? ["--url", url] : [])],
    ports: [{ name: "https", containerPort: port.number }],
    mounts: secretName ? [{ name: "tls", path, source: { secret: { secretName } } }] : [],
  };
}
