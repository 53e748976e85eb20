import type { KubeRequest } from "./kube-request.js";
import { type Manifests, type ObjectRef, type StackObject, readManifests } from "./manifests.js";
import { waitFor } from "./wait.js";

/** A small admin client. Every call throws on an error status. A namespaced object without a namespace is in `default`. */
export interface KubeApi {
  create<T = StackObject>(object: ObjectRef | StackObject): Promise<T>;
  get<T = StackObject>(ref: ObjectRef): Promise<T | undefined>;
  /** Without a namespace, lists all of them. */
  list<T = StackObject>(apiVersion: string, kind: string, namespace?: string): Promise<T[]>;
  patch<T = StackObject>(ref: ObjectRef, mergePatch: object, options?: { subresource?: string }): Promise<T>;
  /** An object that is already gone is no error. */
  delete(ref: ObjectRef): Promise<void>;
  /** Forced server-side apply of one object. */
  apply<T = StackObject>(object: ObjectRef | StackObject): Promise<T>;
  /** The same for several, in order. */
  apply(manifests: Manifests): Promise<StackObject[]>;
}

export class KubeApiError extends Error {
  override readonly name = "KubeApiError";
  constructor(
    call: string,
    readonly status: number,
    readonly body: unknown,
  ) {
    super(`${call} answered ${status}: ${(body as { message?: string } | null)?.message ?? String(body)}`);
  }
}

interface Resource {
  name: string;
  kind: string;
  namespaced: boolean;
}

interface Crd extends StackObject {
  spec: {
    group: string;
    names: { plural: string };
    versions: { name: string; served: boolean }[];
    conversion?: { strategy: string };
  };
}

const groupPath = (apiVersion: string): string => `${apiVersion.includes("/") ? "/apis" : "/api"}/${apiVersion}`;

export function createKubeApi(request: KubeRequest): { api: KubeApi; installCrds(crds: Manifests): Promise<void> } {
  const discovered = new Map<string, Resource[]>();

  async function call<T>(method: string, path: string, body?: unknown, contentType?: string): Promise<T> {
    const response = await request<T>(method, path, body, contentType);
    if (response.status >= 300) throw new KubeApiError(`${method} ${path}`, response.status, response.body);
    return response.body;
  }

  function unlessMissing(error: unknown): undefined {
    if (error instanceof KubeApiError && error.status === 404) return undefined;
    throw error;
  }

  async function discover(apiVersion: string): Promise<Resource[]> {
    const found = await call<{ resources: Resource[] }>("GET", groupPath(apiVersion)).catch(unlessMissing);
    const resources = (found?.resources ?? []).filter(({ name }) => !name.includes("/"));
    discovered.set(apiVersion, resources);
    return resources;
  }

  async function collectionPath(apiVersion: string, kind: string, namespace?: string): Promise<string> {
    const isKind = (resource: Resource): boolean => resource.kind === kind;
    const resource = discovered.get(apiVersion)?.find(isKind) ?? (await discover(apiVersion)).find(isKind);
    if (!resource) throw new Error(`The API server does not serve ${kind} in ${apiVersion}. Install its CRD first.`);
    const scope = resource.namespaced && namespace ? `/namespaces/${encodeURIComponent(namespace)}` : "";
    return `${groupPath(apiVersion)}${scope}/${resource.name}`;
  }

  const homePath = ({ apiVersion, kind, metadata }: ObjectRef): Promise<string> =>
    collectionPath(apiVersion, kind, metadata.namespace || "default");

  async function objectPath(ref: ObjectRef): Promise<string> {
    if (!ref.metadata?.name) throw new Error(`This ${ref.kind} has no metadata.name.`);
    return `${await homePath(ref)}/${encodeURIComponent(ref.metadata.name)}`;
  }

  async function applyOne(object: ObjectRef): Promise<StackObject> {
    const path = `${await objectPath(object)}?fieldManager=local-stack&force=true`;
    const applied = await call<StackObject>("PATCH", path, object, "application/apply-patch+yaml");
    if (applied.kind === "CustomResourceDefinition") await waitUntilServed(applied as Crd);
    return applied;
  }

  async function waitUntilServed({ spec, metadata }: Crd): Promise<void> {
    // A list may need the conversion webhook, which can register only once the CRD is there.
    const isListed = async (path: string): Promise<unknown> =>
      spec.conversion?.strategy === "Webhook" ? (await request("GET", path)).status !== 404 : call("GET", path);
    for (const version of spec.versions.filter(({ served }) => served)) {
      const apiVersion = `${spec.group}/${version.name}`;
      await waitFor(
        `${metadata.name} to be served as ${apiVersion}`,
        async () =>
          (await discover(apiVersion)).some(({ name }) => name === spec.names.plural) &&
          isListed(`${groupPath(apiVersion)}/${spec.names.plural}?limit=1`),
      );
    }
  }

  async function apply(manifests: Manifests): Promise<StackObject | StackObject[]> {
    if (typeof manifests === "object" && "kind" in manifests) return applyOne(manifests);
    const applied: StackObject[] = [];
    for (const object of await readManifests(manifests)) applied.push(await applyOne(object));
    return applied;
  }

  const api: KubeApi = {
    apply: apply as KubeApi["apply"],
    create: async (object) => call("POST", await homePath(object), object),
    get: async <T>(ref: ObjectRef) => call<T>("GET", await objectPath(ref)).catch(unlessMissing),
    async list<T>(apiVersion: string, kind: string, namespace?: string) {
      const { items } = await call<{ items: T[] }>("GET", await collectionPath(apiVersion, kind, namespace));
      // Items of built-in kinds come without these two, and could then not be used as a ref.
      return items.map((item) => ({ apiVersion, kind, ...item }));
    },
    patch: async (ref, mergePatch, { subresource } = {}) =>
      call("PATCH", `${await objectPath(ref)}${subresource ? `/${subresource}` : ""}`, mergePatch),
    async delete(ref) {
      // Some kinds default to orphaning, whose finalizer only a controller manager would remove.
      await call("DELETE", await objectPath(ref), { propagationPolicy: "Background" }).catch(unlessMissing);
    },
  };

  async function installCrds(manifests: Manifests): Promise<void> {
    const objects = await readManifests(manifests);
    const crds = objects.filter(({ kind }) => kind === "CustomResourceDefinition");
    if (crds.length === 0 && !(Array.isArray(manifests) && manifests.length === 0)) {
      throw new Error(`installCrds found no CustomResourceDefinition among ${objects.length} objects.`);
    }
    await Promise.all(crds.map(applyOne));
  }

  return { api, installCrds };
}
