import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Given } from "../../testing/controller-test.js";
import type { LocalKube, ReckonProcess } from "./index.js";
import type { FleetSecretOptions } from "./local-fleet.js";

/** Objects, YAML text, or the path of a file or of a folder of such files. */
type Manifests = Given | string | URL | readonly (Given | string | URL)[];

export interface RunningReckon {
  /** Its latest log records, parsed. */
  readonly logs: readonly Readonly<Record<string, unknown>>[];
  stop(): Promise<void>;
}

interface ServedCluster {
  /** Server-side apply, in order. A CRD is served when this resolves. */
  apply(manifests: Manifests): Promise<void>;
  /** A merge patch. */
  patch(object: Given, patch: object, options?: { readonly subresource?: string }): Promise<void>;
  delete(object: Given): Promise<void>;
  /** The namespace defaults to `default`. */
  get<T extends KubeObject>(kind: Kind<T>, name: string, namespace?: string): Promise<T | undefined>;
  list<T extends KubeObject>(kind: Kind<T>): Promise<T[]>;
}

interface FurtherCluster extends ServedCluster {
  /** Stores its kubeconfig in the first cluster, as a Secret that these `secrets` of a fleet select. */
  join(secrets: FleetSecretOptions): Promise<void>;
  /** Deletes those Secrets. */
  leave(): Promise<void>;
  /** Kills its API server. Its objects stay. */
  kill(): Promise<void>;
  revive(): Promise<void>;
}

/** A real etcd, kube-apiserver and nats-server on loopback ports. No scheduler or kubelet runs. */
export interface TestStack extends ServedCluster {
  /** For kubectl, a client library or a `reckon` command of your own. Each of `clusters` has a context of its name. */
  readonly env: { readonly KUBECONFIG: string; readonly NATS_URL: string };
  /** One of the `clusters` that it was started with. */
  in(cluster: string): FurtherCluster;
  /** Starts `reckon run` with this configuration file, and resolves once it is ready. */
  run(configFile: string): Promise<RunningReckon>;
  /**
   * Starts `reckon webhook` with this configuration file, and resolves once its admission webhooks and conversions are
   * registered. Stopping it removes the admission webhooks' registrations.
   */
  webhook(configFile: string): Promise<RunningReckon>;
  /** Stops everything that was started, and removes its data. */
  stop(): Promise<void>;
}

interface TestStackOptions {
  readonly crds?: Manifests;
  /** Also runs kube-controller-manager's garbage collector and namespace controller. Default: false. */
  readonly controllerManager?: boolean;
  /** The names of further clusters. Each gets servers of its own, with the same `crds` and `controllerManager`. */
  readonly clusters?: readonly string[];
}

function served(kube: LocalKube, hasManager = false): ServedCluster {
  const { api } = kube;
  return {
    async apply(manifests) {
      const applied = await api.apply([manifests].flat());
      // The garbage collector has to learn of new kinds.
      if (hasManager && applied.some(({ kind }) => kind === "CustomResourceDefinition")) await kube.installCrds([]);
    },
    patch: async (object, patch, options) => void (await api.patch(object, patch, options)),
    delete: (object) => api.delete(object),
    get: ({ apiVersion, kind }, name, namespace) => api.get({ apiVersion, kind, metadata: { name, namespace } }),
    list: ({ apiVersion, kind }) => api.list(apiVersion, kind),
  };
}

/** Starts the local stack. The first call on a machine may have to install its servers. */
export async function startTestStack(options: TestStackOptions = {}): Promise<TestStack> {
  const { crds, controllerManager, clusters } = options;
  // Loaded here, so that tests with no servers do not pay for it.
  const { joinFleet, startReckon, startStack } = await import("./index.js");
  const stack = await startStack({ kube: { crds, controllerManager }, clusters });
  const further = new Map<string, FurtherCluster>();
  for (const [name, kube] of stack.clusters) {
    const undoings: (() => Promise<void>)[] = [];
    further.set(name, {
      ...served(kube, controllerManager),
      join: async (secrets) => void undoings.push(await joinFleet(stack.kube, name, kube.kubeconfig, secrets)),
      leave: async () => void (await Promise.all(undoings.splice(0).map((undo) => undo()))),
      kill: () => kube.stopApiServer(),
      revive: () => kube.startApiServer(),
    });
  }
  const started: ReckonProcess[] = [];

  async function start(args: readonly string[]): Promise<ReckonProcess> {
    const reckon = startReckon([...args, "--port", "0"], { env: stack.env });
    started.push(reckon);
    await reckon.ready().catch(async (error: unknown) => {
      await reckon.stop();
      throw error;
    });
    return reckon;
  }

  return {
    env: stack.env,
    ...served(stack.kube, controllerManager),
    in(name) {
      const found = further.get(name);
      if (!found) throw new Error(`The stack has no cluster "${name}". Name it in startTestStack's \`clusters\`.`);
      return found;
    },
    async run(configFile) {
      const reckon = await start(["run", "--config", configFile]);
      return { logs: reckon.logs, stop: async () => void (await reckon.stop()) };
    },
    async webhook(configFile) {
      const command = ["webhook", "--config", configFile];
      const reckon = await start([...command, "--tls-port", "0"]);
      async function stop(): Promise<void> {
        await reckon.stop();
        await startReckon([...command, "--unregister"], { env: stack.env }).exited;
      }
      return { logs: reckon.logs, stop };
    },
    async stop() {
      await Promise.all(started.map((reckon) => reckon.stop()));
      await stack.stop();
    },
  };
}
