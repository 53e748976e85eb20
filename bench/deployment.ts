// The Endpoints job as it is run in production, where one process can take over from another.
import { join } from "node:path";
import { connectToKube } from "../libs/tooling/stack/kube-request.js";
import { freePort, startProcess, waitFor, type LocalProcess } from "../libs/tooling/stack/index.js";
import { sumOfSamples } from "../libs/tooling/stack/metrics.js";
import { LOOPBACK } from "../libs/tooling/stack/ports.js";
import type { Cluster } from "./cluster.js";
import { goCommand } from "./contestants.js";
import { Installation, PATIENTLY } from "./installation.js";

export interface Deployment {
  /** Starts everything that the job needs, with one process that runs the controller. */
  launch(): Promise<void>;
  /** Waits until it is at work, and has made this many runs since its launch. */
  hasRun(count: number): Promise<void>;
  runs(): Promise<number>;
  /** Starts a further process that runs the controller, and waits until it could take over. */
  addSpare(): Promise<void>;
  /** The oldest process that runs the controller. It has work. */
  readonly active: LocalProcess;
  readonly processes: readonly LocalProcess[];
  /** Ends the processes, and keeps what a restart would find. */
  pause(): Promise<void>;
  stop(): Promise<void>;
}

export async function deployReckon(cluster: Cluster, profile: string | undefined): Promise<Deployment> {
  const reckon = await Installation.create(cluster, { controller: "endpoints", label: "rival", profile });
  return {
    launch: async () => reckon.launchAll(),
    hasRun: (count) => reckon.hasRun(count),
    runs: () => reckon.runs(),
    addSpare() {
      reckon.launch("reconciler");
      return reckon.ready();
    },
    get active() {
      return reckon.services.reconciler;
    },
    get processes() {
      return [...reckon.running(), reckon.nats.process];
    },
    pause: () => reckon.stopServices(),
    stop: () => reckon.stop(),
  };
}

const LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";

/** kube-controller-manager with leader election, at its default settings. */
export async function deployGo(cluster: Cluster): Promise<Deployment> {
  const { dir, caPem, token, request } = cluster.kube;
  const [path, flags] = await goCommand(cluster, "endpoints");
  const started: { child: LocalProcess; port: number }[] = [];
  const running = (): typeof started => started.filter(({ child }) => child.running);

  async function start(): Promise<LocalProcess> {
    const port = await freePort();
    const child = startProcess(path, [
      ...flags,
      `--bind-address=${LOOPBACK}`,
      `--secure-port=${port}`,
      `--tls-cert-file=${join(dir, "server.crt")}`,
      `--tls-private-key-file=${join(dir, "server.key")}`,
      "--authorization-always-allow-paths=/metrics",
    ]);
    started.push({ child, port });
    return child;
  }

  function leader(): (typeof started)[number] {
    const [first] = running();
    if (first) return first;
    throw new Error(`No kube-controller-manager runs:\n${started.at(-1)?.child.tail()}`);
  }

  async function metric(name: string): Promise<number> {
    const server = connectToKube(`https://${LOOPBACK}:${leader().port}`, caPem, token);
    const { body } = await server.request<string>("GET", "/metrics").finally(server.close);
    return sumOfSamples(body, name, { name: "endpoint" });
  }
  const runs = (): Promise<number> => metric("workqueue_work_duration_seconds_count");

  /** The lease goes too, so that a start is timed without the wait for it, which a takeover shows. */
  async function stop(): Promise<void> {
    await Promise.all(running().map(({ child }) => child.stop()));
    await request("DELETE", LEASE);
  }

  return {
    launch: async () => void (await start()),
    async hasRun(count) {
      const isDone = async (): Promise<boolean> => (await runs()) >= count && (await metric("workqueue_depth")) === 0;
      await waitFor("every object's sync", isDone, PATIENTLY);
    },
    runs,
    addSpare: async () => void (await (await start()).waitForLine(/attempting to acquire leader lease/i)),
    get active() {
      return leader().child;
    },
    get processes() {
      return running().map(({ child }) => child);
    },
    pause: stop,
    stop,
  };
}
