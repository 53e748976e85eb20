import { type KubeOptions, type LocalKube, startKube } from "./kube.js";
import { addContext } from "./local-fleet.js";
import { type LocalNats, type NatsOptions, startNats } from "./nats.js";
import { type Progress, SERVER_PROGRAMS, findPrograms } from "./programs/find.js";
import { allOrNone } from "./server.js";
import { scratchFolder } from "./watchdog.js";

export interface StackOptions {
  kube?: KubeOptions;
  /** Further clusters, each started with the same `kube`. */
  clusters?: readonly string[];
  nats?: NatsOptions;
  onProgress?: Progress;
}

export interface LocalStack {
  readonly kube: LocalKube;
  /** The further clusters, by name. Each has a context of that name in `env.KUBECONFIG`. */
  readonly clusters: ReadonlyMap<string, LocalKube>;
  /** Starts one more, unless it is there. */
  addCluster(name: string): Promise<LocalKube>;
  readonly nats: LocalNats;
  readonly env: { KUBECONFIG: string; NATS_URL: string };
  /** An empty folder for the caller's own files, removed on stop. */
  readonly dir: string;
  stop(): Promise<void>;
}

/** Starts etcd, kube-apiserver and nats-server. */
export async function startStack(options: StackOptions = {}): Promise<LocalStack> {
  // Asking for all three at once gives one message that names everything missing.
  await findPrograms(SERVER_PROGRAMS, options);
  const [kube, nats] = await allOrNone([startKube(options.kube), startNats(options.nats)]);
  const folder = scratchFolder("reckon-stack");
  const [clusters, starting] = [new Map<string, LocalKube>(), new Map<string, Promise<LocalKube>>()];
  async function start(name: string): Promise<LocalKube> {
    const other = await startKube(options.kube);
    clusters.set(name, other);
    addContext(kube, name, other);
    return other;
  }
  const stack: LocalStack = {
    kube,
    clusters,
    addCluster(name) {
      const started = starting.get(name) ?? start(name);
      starting.set(name, started);
      return started;
    },
    nats,
    env: { KUBECONFIG: kube.kubeconfig, NATS_URL: nats.url },
    dir: folder.path,
    async stop() {
      await Promise.allSettled(starting.values());
      await Promise.all([...[kube, nats, ...clusters.values()].map((one) => one.stop()), folder.remove()]);
    },
  };
  await Promise.all((options.clusters ?? []).map(stack.addCluster)).catch(async (error: unknown) => {
    await stack.stop();
    throw error;
  });
  return stack;
}
