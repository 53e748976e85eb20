import { KubeClient } from "../../cluster/client.js";
import type { Call } from "../../cluster/cluster.js";
import { hasStatus } from "../../cluster/errors.js";
import type { ClusterSettings } from "../../runtime/config/schema.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { ConversionSettings } from "../manifests/conversions.js";
import type { Manifest } from "../manifests/manifest.js";
import { REGISTRATION_TYPES, registrationName } from "../manifests/registration.js";
import { readManifests, startNats, startStack, type ObjectRef } from "../stack/index.js";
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

export async function localServers(): Promise<Servers> {
  const { kube, env, stop } = await startStack({ kube: { controllerManager: "if-available" } });
  const client = new KubeClient("default", { kubeconfig: env.KUBECONFIG });
  return {
    env,
    stop,
    async prepare({ clusters }, manifests) {
      const objects = await readManifests(manifests);
      const isCrd = ({ kind }: ObjectRef): boolean => kind === "CustomResourceDefinition";
      // The author's own CRD of a kind replaces a stand-in.
      await kube.installCrds(
        await Promise.all(clusters.flatMap(({ crds }) => crds.map((crd) => overStored(client, crd)))),
      );
      await kube.installCrds(objects.filter(isCrd));
      return objects.filter((object) => !isCrd(object));
    },
    apply: (object) => kube.api.apply(object),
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
