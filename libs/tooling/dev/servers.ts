import { KubeClient } from "../../cluster/client.js";
import type { ClusterSettings } from "../../runtime/config/schema.js";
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

export async function localServers(): Promise<Servers> {
  const { kube, env, stop } = await startStack({ kube: { controllerManager: "if-available" } });
  return {
    env,
    stop,
    async prepare({ clusters }, manifests) {
      const objects = await readManifests(manifests);
      const isCrd = ({ kind }: ObjectRef): boolean => kind === "CustomResourceDefinition";
      // The author's own CRD of a kind replaces a stand-in.
      await kube.installCrds(clusters.flatMap(({ crds }) => crds));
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
        for (const body of crds) {
          await client.call({
            verb: "patch",
            resource: { apiVersion: body.apiVersion, plural: "customresourcedefinitions", name: body.metadata.name },
            query: { fieldManager: "reckon-dev", force: "true" },
            contentType: "application/apply-patch+yaml",
            body,
          });
        }
      }
      return [];
    },
    apply: () => Promise.reject(new Error("Objects are applied only to the local cluster.")),
    forgetWebhooks: () => Promise.resolve(),
  };
}
