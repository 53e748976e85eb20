import { natsEndpoint } from "../libs/bus/nats.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { loadConfig } from "../libs/runtime/config/config.js";
import type { Setup } from "../libs/runtime/host/hosted.js";
import { addressFrom } from "./address.js";
import { keyringFrom } from "./connect.js";
import type { ServiceFlags } from "./flags.js";

/** Loads the configuration and the keys. Services that are `offBus` need no key for Secrets. */
export async function loadSetup(flags: ServiceFlags, offBus = false): Promise<Setup> {
  const [address, keyring] = [addressFrom(flags), keyringFrom(flags)];
  const config = await loadConfig(flags.config);
  const sensitive = config.plans.find((plan) => plan.sensitive);
  if (sensitive && !offBus && keyring.currentId === undefined) {
    throw new UsageError(
      `${flags.config}: the controller "${sensitive.name}" touches Secrets, which are stored only encrypted, and there is no key.\n` +
        "Make one with `reckon keygen > reckon.key`, and give it to every service with --key-file or RECKON_KEY.",
    );
  }
  const awaitsCopy = process.env.RECKON_AWAIT_COPY === "true";
  return { config: { ...config, awaitsCopy }, keyring, busEndpoint: natsEndpoint(address) };
}
