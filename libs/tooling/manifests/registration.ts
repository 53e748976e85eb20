import { fromSettings } from "../../core/controller/placement.js";
import type { Plan } from "../../core/controller/plan.js";
import { UsageError } from "../../platform/usage-error.js";
import type { Config } from "../../runtime/config/config.js";
import { groupOf, type Kind } from "../../sdk/kind.js";
import { parseSelector, type LabelSelector } from "../../sdk/selector.js";
import type { Webhook } from "../../sdk/webhook.js";
import { isRemote } from "./deployed-config.js";
import { installationLabels } from "./labels.js";
import type { Manifest, Site } from "./manifest.js";
import { crdName, definitionsByCrd } from "./own-kinds.js";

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

export type SystemNamespaces = NonNullable<Config["webhooks"]>["systemNamespaces"];

export interface Expression {
  readonly key: string;
  readonly operator: string;
  readonly values?: readonly string[];
}

export interface Selector {
  readonly matchLabels?: Readonly<Record<string, string>>;
  readonly matchExpressions?: readonly Expression[];
}

interface MatchCondition {
  readonly name: string;
  readonly expression: string;
}

export interface RegisteredWebhook {
  readonly name: string;
  readonly clientConfig: {
    readonly url?: string;
    readonly service?: ServiceRef & { readonly path?: string };
    readonly caBundle?: string;
  };
  readonly rules?: readonly { readonly apiGroups: readonly string[]; readonly resources: readonly string[] }[];
  readonly namespaceSelector?: Selector;
  readonly objectSelector?: Selector;
  readonly matchConditions?: readonly MatchCondition[];
  readonly [field: string]: unknown;
}

