import { KubeClient } from "../../cluster/client.js";
import type { Call } from "../../cluster/cluster.js";
import { hasStatus } from "../../cluster/errors.js";
import type { ClusterSettings } from "../../runtime/config/schema.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { ConversionSettings } from "../manifests/conversions.js";
import type { Manifest } from "../manifests/manifest.js";
import { REGISTRATION_TYPES, registrationName } from "../manifests/registration.js";
import { joinFleet, readManifests, startNats, startStack, type LocalKube, type ObjectRef } from "../stack/index.js";
import type { Project } from "./project.js";

/** What the services of `reckon dev` run against. */
export interface Servers {
  /** What a service, or a command in another terminal, needs to find them. */
  readonly env: Readonly<Record<string, string>>;
  /** Installs the project's CRDs, and those in the given manifests. Returns the manifests' other objects. */
  prepare(project: Project, manifests: readonly string[]): Promise<ObjectRef[]>;
  apply(object: ObjectRef): Promise<unknown>;
  /** Removes registrations, which would otherwise refuse writes while their webhook is down. */
  forgetWebhooks(project: Project): Promise<unknown>;
  stop(): Promise<void>;
}

type Crd = Manifest & { readonly spec?: { readonly conversion?: ConversionSettings } };

const resourceOf = ({ apiVersion, metadata: { name } }: Manifest): Call["resource"] => ({
  apiVersion,
  plural: "customresourcedefinitions",
  name,
});

/**
 * The CRD, ready to be applied over a stored one in which a conversion webhook has registered. That webhook stays if
 * the CRD needs one. Otherwise it is removed here, since an apply would leave behind the fields that the webhook set.
 */
async function overStored(client: KubeClient, crd: Crd): Promise<Crd> {
  const resource = resourceOf(crd);
  const stored = await client.call<Crd>({ verb: "get", resource }).catch((error: unknown) => {
    if (!hasStatus(error, 403, 404)) throw error;
  });
  const conversion = stored?.spec?.conversion;
  if (!conversion?.webhook) return crd;
  if (crd.spec?.conversion) return { ...crd, spec: { ...crd.spec, conversion } };
  const body = { spec: { conversion: null, versions: fieldOf(crd.spec, "versions") } };
  await client.call({ verb: "patch", resource, contentType: "application/merge-patch+json", body });
  return crd;
}

async function install(kube: LocalKube, generated: readonly Manifest[], given: readonly ObjectRef[]): Promise<void> {
  const client = new KubeClient("default", { kubeconfig: kube.kubeconfig });
  // The author's own CRD of a kind replaces a stand-in.
  await kube.installCrds(await Promise.all(generated.map((crd) => overStored(client, crd))));
  await kube.installCrds(given);
}

/** Each fleet gets `fleetSize` clusters, named after it. */
export async function localServers(fleetSize: number, say: (text: string) => void): Promise<Servers> {
  const stack = await startStack({ kube: { controllerManager: "if-available" } });
  const { kube, env, stop } = stack;
  function further(name: string): Promise<LocalKube> {
    if (!stack.clusters.has(name)) say(`Starting the cluster ${name}. For kubectl: --context ${name}`);
    return stack.addCluster(name);
  }
  return {
    env,
    stop,
    async prepare({ clusters, fleets }, manifests) {
      const objects = await readManifests(manifests);
      const isCrd = ({ kind }: ObjectRef): boolean => kind === "CustomResourceDefinition";
      const given = objects.filter(isCrd);
      const join = async ({ settings, crds }: Project["fleets"][number], name: string): Promise<void> => {
        const member = await further(name);
        await install(member, crds, given);
        await joinFleet(kube, name, member.kubeconfig, { ...settings, labels: settings.selector });
      };
      await Promise.all([
        install(
          kube,
          clusters.flatMap(({ settings, crds }) => (settings.context ? [] : crds)),
          given,
        ),
        ...clusters.map(
          async ({ settings: { context }, crds }) => context && install(await further(context), crds, given),
        ),
        ...fleets.flatMap((fleet) =>
          Array.from({ length: fleetSize }, (_, index) => join(fleet, `${fleet.name}-${index + 1}`)),
        ),
      ]);
      return objects.filter((object) => !isCrd(object));
    },
    async apply(object) {
      const { cluster, ...metadata } = object.metadata as ObjectRef["metadata"] & { cluster?: string };
      const target = cluster === undefined || cluster === "default" ? kube : stack.clusters.get(cluster);
      if (target) return target.api.apply({ ...object, metadata });
      throw new Error(
        `there is no cluster "${cluster}". Use one of: ${["default", ...stack.clusters.keys()].join(", ")}.`,
      );
    },
    forgetWebhooks: ({ name }) =>
      Promise.all(
        REGISTRATION_TYPES.map(({ kind }) =>
          kube.api.delete({
            apiVersion: "admissionregistration.k8s.io/v1",
            kind,
            metadata: { name: registrationName(name) },
          }),
        ),
      ),
  };
}

/** A local bus, and clusters that the author named. Only the controllers and their own CRDs change those. */
export async function givenClusters(given: ClusterSettings, say: (text: string) => void): Promise<Servers> {
  // Fails before anything is started, and shows where the writes will go.
  say(`Using the cluster at ${new KubeClient("default", given).server.origin}`);
  const nats = await startNats();
  return {
    env: { NATS_URL: nats.url },
    stop: () => nats.stop(),
    async prepare({ clusters }) {
      for (const { name, settings, crds } of clusters) {
        const client = new KubeClient(name, settings);
        for (const crd of crds) {
          await client.call({
            verb: "patch",
            resource: resourceOf(crd),
            query: { fieldManager: "reckon-dev", force: "true" },
            contentType: "application/apply-patch+yaml",
            body: await overStored(client, crd),
          });
        }
      }
      return [];
    },
    apply: () => Promise.reject(new Error("Objects are applied only to the local cluster.")),
    forgetWebhooks: () => Promise.resolve(),
  };
}
