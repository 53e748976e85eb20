// Makes an API server call a webhook, without storing anything.
import { versionsOf } from "../../core/controller/conversion.js";
import { hasStatus, UnreachableError } from "../../cluster/errors.js";
import { messageOf } from "../../platform/error-message.js";
import type { DetailedKind } from "../../sdk/kind-details.js";
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import { formatSelector, meetsAll, parseSelector, type LabelSelector } from "../../sdk/selector.js";
import { SKIP_CONDITION, type Endpoint, type ServiceRef } from "../manifests/registration.js";
import { SILENCE_MS, type ClusterReader } from "./cluster-reader.js";

/** A webhook as the cluster has it registered. */
export interface StoredWebhook {
  readonly name: string;
  readonly clientConfig: ClientConfig;
  readonly rules?: unknown;
  readonly failurePolicy?: string;
  readonly timeoutSeconds?: number;
  readonly objectSelector?: LabelSelector;
  readonly namespaceSelector?: LabelSelector;
  readonly matchConditions?: readonly { readonly name: string; readonly expression: string }[];
}

export interface ClientConfig {
  readonly url?: string;
  readonly service?: ServiceRef;
  readonly caBundle?: string;
}

/** `untried`: nothing shows whether a call was made, and `detail` says why. */
export type Attempt = { readonly outcome: "answered" | "broken" | "untried"; readonly detail: string };

const untried = (detail: string): Attempt => ({ outcome: "untried", detail });

/** Whether the webhook is certain to be called for an object of this kind in this namespace. */
async function covers(reader: ClusterReader, stored: StoredWebhook, kind: Kind, namespace?: string): Promise<boolean> {
  // Only Reckon's own condition is understood. It lists the namespaces that it skips.
  const passes = (stored.matchConditions ?? []).every(
    ({ name, expression }) => name === SKIP_CONDITION && !expression.includes(`'${namespace}'`),
  );
  const requirements = parseSelector(stored.namespaceSelector ?? "");
  if (!passes || requirements.length === 0) return passes;
  if (!kind.namespaced) return kind.kind !== "Namespace";
  const found = await reader.get<KubeObject>({ apiVersion: "v1", plural: "namespaces", name: namespace });
  return meetsAll(requirements, found?.metadata.labels);
}

async function tryWrite(write: Promise<void>, { name, webhook }: Endpoint, ours: readonly string[]): Promise<Attempt> {
  const answered: Attempt = { outcome: "answered", detail: name };
  try {
    await write;
    return answered;
  } catch (error) {
    const said = messageOf(error);
    const [, culprit = "", cause = ""] = /failed calling webhook "([^"]+)": (.*?)(?: \(\d+\))?$/s.exec(said) ?? [];
    if (ours.includes(culprit)) return { outcome: "broken", detail: cause };
    const refuser = /admission webhook "([^"]+)" denied/.exec(said)?.[1];
    if (refuser === name) return answered;
    // An object is validated after the mutating webhooks, and before the validating ones.
    if (!refuser && hasStatus(error, 422) && webhook.type !== "validating" && !said.includes("Policy")) return answered;
    return untried(hasStatus(error, 403) && said.startsWith("Not allowed") ? "you may not make the dry run" : said);
  }
}

/** A dry run of a create, else of a patch that changes nothing. `ours` names all of the installation's webhooks. */
export async function callAdmission(
  reader: ClusterReader,
  endpoint: Endpoint,
  stored: StoredWebhook,
  ours: readonly string[],
): Promise<Attempt> {
  if (stored.failurePolicy === "Ignore") return untried("`failurePolicy: Ignore` hides a call that fails");
  const { kind, rules } = endpoint.webhook;
  const { apiVersion, plural } = kind;
  if (apiVersion.startsWith("admissionregistration.k8s.io/")) return untried("no webhook is called for this kind");
  const waitMs = (stored.timeoutSeconds ?? 10) * 1000 + SILENCE_MS;
  const requirements = parseSelector(stored.objectSelector ?? "");
  const needed = requirements.filter(({ operator }) => operator === "In" || operator === "Exists");
  const labels = Object.fromEntries(needed.map(({ key, values }) => [key, values[0] ?? ""]));
  let attempt = untried("no object is known that it is called for");
  try {
    const isCreated = rules.some(({ operations, subresource }) => operations.includes("CREATE") && !subresource);
    for (const namespace of kind.namespaced ? ["default", "kube-public"] : [undefined]) {
      if (!isCreated || !meetsAll(requirements, labels) || !(await covers(reader, stored, kind, namespace))) continue;
      const body = { apiVersion, kind: kind.kind, metadata: { generateName: "reckon-doctor-", labels } };
      attempt = await tryWrite(
        reader.dryRun("create", { apiVersion, plural, namespace }, body, waitMs),
        endpoint,
        ours,
      );
      if (attempt.outcome !== "untried") return attempt;
      break;
    }
    // Other subresources are reviewed as objects of another kind, with other labels.
    const update = rules.find(
      ({ operations, subresource = "status" }) => operations.includes("UPDATE") && subresource === "status",
    );
    const query = { limit: "5", labelSelector: formatSelector(requirements) };
    for (const { metadata } of update ? await reader.list<KubeObject>({ apiVersion, plural }, query) : []) {
      const { namespace, name } = metadata;
      if (!(await covers(reader, stored, kind, kind.kind === "Namespace" ? name : namespace))) continue;
      const resource = { apiVersion, plural, namespace, name, subresource: update?.subresource };
      return await tryWrite(reader.dryRun("patch", resource, {}, waitMs), endpoint, ours);
    }
    return attempt;
  } catch (error) {
    return untried(messageOf(error));
  }
}

/** An object is stored in one version, so reading it in all of them converts it. A list could come from a cache. */
export async function callConversion(reader: ClusterReader, kind: DetailedKind): Promise<Attempt> {
  const { plural } = kind;
  try {
    const [first] = await reader.list<KubeObject>({ apiVersion: kind.apiVersion, plural }, { limit: "1" });
    const { namespace, name } = first?.metadata ?? {};
    const reads = first
      ? versionsOf(kind).map(({ apiVersion }) => reader.get({ apiVersion, plural, namespace, name }))
      : [];
    if (!first || (await Promise.all(reads)).includes(undefined)) return untried("there is no object to convert");
    return { outcome: "answered", detail: `the conversion of ${kind.kind}` };
  } catch (error) {
    const cause = /conversion webhook for .*? failed: (.*?)(?: \(\d+\))?$/s.exec(messageOf(error))?.[1];
    return cause ? { outcome: "broken", detail: cause } : untried(messageOf(error));
  }
}

/** The API server's proxy takes the way of a webhook call, but does not check the certificate. */
export async function callThroughProxy(reader: ClusterReader, { namespace, name, port }: ServiceRef): Promise<Attempt> {
  const stranger: Attempt = { outcome: "broken", detail: "what answers there is not Reckon's webhook" };
  try {
    await reader.proxy(namespace, name, port);
    return stranger;
  } catch (error) {
    const said = messageOf(error);
    // The webhook answers a path that it lacks with a review, which has neither a Status's reason nor a message.
    if (hasStatus(error, 404) && !error.reason)
      return said.includes("no reason given") ? { outcome: "answered", detail: name } : stranger;
    if (error instanceof UnreachableError && said.includes("went silent"))
      return { outcome: "broken", detail: "timeout" };
    if (hasStatus(error, 502, 503, 504)) return { outcome: "broken", detail: said };
    return untried(hasStatus(error, 403) ? "you may not get services/proxy" : said);
  }
}
