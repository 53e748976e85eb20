import type { Command } from "commander";
import type { Cluster } from "../libs/cluster/cluster.js";
import type { Connect } from "../libs/cluster/fleet-secrets.js";
import type { Service, ServiceContext } from "../libs/runtime/host/service.js";
import { withServiceFlags, type ServiceFlags } from "./flags.js";

/**
 * Gives a service a client for each cluster. The client is imported here, so that a process that runs only the
 * reconciler loads no code that could reach a cluster.
 */
async function withClusters(
  service: (context: ServiceContext, clusters: Cluster[], connect: Connect) => Promise<void>,
): Promise<Service> {
  const { fleetConnector, KubeClient } = await import("../libs/cluster/client.js");
  return async (context) => {
    const { config, metrics } = context;
    await service(
      context,
      [...config.clusters].map(([name, settings]) => new KubeClient(name, settings, metrics)),
      fleetConnector(metrics),
    );
  };
}

// The services of the main thread, in the order in which `run` stops them.
const LOADERS = {
  writer: async (): Promise<Service> => withClusters((await import("../services/writer/writer.js")).writer),
  watcher: async (): Promise<Service> => withClusters((await import("../services/watcher/watcher.js")).watcher),
};
type Name = keyof typeof LOADERS | "reconciler";

const DRY_RUN = [
  "--dry-run",
  "only shadow the live workers with this code, and log where it would decide otherwise",
] as const;

async function start(names: readonly Name[], flags: ServiceFlags & { readonly dryRun?: boolean }): Promise<void> {
  const { serve } = await import("./serve.js");
  if (flags.dryRun)
    return serve(flags, async () => ({ "dry-run": (await import("../services/dry-run/dry-run.js")).dryRun }));
  const own = names.filter((name) => name !== "reconciler");
  const load = async (): Promise<Record<string, Service>> =>
    Object.fromEntries(await Promise.all(own.map(async (name) => [name, await LOADERS[name]()] as const)));
  await serve(flags, own.length > 0 ? load : undefined, { reconciler: names.includes("reconciler") });
}

export function addPipelineCommands(program: Command): void {
  const add = (command: string, port: number, description: string, names: readonly Name[]): Command =>
    withServiceFlags(program.command(command).description(description), port).action((flags: ServiceFlags) =>
      start(names, flags),
    );

  add("run", 8080, "run the watcher, the reconciler and the writer in one process", [
    "reconciler",
    "writer",
    "watcher",
  ]).option(...DRY_RUN);
  add("watcher", 8081, "publish the clusters' changes to the log", ["watcher"]);
  add("reconciler", 8082, "run the controllers on the log; needs no cluster", ["reconciler"]).option(...DRY_RUN);
  add("writer", 8083, "apply the controllers' decisions to the clusters", ["writer"]);
}
