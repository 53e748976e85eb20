import { fromSettings, type Plan } from "../../core/controller/plan.js";
import { UsageError } from "../../platform/usage-error.js";
import type { Config } from "../../runtime/config/config.js";
import { groupOf } from "../../sdk/kind.js";
import { parseSelector, type LabelSelector } from "../../sdk/selector.js";
import type { Webhook } from "../../sdk/webhook.js";
import { installationLabels } from "./labels.js";
import type { Manifest, Site } from "./manifest.js";

/** One webhook of one configured controller. */
export interface Endpoint {
  readonly plan: Plan;
  readonly webhook: Webhook;
  readonly name: string;
  readonly path: string;
  readonly timeoutSeconds: number;
}

export interface ServiceRef {
  readonly namespace: string;
  readonly name: string;
  readonly port: number;
}

/** How an API server reaches the webhooks. The URL has no slash at its end. */
export type WebhookAddress = { readonly url: string } | { readonly service: ServiceRef };

export interface RegisteredWebhook {
  readonly name: string;
  readonly clientConfig: { readonly url?: string; readonly service?: object; readonly caBundle?: string };
  readonly [field: string]: unknown;
}

export interface Registration {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: { readonly name: string; readonly labels?: Readonly<Record<string, string>> };
  readonly webhooks?: readonly RegisteredWebhook[];
}

export const REGISTRATION_TYPES = [
  { type: "mutating", kind: "MutatingWebhookConfiguration", plural: "mutatingwebhookconfigurations" },
  { type: "validating", kind: "ValidatingWebhookConfiguration", plural: "validatingwebhookconfigurations" },
] as const;
export type RegistrationType = (typeof REGISTRATION_TYPES)[number];

/**
 * The kinds that starting the webhook's own Pods depends on. Webhooks for them skip the namespace of their Service, so
 * that one that is down cannot block its own restart.
 */
const NEEDED_TO_START = ["v1 Pod", "v1 Secret", "apps/v1 ReplicaSet", "apps/v1 Deployment"];

export const registrationName = (installation: string): string => `${installation}-webhook`;

/** Throws `UsageError` if two webhooks share a name or a path. */
export function endpointsOf(plans: readonly Plan[]): Endpoint[] {
  const endpoints = plans.flatMap((plan) =>
    (plan.definition.webhooks ?? []).map((webhook): Endpoint => {
      // A controller that is listed twice has another name the second time, which keeps its webhooks apart too.
      const renamed = plan.name !== plan.definition.name;
      return {
        plan,
        webhook,
        name: renamed ? `${plan.name}.${webhook.name}` : webhook.name,
        path: (renamed ? `/${plan.name}` : "") + (webhook.path ?? `/${webhook.name}`),
        timeoutSeconds: webhook.timeoutSeconds ?? 10,
      };
    }),
  );
  for (const field of ["name", "path"] as const) {
    for (const endpoint of endpoints) {
      const first = endpoints.find((other) => other[field] === endpoint[field]);
      if (!first || first === endpoint) continue;
      throw new UsageError(
        `Webhooks of "${first.plan.name}" and "${endpoint.plan.name}" both have the ${field} ${endpoint[field]}. Change one of them.`,
      );
    }
  }
  return endpoints;
}

function objectSelector(labels: LabelSelector): object {
  const matchLabels = new Map<string, string>();
  const matchExpressions: object[] = [];
  for (const { key, operator, values } of parseSelector(labels)) {
    if (operator === "In" && values.length === 1 && !matchLabels.has(key)) matchLabels.set(key, values.join());
    else matchExpressions.push({ key, operator, ...(values.length > 0 && { values }) });
  }
  return {
    ...(matchLabels.size > 0 && { matchLabels: Object.fromEntries(matchLabels) }),
    ...(matchExpressions.length > 0 && { matchExpressions }),
  };
}

/** Spelled as the API server stores it, defaults included, so that the two can be compared. */
function entryFor({ plan, webhook, name, path, timeoutSeconds }: Endpoint, address: WebhookAddress): RegisteredWebhook {
  const { apiVersion, kind, plural } = webhook.kind;
  const spared = "service" in address && NEEDED_TO_START.includes(`${apiVersion} ${kind}`);
  return {
    name,
    clientConfig: "url" in address ? { url: address.url + path } : { service: { ...address.service, path } },
    rules: webhook.rules.map(({ operations, subresource }) => ({
      apiGroups: [groupOf(apiVersion)],
      apiVersions: apiVersion.split("/").slice(-1),
      operations,
      resources: [subresource ? `${plural}/${subresource}` : plural],
      scope: "*",
    })),
    objectSelector: objectSelector(fromSettings(webhook.labels, plan.settings) ?? ""),
    ...(spared && {
      namespaceSelector: objectSelector(`kubernetes.io/metadata.name!=${address.service.namespace}`),
    }),
    failurePolicy: webhook.failurePolicy ?? "Fail",
    matchPolicy: webhook.matchPolicy ?? "Equivalent",
    timeoutSeconds,
    sideEffects: "None",
    admissionReviewVersions: ["v1", "v1beta1"],
  };
}

/** The registration of one cluster's webhooks of one type, without `caBundle`. Absent if there are none. */
export function registrationFor(
  installation: string,
  { type, kind }: RegistrationType,
  endpoints: readonly Endpoint[],
  address: WebhookAddress,
): Registration | undefined {
  const ofType = endpoints.filter(({ webhook }) => (webhook.type ?? "mutating") === type);
  if (ofType.length === 0) return undefined;
  return {
    apiVersion: "admissionregistration.k8s.io/v1",
    kind,
    metadata: { name: registrationName(installation), labels: installationLabels(installation, "webhook") },
    webhooks: ofType.map((endpoint) => entryFor(endpoint, address)),
  };
}

/** The registrations of the webhooks of `plans`, which are all on one cluster. */
export function registrationManifests(
  config: Pick<Config, "name" | "webhooks">,
  _site: Site,
  plans: readonly Plan[],
  address: WebhookAddress,
): Manifest[] {
  return REGISTRATION_TYPES.flatMap((type) => {
    const registration = registrationFor(config.name, type, endpointsOf(plans), address);
    return registration ? { ...registration } : [];
  });
}
