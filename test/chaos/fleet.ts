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
import { startSlowLink, type SlowLink } from "./slow-link.js";

export const INSTALLATION = "chaos";
export const MAX_BYTES = 32 * 1024 * 1024;
const REPLICAS = { watcher: 2, reconciler: 3, writer: 2 };
/** So that a key that exhausts memory soon has. */
const HEAP_LIMIT = "--max-old-space-size=512";

/** One replica's place, with its own links to the servers. Its processes come and go. */
export interface Replica {
  readonly name: string;
  readonly service: ServiceName;
  readonly toApi: LocalProxy;
  readonly toNats: LocalProxy;
  /** To the cluster `remote`, which is the same API server under another name. */
  readonly toRemote: LocalProxy;
  readonly log: WriteStream;
  process?: ReckonProcess;
}

export interface FleetOptions {
  readonly logDir: string;
  /** Adds the controllers and the link that only drills need. */
  readonly drills: boolean;
  /** The `reckon` command of another build, to start with. */
  readonly main?: string;
}

const beside = (path: string): string => fileURLToPath(new URL(path, import.meta.url));
const controller = (name: string): string => beside(`controllers/${name}.js`);

/** The installation under test: 2 watchers, 3 workers and 2 writers. */
export class Fleet {
  /** Processes that ended without being told to. */
  readonly crashes: string[] = [];
  /** Set while a drill kills processes from within. One that ends is then started again, as Kubernetes would. */
  restarts = false;
  /** The setting that a deploy changes. */
  release = 1;
  /** More settings for the controller `chore`. */
  chore: { readonly selector?: string; readonly broken?: boolean } = {};
  /** The `reckon` command of another build, if processes are to run that. */
  main: string | undefined;
  readonly #expected = new Set<ReckonProcess>();
  #launches = 0;

  static async start(stack: LocalStack, options: FleetOptions): Promise<Fleet> {
    const slowLink = options.drills ? await startSlowLink(stack.kube.port) : undefined;
    const replicas: Replica[] = [];
    for (const service of SERVICES) {
      for (let index = 1; index <= REPLICAS[service]; index++) {
        const name = `${service}-${index}`;
        replicas.push({
          name,
          service,
          toApi: await startProxy((service === "watcher" && slowLink ? slowLink : stack.kube).port),
          toNats: await startProxy(stack.nats.port),
          toRemote: await startProxy(stack.kube.port),
          log: createWriteStream(join(options.logDir, `${name}.log`)),
        });
      }
    }
    const fleet = new Fleet(stack, options, replicas, slowLink);
    for (const replica of replicas) fleet.launch(replica);
    return fleet;
  }

  private constructor(
    private readonly stack: LocalStack,
    readonly options: FleetOptions,
    readonly replicas: readonly Replica[],
    /** Between the watchers and the API server. */
    readonly slowLink: SlowLink | undefined,
  ) {
    this.main = options.main;
  }

  of(service: ServiceName): Replica[] {
    return this.replicas.filter((replica) => replica.service === service);
  }

  /** Starts a process of the current release in this place. */
  launch(replica: Replica): ReckonProcess {
    return (replica.process = this.launchBeside(replica));
  }

  /** The same, but the place stays with the process that has it. */
  launchBeside(replica: Replica): ReckonProcess {
    const { name, service, toApi, toNats, log } = replica;
    const KUBECONFIG = this.#kubeconfigFor(toApi);
    const config = this.#writeConfig(replica);
    const child = startReckon([service, "--config", config, "--port", "0", "--log-level", "debug"], {
      env: { NATS_URL: `nats://127.0.0.1:${toNats.port}`, ...(service !== "reconciler" && { KUBECONFIG }) },
      nodeArgs: [HEAP_LIMIT, ...(this.main ? [beside("other-main.js"), this.main] : [])],
      onLine: (line) => log.write(`${line}\n`),
      maxOutputChars: 200_000,
    });
    this.#expected.add(child);
    // The address is in an early line, which a long log would drop.
    child.url().catch(() => undefined);
    void child.exited.then((exit) => {
      if (!this.#expected.delete(child)) return;
      if (this.restarts) this.launch(replica);
      else this.crashes.push(`${name} ${describeExit(exit)}:\n${child.tail(8)}`);
    });
    return child;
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
    for (const { toApi, toNats, toRemote, log } of this.replicas)
      await Promise.all([toApi.stop(), toNats.stop(), toRemote.stop(), new Promise((resolve) => log.end(resolve))]);
    this.slowLink?.stop();
  }

  #kubeconfigFor({ port }: LocalProxy): string {
    return this.stack.kube.kubeconfigFor({ server: `https://127.0.0.1:${port}` });
  }

  #writeConfig({ name, toRemote }: Replica): string {
    const { release } = this;
    const path = join(this.stack.dir, `${name}-${++this.#launches}.yaml`);
    const use = controller("chore");
    const forDrills = [
      { use, settings: { namespace: "chore", release, ...this.chore } },
      { use, name: "bystander", settings: { namespace: "bystander" } },
      { use, name: "faraway", cluster: "remote", settings: { namespace: "faraway" } },
      { use, name: "errand", settings: { namespace: "errand", errands: true } },
    ];
    const controllers = [
      { use: controller("widget"), settings: { release } },
      { use: controller("alarm") },
      { use: controller("role") },
      ...(this.options.drills ? forDrills : []),
    ];
    writeFileSync(
      path,
      JSON.stringify({
        name: INSTALLATION,
        clusters: { remote: { kubeconfig: this.#kubeconfigFor(toRemote) } },
        controllers,
        historyWindow: "3s",
        watchTimeout: "3s",
        bus: { maxBytes: MAX_BYTES },
      }),
    );
    return path;
  }
}
