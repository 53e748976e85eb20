import { isIPv6 } from "node:net";
import { setFlagsFromString } from "node:v8";
import type { Config } from "../config/config.js";
import { logStrays, type Hosting, type Running } from "./hosted.js";
import type { Logger } from "./logger.js";
import { createRegistry, familiesOf, formatFamilies, mergeFamilies } from "./metric-families.js";
import { createProbeServer, listen } from "./probes.js";

export interface HostOptions {
  readonly config: Pick<Config, "name" | "drainTimeoutMs">;
  readonly log: Logger;
  readonly host: string;
  readonly port: number;
  /** One of the services has a thread of its own. The `nodejs_` metrics then describe that thread. */
  readonly threaded: boolean;
}

/** Beyond the drain timeout: how long stopping may take before the process gives up on the bus. */
const STOP_GRACE_MS = 10_000;
/** V8's settings, unless node was started with a flag that matches. */
const ENGINE_FLAGS = {
  // Where memory is plentiful, V8 lets a heap grow to four times what is alive before it collects.
  "--heap-growing-percent=50": /heap.growing.percent/,
  // Inlining makes compiling cost more than it saves in a new process, and saves nothing measurable in a warm one.
  "--no-turbo-inlining": /turbo.inlining/,
};

/** Runs services in this process, with their probes, until SIGTERM or SIGINT. They stop in the order given. */
export async function hostServices(
  services: Readonly<Record<string, (hosting: Hosting) => Running>>,
  options: HostOptions,
): Promise<void> {
  const { log, host, config } = options;
  for (const [flag, own] of Object.entries(ENGINE_FLAGS)) {
    if (!process.execArgv.some((given) => own.test(given))) setFlagsFromString(flag);
  }
  const metrics = createRegistry(options.threaded ? "nodejs_" : undefined);

  let hosted: (Running & { readonly name: string; readonly stop: AbortController })[] = [];
  let draining = false;
  const problems = (): string[] =>
    draining ? ["Draining"] : hosted.flatMap((one) => one.problems().map((problem) => `${one.name}: ${problem}`));
  const scrape = async (): Promise<string> => {
    const families = await Promise.all([familiesOf(metrics), ...hosted.map(async (one) => one.families?.() ?? [])]);
    return formatFamilies(mergeFamilies(families.flat()));
  };
  const server = createProbeServer(problems, { contentType: metrics.contentType, metrics: scrape });
  const port = await listen(server, host, options.port);

  const signalled = new Promise<void>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => resolve());
  });
  logStrays(log);
  log.info(
    {
      port,
      url: `http://${isIPv6(host) ? `[${host}]` : host}:${port}`,
      installation: config.name,
      services: Object.keys(services),
    },
    "Serving /healthz, /readyz and /metrics",
  );

  hosted = Object.entries(services).map(([name, start]) => {
    const stop = new AbortController();
    return { name, stop, ...start({ log: log.child({ service: name }), metrics, stopping: stop.signal }) };
  });
  try {
    await Promise.race([signalled, ...hosted.map(({ done }) => done)]);
    draining = true;
    log.info("Draining");
    const giveUp = setTimeout(() => process.exit(1), config.drainTimeoutMs + STOP_GRACE_MS);
    for (const { stop, done } of hosted) {
      stop.abort();
      await done;
    }
    clearTimeout(giveUp);
    log.info("Stopped");
  } finally {
    server.close();
  }
}
