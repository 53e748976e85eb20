// Whether a cluster has the webhooks registered, and its API server gets through to them.
import { X509Certificate } from "node:crypto";
import type { Plan } from "../../core/controller/plan.js";
import type { DetailedKind } from "../../sdk/kind-details.js";
import { jsonEqual } from "../../sdk/merge-patch.js";
import { convertedKinds, UNREGISTERED } from "../manifests/conversions.js";
import {
  endpointsOf,
  REGISTRATION_TYPES,
  registrationFor,
  registrationName,
  type Endpoint,
  type RegistrationType,
  type ServiceRef,
} from "../manifests/registration.js";
import type { ClusterReader } from "./cluster-reader.js";
import { APPLY, examine, failed, listed, ok, unknown, warning, type Finding, type Verdict } from "./finding.js";
import { APPLY_CRDS, readCrd } from "./kinds.js";
import {
  callAdmission,
  callConversion,
  callThroughProxy,
  type Attempt,
  type ClientConfig,
  type StoredWebhook,
} from "./webhook-calls.js";
import { Installed, readSecret } from "./workloads.js";

/** One place in the cluster that names the webhook, and how to make the API server use it. */
interface Caller {
  readonly clientConfig: ClientConfig;
  call(): Promise<Attempt>;
}

interface Registered {
  readonly verdict: Verdict;
  readonly callers?: readonly Caller[];
}

interface EndpointSlice {
  readonly endpoints?: readonly { readonly conditions?: { readonly ready?: boolean } }[] | null;
}

const START = "Start `reckon webhook`, which registers itself. If it runs, its /readyz says what stops it.";
const FIREWALL =
  "Let the control plane through to the webhook's port, in firewalls and NetworkPolicies. Private GKE allows only 443 " +
  "and 10250: set `deploy.webhookPort: 10250` in reckon.yaml, and apply the manifests again.";

function certificatesIn(pem: string): X509Certificate[] {
  return (pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []).flatMap((one) => {
    try {
      return new X509Certificate(one);
    } catch {
      return [];
    }
  });
}

const trustedBy = ({ caBundle = "" }: ClientConfig): X509Certificate[] =>
  certificatesIn(Buffer.from(caBundle, "base64").toString()).filter(({ validTo }) => Date.parse(validTo) > Date.now());

function judgeBundles(configs: readonly ClientConfig[], what: string): Verdict {
  const bare = configs.filter((one) => trustedBy(one).length === 0);
  if (bare.length === 0) return ok(`${what}, with a caBundle.`);
  if (bare.some(({ caBundle }) => caBundle))
    return failed("Its caBundle has no certificate that is still valid.", START);
  if (bare.some(({ service }) => service))
    return failed("It has no caBundle, so the API server trusts no certificate of the Service.", START);
  return warning(
    "It has no caBundle, so only a public authority's certificate is trusted.",
    "For another, give --tls-ca.",
  );
}

async function readRegistration(
  reader: ClusterReader,
  installation: string,
  type: RegistrationType,
  endpoints: readonly Endpoint[],
): Promise<Registered> {
  const name = registrationName(installation);
  const resource = { apiVersion: "admissionregistration.k8s.io/v1", plural: type.plural, name };
  const registration = await reader.get<{ webhooks?: StoredWebhook[] }>(resource);
  if (!registration)
    return { verdict: failed(`There is no ${type.kind} ${name}.`, `${APPLY} Or start \`reckon webhook\`.`) };
  const { webhooks: stored = [] } = registration;
  const wanted = registrationFor(installation, type, endpoints, UNREGISTERED)?.webhooks ?? [];
  const current = stored.filter((one) =>
    wanted.some(({ name, rules }) => name === one.name && jsonEqual(rules, one.rules)),
  );
  const differing = new Set([...wanted, ...stored].map((one) => one.name));
  for (const one of current) differing.delete(one.name);
  const ours = endpoints.map((endpoint) => endpoint.name);
  const callers = current.flatMap((one) => {
    const endpoint = endpoints.find((other) => other.name === one.name);
    return endpoint ? { clientConfig: one.clientConfig, call: () => callAdmission(reader, endpoint, one, ours) } : [];
  });
  const fix = "Run `reckon webhook` with this configuration: deploy its image and its manifests.";
  if (differing.size > 0)
    return { callers, verdict: failed(`${name} differs from the configuration in ${listed([...differing])}.`, fix) };
  const configs = stored.map(({ clientConfig }) => clientConfig);
  return { callers, verdict: judgeBundles(configs, `${name} has ${listed(stored.map((one) => one.name))}`) };
}

