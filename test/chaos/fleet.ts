import { createWriteStream, writeFileSync, type WriteStream } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import {
  startProxy,
  startReckon,
  type LocalProxy,
  type LocalStack,
  type ReckonProcess,
} from "../../libs/tooling/stack/index.js";
import { describeExit } from "../../libs/tooling/stack/process.js";
import { SERVICES, type ServiceName } from "./schedule.js";

export const INSTALLATION = "chaos";
const REPLICAS = { watcher: 2, reconciler: 3, writer: 2 };

/** One replica's place, with its own links to the two servers. Its processes come and go. */
export interface Replica {
  readonly name: string;
  readonly service: ServiceName;
  readonly toApi: LocalProxy;
  readonly toNats: LocalProxy;
  readonly log: WriteStream;
  process?: ReckonProcess;
}

const controller = (name: string): string => fileURLToPath(new URL(`controllers/${name}.js`, import.meta.url));

/** The installation under test: 2 watchers, 3 workers and 2 writers. */
export class Fleet {
  /** Processes that ended without being told to. */
  readonly crashes: string[] = [];
  /** The setting that a deploy changes. */
  release = 1;
  readonly #expected = new Set<ReckonProcess>();

  static async start(stack: LocalStack, logDir: string): Promise<Fleet> {
    const replicas: Replica[] = [];
    for (const service of SERVICES) {
      for (let index = 1; index <= REPLICAS[service]; index++) {
        const name = `${service}-${index}`;
        const [toApi, toNats] = [await startProxy(stack.kube.port), await startProxy(stack.nats.port)];
        replicas.push({ name, service, toApi, toNats, log: createWriteStream(join(logDir, `${name}.log`)) });
      }
    }
    const fleet = new Fleet(stack, replicas);
    for (const replica of replicas) fleet.launch(replica);
    return fleet;
  }

  private constructor(
    private readonly stack: LocalStack,
    readonly replicas: readonly Replica[],
  ) {}

  of(service: ServiceName): Replica[] {
    return this.replicas.filter((replica) => replica.service === service);
  }

  /** Starts a process of the current release in this place. */
  launch(replica: Replica): ReckonProcess {
    const { name, service, toApi, toNats, log } = replica;
    const KUBECONFIG = this.stack.kube.kubeconfigFor({ server: `https://127.0.0.1:${toApi.port}` });
    const child = startReckon([service, "--config", this.#writeConfig(name), "--port", "0", "--log-level", "debug"], {
      env: { NATS_URL: `nats://127.0.0.1:${toNats.port}`, ...(service !== "reconciler" && { KUBECONFIG }) },
      onLine: (line) => log.write(`${line}\n`),
      maxOutputChars: 200_000,
    });
    this.#expected.add(child);
    // The address is in an early line, which a long log would drop.
    child.url().catch(() => undefined);
    void child.exited.then((exit) => {
      if (this.#expected.delete(child)) this.crashes.push(`${name} ${describeExit(exit)}:\n${child.tail(8)}`);
    });
    return (replica.process = child);
  }

  async end(child: ReckonProcess | undefined, how: "kill" | "stop"): Promise<void> {
    if (!child) return;
    this.#expected.delete(child);
    await child[how]();
  }

  /** Why replicas are not ready. */
  async problems(): Promise<string[]> {
    const ask = async ({ name, process }: Replica): Promise<string[]> =>
      ((await process?.problems().catch(() => undefined)) ?? ["it does not answer"]).map(
        (problem) => `${name}: ${problem}`,
      );
    return (await Promise.all(this.replicas.map(ask))).flat();
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#expected].map((child) => this.end(child, "kill")));
    for (const { toApi, toNats, log } of this.replicas) {
      await Promise.all([toApi.stop(), toNats.stop(), new Promise((resolve) => log.end(resolve))]);
    }
  }

  #writeConfig(replica: string): string {
    const path = join(this.stack.dir, `${replica}-${this.release}.yaml`);
    const controllers = [
      { use: controller("widget"), settings: { release: this.release } },
      { use: controller("alarm") },
      { use: controller("role") },
    ];
    writeFileSync(
      path,
      JSON.stringify({
        name: INSTALLATION,
        controllers,
        historyWindow: "3s",
        watchTimeout: "3s",
        bus: { maxBytes: "32Mi" },
      }),
    );
    return path;
  }
}
