import type { Server } from "node:https";
import { KubeClient } from "../../libs/cluster/client.js";
import { systemClock } from "../../libs/platform/clock.js";
import { messageOf } from "../../libs/platform/error-message.js";
import { sampledGauge, type Sample } from "../../libs/platform/metrics.js";
import type { Config } from "../../libs/runtime/config/config.js";
import { type Logger } from "../../libs/runtime/host/logger.js";
import { listen } from "../../libs/runtime/host/probes.js";
import type { Service, ServiceContext } from "../../libs/runtime/host/service.js";
import { jsonEqual } from "../../libs/sdk/merge-patch.js";
import { convertedKinds } from "../../libs/tooling/manifests/conversions.js";
import { endpointsOf, registrationWarnings } from "../../libs/tooling/manifests/registration.js";
import { addressFor, hostsOf, localUrl, type AddressOptions } from "./address.js";
import { readIdentity, type CertificateFiles } from "./certificate-files.js";
import { expiryMs, issuedBy, ownAuthority, type Identity, type IdentitySource } from "./certificate.js";
import { Registrar } from "./registrar.js";
import { routesOf } from "./routes.js";
import { createReviewServer } from "./server.js";
import { sharedAuthority, type SecretRef } from "./shared-authority.js";

export interface WebhookOptions extends AddressOptions {
  readonly tlsPort: number;
  readonly register: boolean;
  readonly files?: CertificateFiles;
  readonly secret?: SecretRef;
}

const TICK_MS = 1000;
/** The longest that the old certificate stays in use while some cluster does not yet trust the new one's authority. */
const TRUST_WAIT_MS = 30_000;
/** A Service keeps sending calls to a Pod for a moment after its SIGTERM. */
const ENDPOINT_REMOVAL_MS = 5000;
const LAST_REVIEWS_MS = 4000;

const inPod = (): boolean => Boolean(process.env.KUBERNETES_SERVICE_HOST);

function identitySource(options: WebhookOptions, { config, metrics, stopping }: ServiceContext): IdentitySource {
  const { files, secret } = options;
  if (files) {
    // Bad files at the start are fatal. If they go bad later, the last good certificate stays in use.
    readIdentity(files);
    return async () => readIdentity(files);
  }
  if (!secret) return issuedBy(ownAuthority(), hostsOf(options));
  const home = new KubeClient("default", (!inPod() && config.clusters.get("default")) || {}, metrics);
  return issuedBy(sharedAuthority(home, config.name, secret, stopping), hostsOf(options));
}

function registrarsFor(options: WebhookOptions, port: number, context: ServiceContext): Registrar[] {
  const { config, log, metrics, stopping: signal } = context;
  const systemNamespaces = config.webhooks?.systemNamespaces;
  return [...config.clusters].flatMap(([name, settings]) => {
    const endpoints = endpointsOf(config.plans).filter(({ plan }) => plan.cluster === name);
    const kinds = convertedKinds(config.plans.filter(({ cluster }) => cluster === name));
    const isCalled = endpoints.length + kinds.length > 0;
    let client: KubeClient;
    try {
      client = new KubeClient(name, settings, metrics);
    } catch (error) {
      // A cluster without webhooks is only cleaned up, so it need not hand over credentials.
      if (isCalled) throw error;
      return [];
    }
    const cluster = { name, server: client.server, remote: settings.kubeconfig !== undefined };
    const address = isCalled ? addressFor(cluster, options, port) : { url: "" };
    return new Registrar({
      installation: config.name,
      client,
      endpoints,
      kinds,
      address,
      systemNamespaces,
      log,
      signal,
    });
  });
}

async function drain(server: Server): Promise<void> {
  if (inPod()) await systemClock.pause(ENDPOINT_REMOVAL_MS);
  const cut = setTimeout(() => server.closeAllConnections(), LAST_REVIEWS_MS);
  await new Promise((resolve) => server.close(resolve));
  clearTimeout(cut);
}

