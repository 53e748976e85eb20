import { groupOf } from "../sdk/kind.js";

export interface Resource {
  readonly apiVersion: string;
  /** Absent for the list of the resources in this version. */
  readonly plural?: string;
  readonly namespace?: string;
  readonly name?: string;
  readonly subresource?: string;
  /** One more segment, which the subresource `proxy` passes on. */
  readonly path?: string;
}

const segment = (part: string | undefined): string => (part === undefined ? "" : `/${encodeURIComponent(part)}`);

export function pathOf(resource: Resource | undefined): string {
  if (!resource) return "/api";
  const { apiVersion, plural, namespace, name, subresource, path } = resource;
  const scope = namespace === undefined ? "" : `/namespaces${segment(namespace)}`;
  return `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}${scope}${segment(plural)}${segment(name)}${segment(subresource)}${segment(path)}`;
}

/** In RBAC's words: `patch deployments/status (apps) "web" in shop`. */
export function describeAction(verb: string, target: Resource | undefined): string {
  if (!target) return "reach the cluster";
  const { apiVersion, plural, namespace, name, subresource } = target;
  if (plural === undefined) return `discover the kinds in ${apiVersion}`;
  const group = groupOf(apiVersion);
  const resource = `${plural}${subresource ? `/${subresource}` : ""}${group ? ` (${group})` : ""}`;
  return [verb, resource, name && JSON.stringify(name), namespace && `in ${namespace}`].filter(Boolean).join(" ");
}
