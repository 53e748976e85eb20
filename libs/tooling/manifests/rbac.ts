import { sameKind, type Grant, type Plan } from "../../core/controller/plan.js";
import { RBAC_GROUP } from "../../core/controller/role-rights.js";
import type { Source } from "../../protocol/source.js";
import type { Config } from "../../runtime/config/config.js";
import { groupOf, type Kind } from "../../sdk/kind.js";
import { metadataOf, type Manifest, type Site } from "./manifest.js";
import { REGISTRATION_TYPES, registrationName } from "./registration.js";

/** One verb on one resource. Without a namespace, in all of them. */
export interface Permission {
  readonly group: string;
  readonly resource: string;
  readonly verb: string;
  readonly namespace?: string;
  readonly name?: string;
}

const FINALIZERS = "finalizers";
const WATCH = ["list", "watch"];

function allow(
  { apiVersion, plural }: { readonly apiVersion: string; readonly plural: string },
  verbs: readonly string[],
  { subresource, ...scope }: { namespace?: string; name?: string; subresource?: string },
): Permission[] {
  const resource = subresource ? `${plural}/${subresource}` : plural;
  return verbs.map((verb) => ({ group: groupOf(apiVersion), resource, verb, ...scope }));
}

function allowGroups({ groups = [], namespace }: Source, verbs: readonly string[]): Permission[] {
  return groups.flatMap((group) => verbs.map((verb) => ({ group, resource: "*", verb, namespace })));
}

export function watcherPermissions({ sources }: Plan): Permission[] {
  return sources.flatMap((source) =>
    source.groups ? allowGroups(source, WATCH) : allow(source, WATCH, { namespace: source.namespace }),
  );
}

/** What the watcher and the writer each need of the cluster `default`. */
export function fleetPermissions({ fleets }: Pick<Config, "fleets">): Permission[] {
  const secrets = { apiVersion: "v1", plural: "secrets" };
  return [...(fleets?.values() ?? [])].flatMap(({ namespace }) => allow(secrets, WATCH, { namespace }));
}

/** `bind` is checked on the role, in the namespace of the binding. */
function rolePermissions({ kind, namespace, escalate, bind }: Grant): Permission[] {
  const binding = (plural: string, names: true | readonly string[] = []): Permission[] =>
    (names === true ? [{ namespace }] : names.map((name) => ({ namespace, name }))).flatMap((scope) =>
      allow({ apiVersion: kind.apiVersion, plural }, ["bind"], scope),
    );
  return [
    ...allow(kind, escalate ? ["escalate"] : [], { namespace }),
    ...binding("roles", bind?.roles),
    ...binding("clusterroles", bind?.clusterRoles),
  ];
}

/**
 * Where a cluster checks owner references, one that blocks its owner's deletion needs `update` on the owner's
 * finalizers. A kind that the controller may patch gets that unasked, since it can set a finalizer there anyway.
 */
function ownerPermissions({ grants, inputs, families, primary, primaries }: Plan): Permission[] {
  const isChild = (kind: Kind): boolean =>
    !sameKind(kind, primary.kind) || inputs.some((input) => input.role === "owns" && sameKind(input.kind, kind));
  // Such a cluster lets only those who may delete an object change its owners.
  const children = grants.filter(
    ({ kind, verbs }) =>
      isChild(kind) && (verbs.includes("create") || (verbs.includes("patch") && verbs.includes("delete"))),
  );
  const mayOwn = ({ kind, verbs, subresources }: Grant): boolean =>
    subresources.includes(FINALIZERS) ||
    (verbs.includes("patch") && children.some((child) => !sameKind(child.kind, kind)));
  const hasChildren = children.length > 0 || families.some(({ verbs }) => verbs.includes("create"));
  const owners = [
    ...(hasChildren ? primaries.map(({ kind, source: { namespace } }) => ({ kind, namespace })) : []),
    ...grants.filter(mayOwn),
  ];
  return owners.flatMap(({ kind, namespace }) => [
    ...allow(kind, ["update"], { namespace, subresource: FINALIZERS }),
    // The writer reads an owner afresh before it gives it a child.
    ...allow(kind, ["get"], { namespace }),
  ]);
}