export interface Registration {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: {
    readonly name: string;
    readonly labels?: Readonly<Record<string, string>>;
    readonly annotations?: Readonly<Record<string, string>>;
    readonly managedFields?: readonly {
      readonly manager?: string;
      readonly operation?: string;
      readonly fieldsV1?: object;
    }[];
  };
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
const NEEDED_TO_START = ["/pods", "/secrets", "apps/replicasets", "apps/deployments"];
/** The first runs the network and DNS. A node whose Lease in the second is not renewed loses its Pods. */
const SYSTEM_NAMESPACES = ["kube-system", "kube-node-lease"];

export const SKIP_CONDITION = "kube-reckon/system-namespaces";
/** Tells the webhook service which of a selector's expressions the manifests brought, and so which are someone else's. */
export const PRINTED_EXPRESSIONS = "kube-reckon/printed-expressions";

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

function selectorOf(labels: LabelSelector): Selector {
  const matchLabels = new Map<string, string>();
  const matchExpressions: Expression[] = [];
  for (const { key, operator, values } of parseSelector(labels)) {
    if (operator === "In" && values.length === 1 && !matchLabels.has(key)) matchLabels.set(key, values.join());
    else matchExpressions.push({ key, operator, ...(values.length > 0 && { values }) });
  }
  return {
    ...(matchLabels.size > 0 && { matchLabels: Object.fromEntries(matchLabels) }),
    ...(matchExpressions.length > 0 && { matchExpressions }),
  };
}

const isNamespace = ({ apiVersion, kind }: Kind): boolean => apiVersion === "v1" && kind === "Namespace";

/**
 * Whether `skip` applies to a webhook. Nothing that starts a Pod is of a kind that the project itself defines, so
 * leaving such an object unchecked would gain nothing.
 */
function isSkippable({ plan, webhook: { kind } }: Endpoint): boolean {
  return (kind.namespaced || isNamespace(kind)) && !definitionsByCrd([plan]).get(crdName(kind))?.length;
}

const skippedNamespaces = (own: string | undefined): string[] => [
  ...new Set([...SYSTEM_NAMESPACES, ...(own === undefined ? [] : [own])]),
];

/**
 * A condition and not a `namespaceSelector`: conditions are merged by name, while a selector is one field to the API
 * server. Once someone else had added to it, an apply would undo that, or end in a conflict.
 */
function skipCondition(kind: Kind, own: string | undefined): MatchCondition {
  const field = isNamespace(kind) ? "request.name" : "request.namespace";
  const names = skippedNamespaces(own).map((name) => `'${name}'`);
  return { name: SKIP_CONDITION, expression: `!(has(${field}) && ${field} in [${names.join(", ")}])` };
}

/** The expression that keeps a webhook for this resource from its Service's namespace, if it needs one. */
export function sparingExpression(group: string, resource: string, own: string | undefined): Expression | undefined {
  if (own === undefined || !NEEDED_TO_START.includes(`${group}/${resource.split("/")[0]}`)) return undefined;
  return { key: "kubernetes.io/metadata.name", operator: "NotIn", values: [own] };
}

/** Spelled as the API server stores it, so that the two can be compared. An empty selector is left to others. */
function entryFor(endpoint: Endpoint, address: WebhookAddress, coverage: SystemNamespaces): RegisteredWebhook {
  const { plan, webhook, name, path, timeoutSeconds } = endpoint;
  const { apiVersion, plural } = webhook.kind;
  const own = "service" in address ? address.service.namespace : undefined;
  const skips = coverage === "skip" && isSkippable(endpoint);
  const sparing = skips ? undefined : sparingExpression(groupOf(apiVersion), plural, own);
  const objectSelector = selectorOf(fromSettings(webhook.labels, plan.settings) ?? "");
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
    ...(Object.keys(objectSelector).length > 0 && { objectSelector }),
    ...(sparing && { namespaceSelector: { matchExpressions: [sparing] } }),
    ...(skips && { matchConditions: [skipCondition(webhook.kind, own)] }),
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
  coverage?: SystemNamespaces,
): Registration | undefined {
  const ofType = endpoints.filter(({ webhook }) => (webhook.type ?? "mutating") === type);
  if (ofType.length === 0) return undefined;
  return {
    apiVersion: "admissionregistration.k8s.io/v1",
    kind,
    metadata: { name: registrationName(installation), labels: installationLabels(installation, "webhook") },
    webhooks: ofType.map((endpoint) => entryFor(endpoint, address, coverage)),
  };
}

/** The expressions of each webhook's `objectSelector`, as the text of an annotation. */
export function expressionsRecord({ webhooks = [] }: Registration): string {
  return JSON.stringify(Object.fromEntries(webhooks.map((one) => [one.name, one.objectSelector?.matchExpressions])));
}

/** The registrations of the webhooks of `plans`, which are all on one cluster. */
export function registrationManifests(
  config: Pick<Config, "name" | "webhooks">,
  _site: Site,
  plans: readonly Plan[],
  address: WebhookAddress,
): Manifest[] {
  return REGISTRATION_TYPES.flatMap((type) => {
    const wanted = registrationFor(config.name, type, endpointsOf(plans), address, config.webhooks?.systemNamespaces);
    if (!wanted) return [];
    const metadata = { ...wanted.metadata, annotations: { [PRINTED_EXPRESSIONS]: expressionsRecord(wanted) } };
    return { ...wanted, metadata };
  });
}

/**
 * What to say about the namespaces that the webhooks cover: with `skip`, where each is not called, and with no choice
 * made, which can block a repair. `namespace` is that of the webhooks' Service, if they have one.
 */
export function registrationWarnings(
  { plans, clusters, webhooks }: Pick<Config, "plans" | "clusters" | "webhooks">,
  { namespace }: Partial<Site>,
): string[] {
  const coverage = webhooks?.systemNamespaces;
  if (coverage === "cover") return [];
  return endpointsOf(plans)
    .filter(isSkippable)
    .flatMap(({ name, plan, webhook: { kind, failurePolicy } }) => {
      const own = isRemote(clusters.get(plan.cluster)) ? undefined : namespace;
      if (coverage === "skip") {
        const where = `${isNamespace(kind) ? "for the Namespaces" : "in"} ${skippedNamespaces(own).join(", ")}`;
        return `The webhook ${name} is not called ${where}. To call it there, set \`webhooks.systemNamespaces: cover\`.`;
      }
      if (failurePolicy === "Ignore") return [];
      const isSpared = own === undefined || sparingExpression(groupOf(kind.apiVersion), kind.plural, own);
      return (
        `The webhook ${name} covers kube-system${isSpared ? "" : " and its own namespace"}, so an outage can block its own repair. ` +
        "Set `webhooks.systemNamespaces` in the configuration: `skip` leaves the system's namespaces and its own out, and `cover` keeps them."
      );
    });
}