async function readConversion(reader: ClusterReader, kind: DetailedKind): Promise<Registered> {
  const crd = await readCrd(reader, kind);
  const clientConfig = crd?.spec.conversion?.webhook?.clientConfig as ClientConfig | undefined;
  if (!clientConfig) {
    const message = crd ? "Its CRD names no webhook, so versions are stored unconverted." : "There is no CRD.";
    return { verdict: failed(message, APPLY_CRDS) };
  }
  if ("url" in UNREGISTERED && clientConfig.url?.startsWith(UNREGISTERED.url))
    return { verdict: failed("No webhook has put its address into the CRD.", START) };
  return {
    verdict: judgeBundles([clientConfig], "Its CRD names the webhook"),
    callers: [{ clientConfig, call: () => callConversion(reader, kind) }],
  };
}

async function judgeService(reader: ClusterReader, { namespace, name, port }: ServiceRef): Promise<Verdict> {
  type Service = { spec: { externalName?: string; ports?: { port: number }[] } };
  const { spec } = (await reader.get<Service>({ apiVersion: "v1", plural: "services", namespace, name })) ?? {};
  if (!spec) return failed(`There is no Service ${namespace}/${name}.`, APPLY);
  if (spec.externalName) return ok(`${namespace}/${name} stands for ${spec.externalName}.`);
  if (!spec.ports?.some((one) => one.port === port)) return failed(`${namespace}/${name} has no port ${port}.`, APPLY);
  const slices = await reader.list<EndpointSlice>(
    { apiVersion: "discovery.k8s.io/v1", plural: "endpointslices", namespace },
    { labelSelector: `kubernetes.io/service-name=${name}` },
  );
  const ready = slices.flatMap(({ endpoints }) => endpoints ?? []).filter((one) => one.conditions?.ready !== false);
  if (ready.length > 0) return ok(`${namespace}/${name} has ready endpoints: ${ready.length}.`);
  return failed(
    `${namespace}/${name} has no ready endpoint.`,
    `See why its Pods are not ready with: kubectl -n ${namespace} describe pods -l app.kubernetes.io/name=reckon`,
  );
}

function brokenCall(said: string, address: string): Verdict {
  // The URL has `timeout` in its query, whatever went wrong.
  const cause = said.replace(/^.*?Post "[^"]*": /s, "");
  const fix = /timeout|timed out|deadline exceeded|no route to host|No agent available/i.test(cause)
    ? FIREWALL
    : /x509|certificate/.test(cause)
      ? "Give --tls-ca the authority of the webhook's certificate, which must name that address. Or let it make both."
      : /could not find the requested resource/.test(cause)
        ? "The webhook runs another configuration. Deploy this one."
        : "Start `reckon webhook` there, or register another address with its --url or --service.";
  return failed(`The API server cannot call ${address}: ${cause}.`, fix);
}

