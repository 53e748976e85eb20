// Brings a stored registration in line with the code, and keeps what others have added to it.
import { fieldOf, jsonEqual } from "../../libs/sdk/merge-patch.js";
import {
  expressionsRecord,
  PRINTED_EXPRESSIONS,
  SKIP_CONDITION,
  sparingExpression,
  type Expression,
  type RegisteredWebhook,
  type Registration,
  type Selector,
} from "../../libs/tooling/manifests/registration.js";
import { bundleWith } from "./certificate.js";

export const FIELD_MANAGER = "reckon-webhook";
/** That of the releases that replace a whole `objectSelector`, and keep no record of it. */
const EARLIER_MANAGER = "reckon";
/** The service's own record. It is apart from that of the manifests, so that an apply and an update lose neither. */
const REGISTERED_EXPRESSIONS = "kube-reckon/registered-expressions";

const holds = (list: readonly unknown[], item: unknown): boolean => list.some((one) => jsonEqual(one, item));

/** Without those of `own` that are no longer wanted. The order stays, since a new one would be another update. */
function mergedList<T>(stored: readonly T[] = [], own: readonly unknown[], wanted: readonly T[] = []): T[] {
  const kept = stored.filter((one) => holds(wanted, one) || !holds(own, one));
  return [...kept, ...wanted.filter((one) => !holds(kept, one))];
}

function selector(matchLabels: Selector["matchLabels"], matchExpressions: readonly Expression[]): Selector {
  return { ...(matchLabels && { matchLabels }), ...(matchExpressions.length > 0 && { matchExpressions }) };
}

function parseRecord(text: string | undefined): unknown[] {
  try {
    return text === undefined ? [] : [JSON.parse(text)];
  } catch {
    return [];
  }
}

/** The expressions of a stored `objectSelector` that came from some version of the code. */
function ownObjectExpressions({ metadata }: Registration, { name, objectSelector }: RegisteredWebhook): unknown[] {
  const { annotations = {}, managedFields = [] } = metadata;
  const records = [PRINTED_EXPRESSIONS, REGISTERED_EXPRESSIONS].flatMap((key) => parseRecord(annotations[key]));
  const path = ["f:webhooks", `k:${JSON.stringify({ name })}`, "f:objectSelector"];
  const isEarlierRelease = managedFields.some(
    ({ manager, fieldsV1 }) => manager === EARLIER_MANAGER && path.reduce<unknown>(fieldOf, fieldsV1),
  );
  if (records.length === 0 || isEarlierRelease) return [...(objectSelector?.matchExpressions ?? [])];
  return records.flatMap((record) => fieldOf(record, name) ?? []);
}

/** The code gives at most one, which the stored rules and address tell. */
function ownNamespaceExpressions({ rules = [], clientConfig }: RegisteredWebhook): Expression[] {
  return rules.flatMap(
    ({ apiGroups: [group = ""], resources: [resource = ""] }) =>
      sparingExpression(group, resource, clientConfig.service?.namespace) ?? [],
  );
}

function mergedEntry(stored: Registration, entry: RegisteredWebhook, trust: readonly string[]): RegisteredWebhook {
  const before = stored.webhooks?.find(({ name }) => name === entry.name) ?? { name: entry.name, clientConfig: {} };
  const { namespaceSelector: namespaces, objectSelector: objects, matchConditions, ...rest } = before;
  const caBundle = bundleWith(trust, before.clientConfig.caBundle, Date.now());
  const skips = matchConditions?.filter(({ name }) => name === SKIP_CONDITION) ?? [];
  const conditions = mergedList(matchConditions, skips, entry.matchConditions);
  const [ownNamespaces, ownObjects] = [
    skips.length > 0 ? [] : ownNamespaceExpressions(before),
    ownObjectExpressions(stored, before),
  ];
  return {
    ...rest,
    ...entry,
    clientConfig: { ...entry.clientConfig, ...(caBundle && { caBundle }) },
    namespaceSelector: selector(
      namespaces?.matchLabels,
      mergedList(namespaces?.matchExpressions, ownNamespaces, entry.namespaceSelector?.matchExpressions),
    ),
    objectSelector: selector(
      entry.objectSelector?.matchLabels,
      mergedList(objects?.matchExpressions, ownObjects, entry.objectSelector?.matchExpressions),
    ),
    ...(conditions.length > 0 && { matchConditions: conditions }),
  };
}

/** What to store, or `undefined` if `stored` is right as it is. */
export function mergeRegistration(
  stored: Registration | undefined,
  wanted: Registration,
  trust: readonly string[],
): Registration | undefined {
  const base = stored ?? { ...wanted, webhooks: [] };
  const { labels, annotations = {} } = base.metadata;
  const webhooks = wanted.webhooks?.map((entry) => mergedEntry(base, entry, trust));
  const record = expressionsRecord(wanted);
  const isRecorded = record === (annotations[REGISTERED_EXPRESSIONS] ?? annotations[PRINTED_EXPRESSIONS]);
  if (isRecorded && jsonEqual(webhooks, base.webhooks)) return undefined;
  const metadata = {
    ...base.metadata,
    labels: { ...labels, ...wanted.metadata.labels },
    annotations: { ...annotations, [REGISTERED_EXPRESSIONS]: record },
  };
  return { ...base, metadata, webhooks };
}

/**
 * A registration that someone applies on the server, as Helm does, without the service's claim to any field; or
 * `undefined` if there is none to give up. During a rollout old and new Pods each put their own values back, and the
 * claim that this leaves would make the next apply a conflict.
 */
export function withoutClaims(stored: Registration): Registration | undefined {
  const { managedFields: all = [] } = stored.metadata;
  const managedFields = all.filter(({ manager }) => manager !== FIELD_MANAGER && manager !== EARLIER_MANAGER);
  if (managedFields.length === all.length || !managedFields.some(({ operation }) => operation === "Apply"))
    return undefined;
  return { ...stored, metadata: { ...stored.metadata, managedFields } };
}
