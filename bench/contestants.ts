import { fileURLToPath } from "node:url";
import { findPrograms, startProcess } from "../libs/tooling/stack/index.js";
import type { Cluster } from "./cluster.js";
import { Installation } from "./installation.js";
import type { Processes } from "./usage.js";

export const CONTESTANTS = {
  reckon: "Reckon",
  run: "reckon run",
  go: "kube-controller-manager",
  informer: "client-node informer",
  raw: "raw keep-alive writes",
} as const;

/** Something that does the Endpoints job. */
export interface Contestant {
  /** Starts its processes, and returns them with any server that only it needs. */
  launch(): Processes;
  stop(): Promise<unknown>;
  readonly reckon?: Installation;
}

const GO_FLAGS = [
  "--controllers=endpoints-controller",
  "--concurrent-endpoint-syncs=32",
  "--kube-api-qps=1000000",
  "--kube-api-burst=1000000",
  "--leader-elect=false",
  "--secure-port=0",
];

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
export async function prepare(name: string, cluster: Cluster, label: string, profile?: string): Promise<Contestant> {
  if (name === "reckon" || name === "run") {
    const reckon = await Installation.create(cluster, { controller: "endpoints", label, profile });
    const launch = (): Processes => {
      if (name === "run") return { run: reckon.launch("run"), "nats-server": reckon.nats.process };
      reckon.launchAll();
      return { ...reckon.services, "nats-server": reckon.nats.process };
    };
    return { reckon, launch, stop: () => reckon.stop() };
  }
  if (name !== "go")
    return program(process.execPath, [fileURLToPath(new URL(`rivals/${name}.js`, import.meta.url))], cluster);
  const { "kube-controller-manager": path } = await findPrograms(["kube-controller-manager"]);
  return program(path, [`--kubeconfig=${cluster.kube.kubeconfig}`, ...GO_FLAGS], cluster);
}
