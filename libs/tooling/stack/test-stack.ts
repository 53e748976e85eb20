import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Given } from "../../testing/controller-test.js";
import type { ReckonProcess } from "./index.js";

/** Objects, YAML text, or the path of a file or of a folder of such files. */
type Manifests = Given | string | URL | readonly (Given | string | URL)[];

export interface RunningReckon {
  /** Its latest log records, parsed. */
  readonly logs: readonly Readonly<Record<string, unknown>>[];
  stop(): Promise<void>;
}

/** A real etcd, kube-apiserver and nats-server on loopback ports. No scheduler or kubelet runs. */
export interface TestStack {
  /** For kubectl, a client library or a `reckon` command of your own. */
  readonly env: { readonly KUBECONFIG: string; readonly NATS_URL: string };
  /** Server-side apply, in order. A CRD is served when this resolves. */
  apply(manifests: Manifests): Promise<void>;
  /** A merge patch. */
  patch(object: Given, patch: object, options?: { readonly subresource?: string }): Promise<void>;
  delete(object: Given): Promise<void>;
  /** The namespace defaults to `default`. */
  get<T extends KubeObject>(kind: Kind<T>, name: string, namespace?: string): Promise<T | undefined>;
  list<T extends KubeObject>(kind: Kind<T>): Promise<T[]>;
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
}

/** Starts the local stack. The first call on a machine may have to install its servers. */
export async function startTestStack({ crds, controllerManager }: TestStackOptions = {}): Promise<TestStack> {
  // Loaded here, so that tests with no servers do not pay for it.
  const { startReckon, startStack } = await import("./index.js");
  const stack = await startStack({ kube: { crds, controllerManager } });
  const { api } = stack.kube;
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
    async apply(manifests) {
      const applied = await api.apply([manifests].flat());
      // The garbage collector has to learn of new kinds.
      if (controllerManager && applied.some(({ kind }) => kind === "CustomResourceDefinition"))
        await stack.kube.installCrds([]);
    },
    patch: async (object, patch, patchOptions) => void (await api.patch(object, patch, patchOptions)),
    delete: (object) => api.delete(object),
    get: ({ apiVersion, kind }, name, namespace) => api.get({ apiVersion, kind, metadata: { name, namespace } }),
    list: ({ apiVersion, kind }) => api.list(apiVersion, kind),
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
