import { setMaxListeners } from "node:events";
import { isIPv6 } from "node:net";
import { collectDefaultMetrics, Registry } from "prom-client";
import type { Keyring } from "../../libs/bus/keyring.js";
import type { BusAddress } from "../../libs/bus/nats.js";
import type { RecordedStreams } from "../../libs/inspect/history/history.js";
import { aborted } from "../../libs/platform/abort.js";
import { systemClock } from "../../libs/platform/clock.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import { listen } from "../../libs/runtime/host/probes.js";
import { Readiness } from "../../libs/runtime/host/readiness.js";
import { createConsoleServer } from "./server.js";
import { keepSession, sessionOn, type Session } from "./session.js";

export interface ConsoleOptions {
  /** A history file, or an installation that need not be there yet. */
  readonly from:
    RecordedStreams | { readonly address: BusAddress; readonly keyring: Keyring; readonly installation: string };
  readonly host: string;
  readonly port: number;
  readonly token: string | undefined;
  readonly log: Logger;
}

const TOPIC = "the bus";

/** Every request under way listens to it. */
function newLoss(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

/** Serves the console until SIGTERM or SIGINT. It is no member of the installation, and stores nothing on the bus. */
export async function runConsole({ from, host, port: wanted, token, log }: ConsoleOptions): Promise<void> {
  const { installation } = from;
  const metrics = new Registry();
  collectDefaultMetrics({ register: metrics, eventLoopMonitoringPrecision: 500 });
  const readiness = new Readiness(log, systemClock);
  let session: Session | undefined;
  let lost = newLoss();
  if ("address" in from) readiness.pending(TOPIC, "Connecting to the bus.");
  else session = sessionOn(from);

  const server = createConsoleServer({
    token,
    log,
    metrics,
    problems: () => readiness.problems,
    session: () => session && { session, lost: lost.signal },
  });
  const port = await listen(server, host, wanted);
  const stop = new AbortController();
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => stop.abort());
  const url = `http://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  log.info({ port, url, installation, services: ["console"] }, "Serving /healthz, /readyz and /metrics");
  log.info(`The console is at ${url}${token === undefined ? "" : ", and asks for the token"}`);

  if ("address" in from) {
    void keepSession({ ...from, clientName: `reckon ${installation} console` }, stop.signal, (state) => {
      session = typeof state === "string" ? undefined : state;
      if (typeof state === "string") readiness.fail(TOPIC, `Waiting for the bus. ${state}`);
      else readiness.clear(TOPIC);
      lost.abort();
      lost = newLoss();
    });
  }
  await aborted(stop.signal);
  server.close();
  server.closeAllConnections();
  log.info("Stopped");
}
