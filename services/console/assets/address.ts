// Everything that a page shows follows from its address.
import type { ObjectRef } from "../../../libs/inspect/history/object-name.js";

export type Query = Readonly<Record<string, string | number | undefined>>;

export function withQuery(path: string, query: Query): string {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}

export function param(name: string): string | undefined {
  return new URLSearchParams(location.search).get(name) || undefined;
}

/** This page's address with some parameters changed. */
export function here(changes: Query): string {
  return withQuery(location.pathname, { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });
}

export function objectAddress({ cluster, apiVersion, kind, namespace, name }: ObjectRef, query: Query = {}): string {
  const type = [kind.toLowerCase(), ...apiVersion.split("/").slice(0, -1)].join(".");
  return withQuery(`/objects/${encodeURIComponent(type)}/${encodeURIComponent(name)}`, {
    n: namespace,
    cluster: cluster === "default" ? undefined : cluster,
    ...query,
  });
}

/** `deployment/web`, on an object's page. */
export function objectInAddress(): string | undefined {
  const [, object] = /^\/objects\/([^/]+\/[^/]+)$/.exec(location.pathname) ?? [];
  try {
    return object && decodeURIComponent(object);
  } catch {
    return object;
  }
}

export function go(address: string, { replace = false } = {}): void {
  const moves = new URL(address, location.href).pathname !== location.pathname;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
  if (moves) scrollTo(0, 0);
}
