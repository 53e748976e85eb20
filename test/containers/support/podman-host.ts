// A podman in a sandbox, which Compose takes for a Docker engine.
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { succeeds } from "./command.js";
import { waitOn } from "./daemons.js";
import { PODMAN_STORE } from "./engine.js";
import { NETWORKS, setUpNetwork } from "./network.js";
import { type Sandbox, startSandbox } from "./sandbox.js";
import { systemPrograms } from "./system.js";

export interface ComposeHost {
  /** The variables that lead Compose to the engine. */
  readonly env: Record<string, string>;
  /** Makes a port that a container publishes on 127.0.0.1 reachable there from the test. */
  reach(port: number): Promise<unknown>;
  stop(): Promise<void>;
}

const CHECK_INTERVAL_MS = 1_000;

/** It sees the cached images, and cannot change them. */
function configure({ dir }: Sandbox): Record<string, string> {
  const env = { CONTAINERS_CONF: join(dir, "containers.conf"), CONTAINERS_STORAGE_CONF: join(dir, "storage.conf") };
  const containers = `[containers]
default_ulimits = ["nofile=16384:16384", "nproc=4096:4096"]
log_driver = "k8s-file"
[network]
network_backend = "netavark"
network_config_dir = "${dir}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
`;
  const storage = `[storage]
driver = "overlay"
graphroot = "${dir}/storage"
runroot = "/run/containers/storage"
options = { additionalimagestores = ["${PODMAN_STORE}"] }
`;
  writeFileSync(env.CONTAINERS_CONF, containers);
  writeFileSync(env.CONTAINERS_STORAGE_CONF, storage);
  return env;
}

/** Podman leaves health checks to systemd, which the sandbox lacks. This runs each until it has passed. */
async function runHealthChecks(podman: (...args: string[]) => Promise<string>, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    const waiting = await podman("ps", "--quiet", "--filter=health=starting", "--filter=health=unhealthy").catch(
      () => "",
    );
    for (const id of waiting.split("\n").filter(Boolean)) await succeeds(podman("healthcheck", "run", id));
    await sleep(CHECK_INTERVAL_MS);
  }
}

export async function startPodmanHost(): Promise<ComposeHost> {
  const { podman } = systemPrograms("podman", "runc", "netavark", "aardvark-dns", "catatonit", "iptables");
  const sandbox = await startSandbox();
  const env = configure(sandbox);
  const socket = join(sandbox.dir, "podman.sock");
  try {
    await setUpNetwork(sandbox, NETWORKS.IPv4);
    const service = sandbox.start(podman, ["system", "service", "--time=0", `unix://${socket}`], { env });
    await waitOn([service], "podman", async () => existsSync(socket));
  } catch (error) {
    await sandbox.stop();
    throw error;
  }
  const stopping = new AbortController();
  const checking = runHealthChecks((...args) => sandbox.run(podman, args, { env }), stopping.signal);
  return {
    env: { DOCKER_HOST: `unix://${socket}` },
    reach: (port) => sandbox.expose("127.0.0.1", port, port),
    async stop() {
      stopping.abort();
      await checking;
      await sandbox.stop();
    },
  };
}
