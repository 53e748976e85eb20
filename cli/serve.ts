import { natsEndpoint } from "../libs/bus/nats.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { loadConfig, type Config } from "../libs/runtime/config/config.js";
import { hostServices } from "../libs/runtime/host/host.js";
import { createLogger } from "../libs/runtime/host/logger.js";
import type { Service } from "../libs/runtime/host/service.js";
import { addressFrom, keyringFrom } from "./connect.js";
import type { ServiceFlags } from "./flags.js";

/** Loads the configuration and runs services until they are told to stop. `offBus` ones need no key for Secrets. */
export async function serve(
  flags: ServiceFlags,
  load: (config: Config) => Promise<Record<string, Service>>,
  { offBus = false } = {},
): Promise<void> {
  const [address, keyring] = [addressFrom(flags), keyringFrom(flags)];
  const config = await loadConfig(flags.config);
  const sensitive = config.plans.find((plan) => plan.sensitive);
  if (sensitive && !offBus && keyring.currentId === undefined) {
    throw new UsageError(
      `${flags.config}: the controller "${sensitive.name}" touches Secrets, which are stored only encrypted, and there is no key.\n` +
        "Make one with `reckon keygen > reckon.key`, and give it to every service with --key-file or RECKON_KEY.",
    );
  }
  const services = await load(config);
  await hostServices(services, {
    config,
    busEndpoint: natsEndpoint(address),
    keyring,
    host: flags.host,
    port: flags.port,
    log: await createLogger(flags.logLevel),
  });
}
