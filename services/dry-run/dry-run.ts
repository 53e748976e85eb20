import { Bus } from "../../libs/bus/bus.js";
import { BusError } from "../../libs/bus/errors.js";
import { MissingKeyError } from "../../libs/bus/keyring.js";
import { requireInstallation } from "../../libs/bus/provision.js";
import { pause } from "../../libs/platform/abort.js";
import { messageOf } from "../../libs/platform/error-message.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { Findings } from "./findings.js";
import { shadow, type Place } from "./shadow.js";

const TOPIC = "the bus";
const RETRY_MS = 1000;

/** Shadows the live workers with other code. It only reads: it is no member, creates no stream and publishes nothing. */
export async function dryRun(context: ServiceContext): Promise<void> {
  const { config, address, keyring, log, readiness, stopping } = context;
  const findings = new Findings(context);
  const place: Place = {};
  while (!stopping.aborted) {
    let bus: Bus | undefined;
    try {
      bus = await Bus.open({
        address,
        keyring,
        installation: config.name,
        clientName: `reckon ${config.name} dry run`,
      });
      await requireInstallation(bus);
      await shadow(bus, context, findings, place, () => {
        readiness.clear(TOPIC);
        readiness.reset(TOPIC);
        log.info("Shadowing the live runs. Nothing is written, and no effect is executed");
      });
    } catch (error) {
      if (!(error instanceof BusError || error instanceof MissingKeyError))
        log.error({ err: error }, "Unexpected failure");
      readiness.fail(TOPIC, `Waiting for the bus. ${messageOf(error)}`);
      await pause(RETRY_MS, stopping);
    } finally {
      bus?.close();
    }
  }
  findings.summarize();
}
