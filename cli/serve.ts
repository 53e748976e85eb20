import { natsEndpoint } from "../libs/bus/nats.js";
import { withPins, type Pins } from "../libs/platform/pinned.js";
import { hostServices, type HostOptions } from "../libs/runtime/host/host.js";
import { startService, type Hosting, type Running } from "../libs/runtime/host/hosted.js";
import { createLogger, openLogOutput } from "../libs/runtime/host/logger.js";
import type { Service } from "../libs/runtime/host/service.js";
import { SupervisedThread } from "../libs/runtime/host/thread/supervised-thread.js";
import { addressFrom } from "./address.js";
import type { ServiceFlags } from "./flags.js";

interface ServeOptions {
  /** The services need no key for Secrets. */
  readonly offBus?: boolean;
  /** Also run the reconciler, in a thread of its own. It stops first, since a draining worker still needs its writer. */
  readonly reconciler?: boolean;
}

/**
 * Loads the configuration and runs services until they are told to stop. `load` gives those of the main thread. Without
 * any, the author's modules are evaluated only in the reconciler's.
 */
export async function serve(
  flags: ServiceFlags,
  load: (() => Promise<Record<string, Service>>) | undefined,
  { offBus = false, reconciler = false }: ServeOptions = {},
): Promise<void> {
  const { host, port, logLevel } = flags;
  const busEndpoint = natsEndpoint(addressFrom(flags));
  const pins: Pins = new Map();
  const setup = load && (await withPins(pins, async () => (await import("./setup.js")).loadSetup(flags, offBus)));
  const output = await openLogOutput();
  const entry = new URL("reconciler-thread.js", import.meta.url);
  const thread = reconciler
    ? new SupervisedThread({ service: "reconciler", entry, flags, pins, busEndpoint, logLevel, output })
    : undefined;
  const [outline, own] = await Promise.all([thread?.loaded(), load?.()]);

  const services: Record<string, (hosting: Hosting) => Running> = {};
  if (thread) services.reconciler = (hosting) => thread.start(hosting);
  for (const [name, service] of Object.entries(own ?? {}))
    if (setup) services[name] = (hosting) => startService(service, setup, hosting);
  const config = (setup?.config ?? outline) as HostOptions["config"];
  await hostServices(services, { config, host, port, threaded: reconciler, log: await createLogger(logLevel, output) });
}
