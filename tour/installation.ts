import { fileURLToPath } from "node:url";
import { loadConfig } from "../libs/runtime/config/config.js";
import { crdsFor } from "../libs/tooling/manifests/crds.js";
import { startReckon, startStack, type LocalStack, type ReckonProcess } from "../libs/tooling/stack/index.js";
import { backdrop } from "./objects.js";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const CONFIG = "examples/tour/reckon.yaml";

export interface Installation {
  readonly stack: LocalStack;
  readonly name: string;
  readonly services: ReadonlyMap<string, ReckonProcess>;
  readonly consoleUrl: string;
  stop(): Promise<void>;
}

/** The servers and the five services, each a process of its own. If it fails, the stack's watchdog cleans up. */
export async function startInstallation(): Promise<Installation> {
  const config = await loadConfig(ROOT + CONFIG);
  const crds = crdsFor(config, { upstream: true });
  const stack = await startStack({ kube: { crds, controllerManager: "if-available" } });
  console.log(`   etcd, kube-apiserver (${stack.kube.url}) and nats-server (${stack.nats.url}) are up`);

  const start = (service: string, ...flags: string[]): [string, ReckonProcess] => [
    service,
    startReckon([service, "--config", CONFIG, "--port", "0", ...flags], { env: stack.env, cwd: ROOT }),
  ];
  const [, web] = start("console");
  const services = new Map([
    start("watcher"),
    start("reconciler"),
    start("writer"),
    start("webhook", "--tls-port", "0"),
    ["console", web],
  ]);
  await Promise.all([stack.kube.api.apply(backdrop), ...[...services.values()].map((one) => one.ready())]);
  console.log(`   ${[...services.keys()].join(", ")} are ready, each in a process of its own`);

  return {
    stack,
    name: config.name,
    services,
    consoleUrl: await web.url(),
    async stop() {
      await Promise.all([...services.values()].map((one) => one.stop()));
      await stack.stop();
    },
  };
}
