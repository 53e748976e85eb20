import { Bus } from "../../bus/bus.js";
import { BusError } from "../../bus/errors.js";
import { MissingKeyError } from "../../bus/keyring.js";
import { keepConnected } from "../../bus/reconnect.js";
import type { StreamOptions } from "../../bus/stream.js";
import { messageOf } from "../../platform/error-message.js";
import type { ServiceContext } from "./service.js";

const TOPIC = "the bus";

/** Keeps a service connected until it stops. From a failure until `use` calls `ready`, `/readyz` gives the reason. */
export function stayOnBus(
  { config, busEndpoint, keyring, platform, log, readiness, stopping }: ServiceContext,
  { role, onUnreadable }: { readonly role: string } & Pick<StreamOptions, "onUnreadable">,
  use: (bus: Bus, ready: () => void) => Promise<void>,
): Promise<void> {
  const options = { keyring, installation: config.name, clientName: `reckon ${config.name} ${role}`, onUnreadable };
  const open = (): Promise<Bus> => Bus.connect(busEndpoint, platform, options);
  const onFailure = (error: unknown): void => {
    if (!(error instanceof BusError || error instanceof MissingKeyError))
      log.error({ err: error }, "Unexpected failure");
    readiness.fail(TOPIC, `Waiting for the bus. ${messageOf(error)}`);
  };
  const ready = (): void => {
    readiness.clear(TOPIC);
    readiness.reset(TOPIC);
  };
  return keepConnected({ open, clock: platform.clock, stopping, onFailure }, (bus) => use(bus, ready));
}
