// A Kubernetes cluster of one real node, inside a sandbox.
import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { type KubeApi, type KubeRequest, type StackObject } from "../../../libs/tooling/stack/index.js";
import { createKubeApi } from "../../../libs/tooling/stack/kube-api.js";
import { condaProgram } from "../../support/conda.js";
import { type Run, type RunOptions, run } from "./command.js";
import { condaPackage } from "./conda-package.js";
import { startControlPlane } from "./control-plane.js";
import { waitOn } from "./daemons.js";
import { engine } from "./engine.js";
import { fullName, publishedImage } from "./images.js";
import { NODE_NAME, PAUSE_IMAGE, startContainerd, startKubelet } from "./kubelet.js";
import { type Family, NETWORKS, setUpNetwork } from "./network.js";
import { type Sandbox, startSandbox } from "./sandbox.js";
import { systemPrograms } from "./system.js";
import { provideVolumes } from "./volumes.js";

export interface Pod extends StackObject {
  spec: { containers: { image: string }[] };
  status: {
    podIP?: string;
    conditions?: { type: string; status: string }[];
    containerStatuses?: { containerID?: string; restartCount: number; state: { running?: object } }[];
  };
}

export interface ClusterNode {
  /** An admin's, which works both in the node's network and outside. */
  readonly kubeconfig: string;
  readonly api: KubeApi;
  readonly request: KubeRequest;
  /** KUBECONFIG, and a PATH that has kubectl and helm. */
  readonly env: Record<string, string>;
  /** These three run outside the node's network, so `port-forward` listens where the test can reach it. */
  kubectl(args: readonly string[], options?: RunOptions): Promise<string>;
  helm(args: readonly string[], options?: RunOptions): Promise<string>;
  shell(script: string, options?: RunOptions): Promise<string>;
  /** Runs in the node's network, which has the addresses of Pods and Services, but not their names. */
  readonly run: Run;
  /** Leads a port of 127.0.0.1 to the address of a Pod or a Service, and gives that port. */
  expose(host: string, port: number): Promise<number>;
  /** Gives the node an image that the tests built, or a published one or its stand-in. Pods can also name it `as`. */
  loadImage(name: string, as?: string): Promise<void>;
  pods(namespace: string): Promise<Pod[]>;
  /** The working set of each Pod's running containers, by the Pod's name. */
  memoryBytes(namespace: string): Promise<Record<string, number>>;
  /** Pods, warnings, and the ends of the logs of the Pods and of the node's own programs. */
  diagnostics(): Promise<string>;
  stop(): Promise<void>;
}

export const isReady = ({ status }: Pick<Pod, "status">): boolean =>
  status.conditions?.some((condition) => condition.type === "Ready" && condition.status === "True") ?? false;

async function loadImage(sandbox: Sandbox, name: string, as = name): Promise<void> {
  const image = name.startsWith("localhost/") ? name : await publishedImage(name);
  const archive = join(sandbox.dir, `${randomUUID()}.tar`);
  const images = (...args: string[]): Promise<string> => sandbox.run("ctr", ["--namespace=k8s.io", "images", ...args]);
  await (await engine()).call(["save", "--output", archive, image]);
  await images("import", archive);
  rmSync(archive);
  if (fullName(as) !== image) await images("tag", "--force", image, fullName(as));
}

async function diagnose(sandbox: Sandbox, { api, kubectl }: Pick<ClusterNode, "api" | "kubectl">): Promise<string> {
  const ask = async (...args: string[]): Promise<string> =>
    `--- kubectl ${args.join(" ")}\n${await kubectl([...args, "--request-timeout=20s"]).catch(String)}`;
  const parts = [
    sandbox.logs(5),
    await ask("get", "pods", "--all-namespaces", "--output=wide"),
    await ask("get", "events", "--all-namespaces", "--field-selector=type=Warning"),
  ];
  for (const { metadata, status } of await api.list<Pod>("v1", "Pod").catch(() => [])) {
    const logs = ["logs", `--namespace=${metadata.namespace}`, `${metadata.name}`, "--all-containers", "--tail=20"];
    parts.push(await ask(...logs));
    if (status.containerStatuses?.some(({ restartCount }) => restartCount > 0))
      parts.push(await ask(...logs, "--previous"));
  }
  return parts.join("\n");
}

async function bringUp(sandbox: Sandbox, family: Family): Promise<ClusterNode> {
  const network = NETWORKS[family];
  const kubectl = join(await condaPackage("kubernetes-client=1.34"), "bin/kubectl");
  const helm = await condaProgram("kubernetes-helm", "helm");
  await setUpNetwork(sandbox, network);
  const [{ kubeconfig, request }, containerd] = await Promise.all([
    startControlPlane(sandbox, network),
    startContainerd(sandbox, network).then((daemon) => loadImage(sandbox, PAUSE_IMAGE).then(() => daemon)),
  ]);
  const daemons = [containerd, ...(await startKubelet(sandbox, network, kubeconfig))];
  const { api } = createKubeApi(request);
  await waitOn(daemons, "the node to take Pods", async () => {
    const ref = { apiVersion: "v1", kind: "Node", metadata: { name: NODE_NAME } };
    const node = await api.get<Pick<Pod, "status"> & { spec: { taints?: object[] } }>(ref);
    const account = await api.get({ apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "default" } });
    return node && account && isReady(node) && !node.spec.taints;
  });
  const stopping = new AbortController();
  const providing = provideVolumes(api, join(sandbox.dir, "volumes"), stopping.signal);

  const env = {
    KUBECONFIG: kubeconfig,
    KUBECACHEDIR: join(sandbox.dir, "kubectl-cache"),
    PATH: [dirname(kubectl), dirname(helm), process.env.PATH].join(delimiter),
  };
  const withEnv = (options?: RunOptions): RunOptions => ({ ...options, env: { ...env, ...options?.env } });
  const node: ClusterNode = {
    ...{ kubeconfig, api, request, env },
    kubectl: (args, options) => run(kubectl, args, withEnv(options)),
    helm: (args, options) => run(helm, args, withEnv(options)),
    shell: (script, options) => run("sh", ["-ec", script], withEnv(options)),
    run: (program, args, options) => sandbox.run(program, args, withEnv(options)),
    expose: (host, port) => sandbox.expose(host, port),
    loadImage: (name, as) => loadImage(sandbox, name, as),
    pods: (namespace) => api.list<Pod>("v1", "Pod", namespace),
    async memoryBytes(namespace) {
      const bytesOf = ({ status }: Pod): number =>
        (status.containerStatuses ?? [])
          .filter(({ state }) => state.running)
          .map(({ containerID = "" }) =>
            sandbox.cgroup.workingSetBytes(containerID.replace("containerd://", "k8s.io/")),
          )
          .reduce((sum, bytes) => sum + bytes, 0);
      return Object.fromEntries((await node.pods(namespace)).map((pod) => [pod.metadata.name, bytesOf(pod)]));
    },
    diagnostics: () => diagnose(sandbox, node),
    async stop() {
      stopping.abort();
      await providing;
      await sandbox.stop();
    },
  };
  return node;
}

/** With `IPv6`, the node, its Pods and its Services have no other address. */
export async function startNode({ family = "IPv4" }: { family?: Family } = {}): Promise<ClusterNode> {
  systemPrograms("containerd", "ctr", "runc", "ptp", "conntrack", "iptables", "ip", "busybox", "openssl");
  const sandbox = await startSandbox();
  try {
    return await bringUp(sandbox, family);
  } catch (error) {
    console.error(sandbox.logs(15));
    await sandbox.stop();
    throw error;
  }
}
