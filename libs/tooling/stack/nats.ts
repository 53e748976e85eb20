import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { LOOPBACK, freePort, retryIfPortTaken } from "./ports.js";
import type { LocalProcess } from "./process.js";
import { type Progress, findPrograms } from "./programs/find.js";
import { allOrNone, fetchJson, inTurn, startServer } from "./server.js";
import { waitFor } from "./wait.js";
import { scratchFolder } from "./watchdog.js";

export interface NatsOptions {
  /** More configuration text: authorization, tls, max_payload. */
  config?: string;
  /** More text for the `jetstream` block, such as `max_file_store: 10MB`. */
  jetstreamConfig?: string;
  onProgress?: Progress;
}

export interface LocalNats {
  /** The server's name, as JetStream reports a leader. */
  readonly name: string;
  readonly url: string;
  readonly port: number;
  readonly storeDir: string;
  readonly monitorUrl: string;
  /** The latest nats-server process. */
  readonly process: LocalProcess;
  /** SIGKILL. Keeps the store. */
  kill(): Promise<void>;
  /** A graceful exit. Keeps the store. */
  shutDown(): Promise<void>;
  /** Starts again on the same port and store, with the same configuration but for `changes`. */
  start(changes?: Pick<NatsOptions, "config" | "jetstreamConfig">): Promise<void>;
  /** Ends the server and removes the store. */
  stop(): Promise<void>;
}

export interface LocalNatsCluster {
  readonly nodes: readonly LocalNats[];
  /** Every node's URL, joined by commas. */
  readonly url: string;
  /** Waits until the running nodes agree on a running JetStream meta leader, and returns it. */
  leader(): Promise<LocalNats>;
  stop(): Promise<void>;
}

async function startNode(program: string, options: NatsOptions, clusterBlock = ""): Promise<LocalNats> {
  const [port, monitorPort] = [await freePort(), await freePort()];
  const folder = scratchFolder("reckon-nats");
  const name = `nats-${randomUUID().slice(0, 8)}`;
  const storeDir = join(folder.path, "store");
  const configPath = join(folder.path, "nats.conf");
  const monitorUrl = `http://${LOOPBACK}:${monitorPort}`;

  async function isReady(): Promise<boolean> {
    // The name tells this server from another one that took the port.
    if ((await fetchJson<{ server_name: string }>(`${monitorUrl}/varz`)).server_name !== name) return false;
    // A cluster's node is not healthy without a quorum, which may need the next node to start.
    return Boolean(await fetchJson(`${monitorUrl}/healthz${clusterBlock && "?js-enabled-only=true&js-enabled=true"}`));
  }
  function launch(): Promise<LocalProcess> {
    const config = [
      `server_name: "${name}"`,
      `listen: "${LOOPBACK}:${port}"`,
      `http: "${LOOPBACK}:${monitorPort}"`,
      `jetstream {\nstore_dir: ${JSON.stringify(storeDir)}\n${options.jetstreamConfig ?? ""}\n}`,
      clusterBlock,
      options.config ?? "",
    ];
    writeFileSync(configPath, `${config.join("\n")}\n`, { mode: 0o600 });
    return startServer(program, ["--config", configPath], isReady);
  }

  let server = await launch().catch(async (error: unknown) => {
    await folder.remove();
    throw error;
  });
  let stopped = false;
  const next = inTurn();
  return {
    ...{ name, port, storeDir, monitorUrl },
    url: `nats://${LOOPBACK}:${port}`,
    get process() {
      return server;
    },
    kill: () => next(() => server.kill()),
    shutDown: () => next(() => server.stop()),
    start: (changes) =>
      next(async () => {
        if (stopped) throw new Error("This nats-server was stopped for good, and its store is gone. Use shutDown().");
        if (server.running) return;
        options = { ...options, ...changes };
        server = await launch();
      }),
    stop: () =>
      next(async () => {
        stopped = true;
        await server.kill();
        await folder.remove();
      }),
  };
}

/** Starts a nats-server with JetStream. */
export async function startNats(options: NatsOptions = {}): Promise<LocalNats> {
  const programs = await findPrograms(["nats-server"], options);
  return retryIfPortTaken(() => startNode(programs["nats-server"], options));
}

function waitForLeader(nodes: readonly LocalNats[]): Promise<LocalNats> {
  type Report = { meta_cluster?: { leader?: string; replicas?: { name: string; current: boolean }[] } };
  return waitFor("JetStream to elect a meta leader", async () => {
    const running = nodes.filter((node) => node.process.running);
    const reports = await Promise.all(running.map((node) => fetchJson<Report>(`${node.monitorUrl}/jsz`)));
    const index = running.findIndex(({ name }) => reports.every((report) => report.meta_cluster?.leader === name));
    // Until the leader has heard from a node, it places no stream there.
    const current = reports[index]?.meta_cluster?.replicas?.filter((peer) => peer.current).map((peer) => peer.name);
    return running.every((node, at) => at === index || current?.includes(node.name)) && running[index];
  });
}

/** Starts a JetStream cluster, and waits until it has a meta leader. */
export async function startNatsCluster(size = 3, options: NatsOptions = {}): Promise<LocalNatsCluster> {
  if (!Number.isInteger(size) || size < 2) throw new Error(`A cluster has two or more nodes, not ${size}.`);
  const programs = await findPrograms(["nats-server"], options);
  const nodes = await retryIfPortTaken(async () => {
    const ports = await Promise.all(Array.from({ length: size }, freePort));
    const routes = JSON.stringify(ports.map((port) => `nats://${LOOPBACK}:${port}`));
    const block = (port: number): string =>
      `cluster {\nname: local\nlisten: "${LOOPBACK}:${port}"\nroutes: ${routes}\n}`;
    return allOrNone(ports.map((port) => startNode(programs["nats-server"], options, block(port))));
  });
  const stop = async (): Promise<void> => void (await Promise.all(nodes.map((node) => node.stop())));
  try {
    await waitForLeader(nodes);
  } catch (cause) {
    await stop();
    const logs = nodes.map((node) => `The log of ${node.name} ends:\n${node.process.tail(10)}`);
    throw new Error([(cause as Error).message, ...logs].join("\n"), { cause });
  }
  return { nodes, url: nodes.map((node) => node.url).join(","), leader: () => waitForLeader(nodes), stop };
}
