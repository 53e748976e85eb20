import { fileURLToPath } from "node:url";
import { findPrograms, startProcess } from "../libs/tooling/stack/index.js";
import type { Cluster } from "./cluster.js";
import { Installation, type Setup } from "./installation.js";
import type { Processes } from "./usage.js";

export const CONTESTANTS = {
  reckon: "Reckon",
  run: "reckon run",
  go: "kube-controller-manager",
  informer: "client-node informer",
  raw: "raw keep-alive writes",
} as const;

/** Those that can do every job. */
export const withoutScripts = (names: readonly string[]): string[] =>
  names.filter((name) => name !== "informer" && name !== "raw");

/** For each job: the flags that make Go do it alone, as many at once as Reckon does. Reckon's module has its name. */
const JOBS = {
  endpoints: ["--controllers=endpoints-controller", "--concurrent-endpoint-syncs=32"],
  replicas: ["--controllers=replicaset-controller", "--concurrent-replicaset-syncs=32"],
} as const;

export interface Entry extends Pick<Setup, "label" | "profile"> {
  readonly job: keyof typeof JOBS;
}

/** Something that does a job. */
export interface Contestant {
  /** Starts its processes, and returns them with any server that only it needs. */
  launch(): Processes;
  stop(): Promise<unknown>;
  readonly reckon?: Installation;
}

/** The program and its flags, with no limit on its rate of requests. */
export async function goCommand({ kube }: Cluster, job: Entry["job"]): Promise<[string, string[]]> {
  const { "kube-controller-manager": path } = await findPrograms(["kube-controller-manager"]);
  return [
    path,
    [`--kubeconfig=${kube.kubeconfig}`, ...JOBS[job], "--kube-api-qps=1000000", "--kube-api-burst=1000000"],
  ];
}

/** Starts the contestant, and returns every process that takes part. */
export function launchBeside({ kube }: Cluster, contestant: Contestant): Processes {
  return { ...contestant.launch(), "kube-apiserver": kube.process, etcd: kube.etcdProcess, observer: process };
}

function program(command: string, args: readonly string[], { kube }: Cluster): Contestant {
  let stop = async (): Promise<unknown> => undefined;
  return {
    launch() {
      const controller = startProcess(command, args, { env: { KUBECONFIG: kube.kubeconfig } });
      stop = controller.kill;
      void controller.exited.then(({ code }) => {
        if (code !== null) throw new Error(`${command} exited with status ${code}:\n${controller.tail()}`);
      });
      return { controller };
    },
    stop: () => stop(),
  };
}

/** Does all that is not part of the contestant's own start. */
export async function prepare(name: string, cluster: Cluster, { job, label, profile }: Entry): Promise<Contestant> {
  if (name === "reckon" || name === "run") {
    const reckon = await Installation.create(cluster, { controller: job, label, profile });
    const launch = (): Processes => {
      if (name === "run") return { run: reckon.launch("run"), "nats-server": reckon.nats.process };
      reckon.launchAll();
      return { ...reckon.services, "nats-server": reckon.nats.process };
    };
    return { reckon, launch, stop: () => reckon.stop() };
  }
  if (name !== "go")
    return program(process.execPath, [fileURLToPath(new URL(`rivals/${name}.js`, import.meta.url))], cluster);
  const [path, flags] = await goCommand(cluster, job);
  return program(path, [...flags, "--leader-elect=false", "--secure-port=0"], cluster);
}
