// Compose, on a copy of this checkout that belongs to another user and that nobody else can read.
import { randomBytes } from "node:crypto";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse, stringify } from "yaml";
import { freePort, scratchFolder } from "../../../libs/tooling/stack/index.js";
import { condaProgram } from "../../support/conda.js";
import { ROOT } from "../../support/package.js";
import { run } from "./command.js";
import { engine } from "./engine.js";
import { makePrivate, publishedImage, reckonImage } from "./images.js";
import { type ComposeHost, startPodmanHost } from "./podman-host.js";

export interface Container {
  readonly ID: string;
  readonly Service: string;
  readonly State: string;
  readonly Health: string;
  readonly ExitCode: number;
}

export interface ComposeStack {
  readonly checkout: string;
  /** On 127.0.0.1. */
  readonly ports: Record<"kube" | "nats" | "console", number>;
  compose(...args: string[]): Promise<string>;
  /** Returns once every service runs and every health check has passed. */
  up(...args: string[]): Promise<void>;
  containers(): Promise<Container[]>;
  diagnostics(): Promise<string>;
  stop(): Promise<void>;
}

/** Neither root nor the services' user. */
export const CHECKOUT_OWNER = process.getuid?.() || 4321;
export const COMPOSE_FILE = parse(readFileSync(join(ROOT, "docker-compose.yml"), "utf8"), { merge: true }) as {
  services: Record<string, { image?: string; healthcheck?: object; restart?: string }>;
};

const DOCKER: ComposeHost = { env: {}, reach: async () => {}, stop: async () => {} };

/** All that the tests change in the file: each service names the image that was built, pulled or made for it. */
async function imagesOverride(): Promise<string> {
  const built = await reckonImage();
  const services: Record<string, { image: string }> = {};
  for (const [name, { image }] of Object.entries(COMPOSE_FILE.services))
    services[name] = { image: image ? await publishedImage(image) : built };
  return stringify({ services });
}

export async function startCompose(): Promise<ComposeStack> {
  const program = await condaProgram("docker-compose", "docker-compose");
  const scratch = scratchFolder("reckon-checkout");
  const checkout = scratch.path;
  for (const path of ["docker-compose.yml", "docker-compose.cluster.yml", "deploy"])
    cpSync(join(ROOT, path), join(checkout, path), { recursive: true });
  writeFileSync(join(checkout, "docker-compose.override.yml"), await imagesOverride());
  await makePrivate(checkout);
  await run("chown", ["-R", `${CHECKOUT_OWNER}`, checkout]);

  const host = (await engine()).name === "docker" ? DOCKER : await startPodmanHost();
  const ports = { kube: await freePort(), nats: await freePort(), console: await freePort() };
  for (const port of Object.values(ports)) await host.reach(port);
  const env = {
    ...host.env,
    // Its own name keeps it away from the containers and volumes of a stack that is in use.
    COMPOSE_PROJECT_NAME: `reckon-test-${randomBytes(4).toString("hex")}`,
    COMPOSE_FILE: undefined,
    RECKON_PROJECT: undefined,
    RECKON_KUBECONFIG: undefined,
    RECKON_KUBE_PORT: `${ports.kube}`,
    RECKON_NATS_PORT: `${ports.nats}`,
    RECKON_CONSOLE_PORT: `${ports.console}`,
  };
  const compose = (...args: string[]): Promise<string> => run(program, args, { cwd: checkout, env });
  return {
    checkout,
    ports,
    compose,
    async up(...args) {
      await compose("up", "--no-build", "--pull=never", "--wait", "--wait-timeout=300", ...args);
    },
    async containers() {
      const lines = (await compose("ps", "--all", "--format=json")).split("\n").filter(Boolean);
      return lines.map((line) => JSON.parse(line) as Container);
    },
    diagnostics: async () =>
      (await compose("ps", "--all").catch(String)) + (await compose("logs", "--tail=15").catch(String)),
    async stop() {
      // Podman's containers end with their sandbox.
      if (host === DOCKER) await compose("down", "--volumes");
      await host.stop();
      await scratch.remove();
    },
  };
}
