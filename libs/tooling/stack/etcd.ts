import { randomUUID } from "node:crypto";
import { cp, rm } from "node:fs/promises";
import { join } from "node:path";
import { LOOPBACK, freePort, retryIfPortTaken } from "./ports.js";
import type { LocalProcess } from "./process.js";
import { fetchJson, startServer } from "./server.js";

export interface LocalEtcd {
  readonly url: string;
  readonly process: LocalProcess;
  /** Makes every revision handed out so far too old to watch from. */
  compact(): Promise<void>;
  /** Copies the data, for which the server restarts. The function that it returns puts the copy back. */
  backUp(): Promise<() => Promise<void>>;
  stop(): Promise<unknown>;
}

const QUOTA_BYTES = 8 * 1024 ** 3;

export function startEtcd(program: string, dir: string): Promise<LocalEtcd> {
  return retryIfPortTaken(async () => {
    const name = `etcd-${randomUUID()}`;
    const url = `http://${LOOPBACK}:${await freePort()}`;
    const peerUrl = `http://${LOOPBACK}:${await freePort()}`;
    const data = join(dir, name);
    const args = [
      `--name=${name}`,
      `--data-dir=${data}`,
      `--listen-client-urls=${url}`,
      `--advertise-client-urls=${url}`,
      `--listen-peer-urls=${peerUrl}`,
      `--initial-advertise-peer-urls=${peerUrl}`,
      `--initial-cluster=${name}=${peerUrl}`,
      `--quota-backend-bytes=${QUOTA_BYTES}`,
      "--unsafe-no-fsync",
      "--log-level=warn",
      // A lone member still waits out an election before it serves.
      "--heartbeat-interval=20",
      "--election-timeout=100",
    ];
    // The name tells this server from another one that took the port.
    const isReady = async (): Promise<boolean> =>
      (await fetchJson<{ members: { name: string }[] }>(`${url}/v3/cluster/member/list`, {})).members[0]?.name === name;
    // etcd reads every ETCD_ variable as a flag.
    const inherited = Object.keys(process.env).filter((variable) => variable.startsWith("ETCD_"));
    const env = Object.fromEntries(inherited.map((variable) => [variable, undefined]));
    let server = await startServer(program, args, isReady, { env });
    const whileDown = async (work: () => Promise<void>): Promise<void> => {
      await server.stop();
      await work();
      server = await startServer(program, args, isReady, { env });
    };

    const advance = (): Promise<{ header: { revision: string } }> =>
      fetchJson(`${url}/v3/kv/put`, { key: btoa("/local-stack/compaction") });
    return {
      url,
      get process() {
        return server;
      },
      stop: () => server.kill(),
      async backUp() {
        const copy = join(dir, `backup-${randomUUID()}`);
        await whileDown(() => cp(data, copy, { recursive: true }));
        return () => whileDown(() => rm(data, { recursive: true }).then(() => cp(copy, data, { recursive: true })));
      },
      async compact() {
        // A watch from revision N starts at N + 1, and fails only if that is compacted away. So two writes move the
        // revision on, and the compaction is at the second.
        await advance();
        await fetchJson(`${url}/v3/kv/compaction`, { revision: (await advance()).header.revision });
      },
    };
  });
}