export function writerPermissions(plan: Plan): Permission[] {
  const { grants, fetches, families, primaries, eventSource } = plan;
  const reads = fetches.flatMap(({ kind, namespace }) => allow(kind, ["get"], { namespace }));
  const own = primaries.map(({ kind, source: { namespace } }) => ({ kind, namespace }));
  const writes = grants.flatMap(({ kind, namespace, verbs, subresources }) => [
    // After a conflict, the writer fetches the current object.
    ...allow(kind, verbs.length + subresources.length > 0 ? ["get", ...verbs] : [], { namespace }),
    ...subresources.flatMap((subresource) => allow(kind, ["patch"], { namespace, subresource })),
  ]);
  const inFamilies = families.flatMap(({ source, verbs }) =>
    allowGroups(source, verbs.length > 0 ? ["get", ...verbs] : []),
  );
  const written = families.flatMap(({ source, verbs }) =>
    verbs.length > 0 ? { kind: source, namespace: source.namespace } : [],
  );
  const subjects = eventSource === undefined ? [] : [...own, ...grants, ...written];
  const events = subjects.flatMap(({ kind, namespace }) =>
    allow({ apiVersion: "v1", plural: "events" }, ["create", "patch"], {
      namespace: kind.namespaced ? namespace : "default",
    }),
  );
  return [...reads, ...writes, ...inFamilies, ...grants.flatMap(rolePermissions), ...ownerPermissions(plan), ...events];
}

/** No `create`: a replica that is still running must not bring back a registration that an uninstall has deleted. */
export function registrationPermissions(installation: string): Permission[] {
  return REGISTRATION_TYPES.flatMap(({ plural }) =>
    allow({ apiVersion: "admissionregistration.k8s.io/v1", plural }, ["get", "update"], {
      name: registrationName(installation),
    }),
  );
}

/** The webhook service puts its address and its authority into the CRDs whose versions it converts. */
export function conversionPermissions(crds: readonly string[]): Permission[] {
  const resource = { apiVersion: "apiextensions.k8s.io/v1", plural: "customresourcedefinitions" };
  return crds.flatMap((name) => allow(resource, ["get", "patch"], { name }));
}

export function secretPermissions(namespace: string, name: string): Permission[] {
  return allow({ apiVersion: "v1", plural: "secrets" }, ["get", "create", "patch", "update"], { namespace, name });
}

function rulesOf(permissions: readonly Permission[]): object[] {
  const keyOf = ({ group, resource, name = "" }: Permission): string => `${group} ${resource} ${name}`;
  const firsts = [...new Map(permissions.map((one) => [keyOf(one), one]))].sort(([a], [b]) => (a < b ? -1 : 1));
  return firsts.map(([key, { group, resource, name }]) => ({
    apiGroups: [group],
    resources: [resource],
    ...(name && { resourceNames: [name] }),
    verbs: [...new Set(permissions.filter((one) => keyOf(one) === key).map(({ verb }) => verb))].sort(),
  }));
}

/** A service's account, with a Role in each namespace that it is narrowed to and a ClusterRole for the rest. */
export function accountFor(site: Site, service: string, permissions: readonly Permission[]): Manifest[] {
  const metadata = metadataOf(site, service);
  // Roles live outside the installation's namespace, where another installation of the same name must not replace them.
  const name = `${metadata.name}.${site.namespace}`;
  const hasEverywhere = ({ group, resource, verb, name: only }: Permission): boolean =>
    permissions
      .filter((one) => !one.namespace && (one.name ?? only) === only)
      .some((one) => one.group === group && one.resource === resource && one.verb === verb);
  const needed = permissions.filter((one) => !one.namespace || !hasEverywhere(one));
  const roles = [...new Set(needed.map(({ namespace = "" }) => namespace))].sort().flatMap((namespace) => {
    const kind = namespace ? "Role" : "ClusterRole";
    const shared = {
      apiVersion: `${RBAC_GROUP}/v1`,
      kind,
      metadata: { ...metadata, name, namespace: namespace || undefined },
    };
    return [
      { ...shared, rules: rulesOf(needed.filter((one) => (one.namespace ?? "") === namespace)) },
      {
        ...shared,
        kind: `${kind}Binding`,
        roleRef: { apiGroup: RBAC_GROUP, kind, name },
        subjects: [{ kind: "ServiceAccount", name: metadata.name, namespace: site.namespace }],
      },
    ];
  });
  return [{ apiVersion: "v1", kind: "ServiceAccount", metadata, automountServiceAccountToken: false }, ...roles];
}
