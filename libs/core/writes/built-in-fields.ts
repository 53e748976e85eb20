// How the API server merges the fields of the kinds in `kinds`. A map that is not named here merges key by key, and a
// list that is not named here is replaced whole. With a few exceptions, a field's name alone tells which it is.
import type { Kind } from "../../sdk/kind.js";
import { kinds } from "../../sdk/kinds.js";

export interface FieldRule {
  /** An apply replaces this map, or each item of this keyed list, whole. */
  readonly atomic?: boolean;
  /** For a keyed list: the fields that identify an item in an apply, each with its default. */
  readonly keys?: Readonly<Record<string, unknown>>;
  /** The list is a set: its items are plain values, and none occurs twice. */
  readonly set?: boolean;
  /** In a strategic merge patch: the field that this list is merged by, or "" for a list that is merged by value. */
  readonly mergeKey?: string;
  /** A strategic merge patch replaces this map whole. */
  readonly replaced?: boolean;
  /** The field is an entry of a map with free keys, and not one that its parent's schema names. */
  readonly entry?: boolean;
  /** The field is among those that a schema preserves without knowing them. */
  readonly untyped?: boolean;
}

/** The rule of the field with this path of names. A list's items have the list's path. */
export type FieldRules = (path: readonly string[]) => FieldRule;

type Type = Pick<Kind, "apiVersion" | "kind">;

const keyed = (key: string, more: object = {}): FieldRule => ({ keys: { [key]: undefined, ...more }, mergeKey: key });
const each = (names: string, rule: FieldRule): [string, FieldRule][] => names.split(/\s+/).map((name) => [name, rule]);

const BY_NAME = new Map<string, FieldRule>([
  ...each(
    `involvedObject related secretRef controllerExpandSecretRef controllerPublishSecretRef nodeExpandSecretRef
    nodePublishSecretRef nodeStageSecretRef required dataSource configMapKeyRef fieldRef fileKeyRef resourceFieldRef
    secretKeyRef selector nodeSelector labelSelector scopeSelector podSelector resource port roleRef
    requiredDuringSchedulingIgnoredDuringExecution`,
    { atomic: true },
  ),
  ...each(
    `containers initContainers ephemeralContainers env volumes schedulingGates resourceClaims resourceClaimStatuses
    drivers`,
    keyed("name"),
  ),
  ...each("imagePullSecrets secrets", { ...keyed("name"), atomic: true }),
  ...each("conditions addresses", keyed("type")),
  ...each("hostAliases podIPs", keyed("ip")),
  ...each("finalizers podCIDRs", { set: true, mergeKey: "" }),
  ...each("failed succeeded volumeLifecycleModes", { set: true }),
  ["ownerReferences", { ...keyed("uid"), atomic: true }],
  ["ports", keyed("containerPort", { protocol: "TCP" })],
  ["volumeMounts", keyed("mountPath")],
  ["volumeDevices", keyed("devicePath")],
  ["topologySpreadConstraints", keyed("topologyKey", { whenUnsatisfiable: undefined })],
  ["claims", { keys: { name: undefined } }],
  ["hostIPs", { mergeKey: "ip" }],
]);

const BY_PATH = new Map<string, FieldRule>([
  ["Service spec.ports", keyed("port", { protocol: "TCP" })],
  ["EndpointSlice ports", {}],
  ["Namespace spec.finalizers", {}],
  ["ServiceAccount imagePullSecrets", {}],
  ["Job status.conditions", { mergeKey: "type" }],
  ["CustomResourceDefinition status.conditions", { keys: { type: undefined } }],
  ["PodDisruptionBudget spec.selector", { atomic: true, replaced: true }],
]);

/** Maps with free keys. The server omits an empty one, while it keeps an empty struct such as `emptyDir`. */
const FREE_MAPS = new Set(
  `labels annotations data binaryData nodeSelector matchLabels limits requests hard overhead capacity parameters
  options volumeAttributes max min default defaultRequest maxLimitRequestRatio`.split(/\s+/),
);

const BUILT_IN = new Set(Object.values(kinds).map(({ apiVersion, kind }) => `${apiVersion} ${kind}`));

export function isBuiltIn({ apiVersion, kind }: Type): boolean {
  return BUILT_IN.has(`${apiVersion} ${kind}`);
}

export function isFreeMap({ kind }: Type, name: string): boolean {
  return FREE_MAPS.has(name) || (kind === "Service" && name === "selector");
}

/** Whether the server is known to leave out this empty list or map, in place of storing it. */
export function omitsEmpty(type: Type, path: readonly string[], value: unknown): boolean {
  return (isBuiltIn(type) || path[0] === "metadata") && (Array.isArray(value) || isFreeMap(type, path.at(-1) ?? ""));
}

/** The merge rules for a built-in kind's fields. The rules for `metadata` also hold for custom kinds. */
export function builtInRules({ kind }: Type): FieldRules {
  const hasOwn = [...BY_PATH.keys()].some((one) => one.startsWith(`${kind} `));
  return (path) =>
    (hasOwn ? BY_PATH.get(`${kind} ${path.join(".")}`) : undefined) ?? BY_NAME.get(path.at(-1) ?? "") ?? {};
}
