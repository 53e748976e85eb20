import { requireInstallation } from "../../libs/bus/provision.js";
import { watchForSilence } from "../../libs/bus/silence.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { stayOnBus } from "../../libs/runtime/host/stay-on-bus.js";
import { Findings } from "./findings.js";
import { shadow, type Place } from "./shadow.js";

const TOPIC = "an answer from the bus";

/** Shadows the live workers with other code. It only reads: it is no member, creates no stream and publishes nothing. */
export async function dryRun(context: ServiceContext): Promise<void> {
  const { readiness } = context;
  const findings = new Findings(context);
  const place: Place = {};
  await stayOnBus(context, { role: "dry run" }, async (bus, ready) => {
    await requireInstallation(bus);
    watchForSilence(bus, bus.signal, (problem) =>
      problem === undefined ? readiness.clear(TOPIC) : readiness.fail(TOPIC, `Waiting for the bus. ${problem}`),
    ).catch((error: unknown) => bus.close(error));
    await shadow(bus, context, findings, place, () => {
      ready();
      context.log.info("Shadowing the live runs. Nothing is written, and no effect is executed");
    });
  });
  findings.summarize();
}
