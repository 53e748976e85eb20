import { type KubeOptions, type LocalKube, startKube } from "./kube.js";
import { type LocalNats, type NatsOptions, startNats } from "./nats.js";
import { type Progress, SERVER_PROGRAMS, findPrograms } from "./programs/find.js";
import { allOrNone } from "./server.js";
import { scratchFolder } from "./watchdog.js";

export interface StackOptions {
  kube?: KubeOptions;
  nats?: NatsOptions;
  onProgress?: Progress;
}

export interface LocalStack {
  readonly kube: LocalKube;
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
  return {
    kube,
    nats,
    env: { KUBECONFIG: kube.kubeconfig, NATS_URL: nats.url },
    dir: folder.path,
    stop: async () => void (await Promise.all([kube.stop(), nats.stop(), folder.remove()])),
  };
}