/** Without a real call, the certificate is judged by the Secret that the webhook's Pods serve from. */
async function judgeTrust(
  reader: ClusterReader,
  name: string,
  service: ServiceRef,
  callers: readonly Caller[],
): Promise<Verdict> {
  const { namespace } = service;
  const { name: secret } = (await Installed.read(reader, { name, namespace })).authoritySecret;
  const data = await readSecret(reader, namespace, secret);
  const served = certificatesIn(data?.get("tls.crt") ?? data?.get("ca.crt") ?? "");
  const reached = `The API server's proxy reaches ${namespace}/${service.name}`;
  if (served.length === 0) {
    const fix = "Make a write that the webhook covers, and see that its metric reckon_webhook_reviews_total rises.";
    return unknown(`${reached}, but the Secret ${secret} does not tell whether its certificate is trusted.`, fix);
  }
  const trusts = ({ clientConfig }: Caller): boolean =>
    trustedBy(clientConfig).some((ca) => served.some((one) => one.raw.equals(ca.raw) || one.verify(ca.publicKey)));
  if (callers.every(trusts)) return ok(`${reached}, and the caBundle fits the Secret ${secret}.`);
  return failed(`${reached}, but the caBundle does not fit the Secret ${secret}.`, START);
}

/** The callers have one address. */
async function judgeCalls(
  reader: ClusterReader,
  name: string,
  address: string,
  callers: readonly Caller[],
): Promise<Verdict> {
  const attempts = await Promise.all(callers.map((caller) => caller.call()));
  const [broken, answered] = ["broken", "answered"].map((one) => attempts.filter(({ outcome }) => outcome === one));
  const details = (some: readonly Attempt[] = []): string => listed([...new Set(some.map(({ detail }) => detail))]);
  if (broken?.[0]) return brokenCall(broken[0].detail, address);
  if (answered?.length) return ok(`The API server called ${address} for ${details(answered)}, and got an answer.`);
  const service = callers[0]?.clientConfig.service;
  const proxied = service && (await callThroughProxy(reader, service));
  if (proxied?.outcome === "broken") return brokenCall(proxied.detail, `${address} through its proxy`);
  if (service && proxied?.outcome === "answered") return judgeTrust(reader, name, service, callers);
  return unknown(
    `No call to ${address} could be tried: ${details([...attempts, ...(proxied ? [proxied] : [])])}.`,
    "Make a write that the webhook covers, and see that its metric reckon_webhook_reviews_total rises.",
  );
}

function addressOf({ clientConfig: { service, url = "" } }: Caller): string {
  return service ? `the Service ${service.namespace}/${service.name}` : new URL(url).origin;
}

export async function checkWebhooks(reader: ClusterReader, name: string, plans: readonly Plan[]): Promise<Finding[]> {
  const endpoints = endpointsOf(plans);
  const types = REGISTRATION_TYPES.filter((type) => registrationFor(name, type, endpoints, UNREGISTERED));
  const places: [string, Promise<Registered>][] = [
    ...types.map((type): [string, Promise<Registered>] => [
      `${type.type} webhooks`,
      readRegistration(reader, name, type, endpoints),
    ]),
    ...convertedKinds(plans).map((kind): [string, Promise<Registered>] => [
      `conversion of ${kind.kind}`,
      readConversion(reader, kind),
    ]),
  ];
  const findings = await Promise.all(
    places.map(([check, reading]) => examine(check, async () => (await reading).verdict)),
  );
  const read = await Promise.allSettled(places.map(([, reading]) => reading));
  const callers = read.flatMap((one) => (one.status === "fulfilled" ? (one.value.callers ?? []) : []));
  if (places.length > 0 && callers.length === 0) {
    const verdict = unknown("No registration tells where the webhook is.", "Fix the findings above.");
    return [...findings, { check: "webhook calls", ...verdict }];
  }
  const ofAddresses = [...new Set(callers.map(addressOf))].flatMap((address) => {
    const here = callers.filter((caller) => addressOf(caller) === address);
    const service = here[0]?.clientConfig.service;
    return [
      ...(service ? [examine("webhook Service", () => judgeService(reader, service))] : []),
      examine("webhook calls", () => judgeCalls(reader, name, address, here)),
    ];
  });
  return [...findings, ...(await Promise.all(ofAddresses))];
}
