import { setMaxListeners } from "node:events";
import { setFlagsFromString } from "node:v8";
import { collectDefaultMetrics, Registry } from "prom-client";
import { systemPlatform } from "../../platform/platform.js";
import type { Logger } from "./logger.js";
import { createProbeServer, listen } from "./probes.js";
import { Readiness } from "./readiness.js";
import type { Service, ServiceContext } from "./service.js";

export interface HostOptions extends Pick<ServiceContext, "config" | "busEndpoint" | "keyring"> {
  readonly log: Logger;
  readonly host: string;
  readonly port: number;
}

/** Beyond the drain timeout: how long stopping may take before the process gives up on the bus. */
const STOP_GRACE_MS = 10_000;
const HEAP_GROWTH = "--heap-growing-percent";

/** Runs services in this process, with their probes, until SIGTERM or SIGINT. They stop in the order given. */
export async function hostServices(services: Readonly<Record<string, Service>>, options: HostOptions): Promise<void> {
  const { log, host, config, busEndpoint, keyring } = options;
  // Where memory is plentiful, V8 lets a heap grow to four times what is alive before it collects. No other flag is
  // set: a larger young generation, eager baseline compilation and turning the optimiser off do not raise the rate.
  if (!process.execArgv.some((flag) => flag.startsWith(HEAP_GROWTH))) setFlagsFromString(`${HEAP_GROWTH}=50`);
  const metrics = new Registry();
  // The default resolution of the event loop monitor would wake an idle process a hundred times a second.
  collectDefaultMetrics({ register: metrics, eventLoopMonitoringPrecision: 500 });

  const hosted = Object.entries(services).map(([name, service]) => {
    const serviceLog = log.child({ service: name });
    const stop = new AbortController();
    setMaxListeners(0, stop.signal);
    const readiness = new Readiness(serviceLog, systemPlatform.clock);
    readiness.pending("start", "Starting");
    return {
      name,
      service,
      stop,
      context: {
        config,
        busEndpoint,
        platform: systemPlatform,
        keyring,
        log: serviceLog,
        metrics,
        readiness,
        stopping: stop.signal,
      },
    };
  });
  let draining = false;
  const server = createProbeServer(
    () =>
      draining
        ? ["Draining"]
        : hosted.flatMap(({ name, context }) => context.readiness.problems.map((problem) => `${name}: ${problem}`)),
    metrics,
  );
  const port = await listen(server, host, options.port);

  const signalled = new Promise<void>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => resolve());
  });
  // A controller's stray promise or timer must not take the other keys down with it.
  process.on("unhandledRejection", (err) => log.error({ err }, "A promise was rejected and nothing awaited it"));
  process.on("uncaughtException", (err) => log.error({ err }, "An error was thrown outside any run"));
  log.info(
    { port, url: `http://${host}:${port}`, installation: config.name, services: Object.keys(services) },
    "Serving /healthz, /readyz and /metrics",
  );

  const running = hosted.map(({ service, context }) => service(context));
  try {
    await Promise.race([signalled, ...running]);
    draining = true;
    log.info("Draining");
    const giveUp = setTimeout(() => process.exit(1), config.drainTimeoutMs + STOP_GRACE_MS);
    for (const [index, { stop }] of hosted.entries()) {
      stop.abort();
      await running[index];
    }
    clearTimeout(giveUp);
    log.info("Stopped");
  } finally {
    server.close();
  }
}