/** Serves and registers the configuration's admission webhooks and conversions. It never touches the bus. */
export function webhook(options: WebhookOptions): Service {
  return async (context) => {
    const { config, log, metrics, readiness, stopping } = context;
    const routes = routesOf(config.plans, log);
    const source = identitySource(options, context);
    const server = createReviewServer(routes, context);
    const tlsPort = await listen(server, options.host, options.tlsPort, "--tls-port");
    const registrars = options.register ? registrarsFor(options, tlsPort, context) : [];
    const level = config.webhooks?.systemNamespaces ? "info" : "warn";
    if (options.register)
      for (const line of registrationWarnings(config, { namespace: options.service?.namespace })) log[level](line);
    const needed = registrars.filter(({ options: { endpoints, kinds } }) => endpoints.length + kinds.length > 0);
    let served: Identity | undefined;
    let latest: { identity: Identity; sinceMs: number } | undefined;

    // The service is ready once any cluster has its registration, and stays so. If one cluster's outage took the Pod
    // out of its Service, the other clusters' calls would fail too.
    function updateReadiness(): void {
      if (needed.length === 0 || needed.some(({ trusted }) => trusted)) readiness.clear("registration");
      else readiness.pending("registration", needed.find(({ problem }) => problem)?.problem ?? "Registering");
    }
    const expiry = "reckon_webhook_certificate_expiry_timestamp_seconds";
    sampledGauge(metrics, expiry, "When the served certificate expires.", [], () =>
      served ? [[{}, expiryMs(served.cert) / 1000]] : [],
    );
    sampledGauge(metrics, "reckon_webhook_registered", "1 if the last check succeeded.", ["cluster"], () =>
      needed.map((one): Sample => [{ cluster: one.options.client.cluster }, one.trusted && !one.problem ? 1 : 0]),
    );

    async function refreshCertificate(): Promise<void> {
      const identity = await source();
      if (!latest || !jsonEqual(latest.identity, identity)) latest = { identity, sinceMs: performance.now() };
      if (jsonEqual(served, identity)) return;
      // The API servers learn of a new authority first, so that no call fails in between.
      const trusted = needed.every((registrar) => jsonEqual(registrar.trusted, identity.trust));
      if (served && !trusted && performance.now() - latest.sinceMs < TRUST_WAIT_MS) return;
      if (served && needed.length > 0 && !jsonEqual(served.trust, identity.trust))
        await systemClock.pause(TICK_MS, stopping);
      server.setSecureContext({ cert: identity.cert, key: identity.key });
      served = identity;
      log.info({ expires: new Date(expiryMs(identity.cert)) }, "Loaded the certificate");
    }

    updateReadiness();
    let registering: Promise<unknown> | undefined;
    let problem: string | undefined;
    while (!stopping.aborted) {
      try {
        await refreshCertificate();
        problem = undefined;
      } catch (error) {
        if (stopping.aborted) break;
        if (!served) readiness.fail("start", `No certificate yet: ${messageOf(error)}`);
        else if (problem !== messageOf(error)) log.warn(`Keeping the certificate in use: ${messageOf(error)}`);
        problem = messageOf(error);
      }
      if (served && !registering) {
        const trust = (): readonly string[] => latest?.identity.trust ?? [];
        registering = Promise.all(registrars.map((registrar) => registrar.keep(trust, updateReadiness)));
        const paths = [...routes.keys()];
        log.info({ tlsPort, url: localUrl(options.host, tlsPort), paths }, "Serving admission reviews");
        readiness.clear("start");
      }
      await systemClock.pause(TICK_MS, stopping);
    }
    await Promise.all([registering, drain(server)]);
  };
}

/**
 * Removes the installation's registrations from the clusters that its controllers use. A CRD keeps its conversion
 * webhook, without which the API server would store another version's fields unconverted.
 */
export async function unregister({ name: installation, clusters }: Config, log: Logger): Promise<void> {
  const none = {
    installation,
    endpoints: [],
    kinds: [],
    address: { url: "" },
    log,
    signal: new AbortController().signal,
  };
  const registrars = [...clusters].map(
    ([name, settings]) => new Registrar({ ...none, client: new KubeClient(name, settings) }),
  );
  const outcomes = await Promise.allSettled(registrars.map((registrar) => registrar.sync([], { mustSee: true })));
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
}
