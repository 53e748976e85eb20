// The thread's side of a supervised service.
import { readlinkSync } from "node:fs";
import { parentPort, workerData, type MessagePort } from "node:worker_threads";
import { pino } from "pino";
import { withPins } from "../../../platform/pinned.js";
import { UsageError } from "../../../platform/usage-error.js";
import type { Supervisor } from "../../membership/stand-in.js";
import { logStrays, startService, type Setup } from "../hosted.js";
import { createRegistry, familiesOf } from "../metric-families.js";
import type { Service } from "../service.js";
import { attributingPlatform } from "./attribution.js";
import { Cells } from "./cells.js";
import { HeapGrowth } from "./heap-growth.js";
import { LogPipe } from "./log-pipe.js";
import type { Briefing, FromThread, ToThread } from "./messages.js";
import { RemoteHeart } from "./remote-heart.js";
import { TICK_MS } from "./watchdog.js";

/** The supervisor answers with the last figures while the thread is busy, and counts on from them when it is gone. */
const METRICS_EVERY_MS = 10_000;

const port = parentPort as MessagePort;
const post = (message: FromThread): void => port.postMessage(message);
const on = (type: ToThread["type"], listener: () => void): void =>
  void port.on("message", (message: ToThread) => message.type === type && listener());

/** Node's own forwarding needs the thread's event loop, so what was printed last before a hang would be lost. */
function forwardOutput(to: "stdout" | "stderr"): void {
  process[to]._writev = (chunks, done) => {
    for (const { chunk, encoding } of chunks) post({ type: "print", to, data: Buffer.from(chunk as string, encoding) });
    done();
  };
}

function ownThreadId(): number {
  try {
    return Number(readlinkSync("/proc/thread-self").split("/").at(-1));
  } catch {
    return 0;
  }
}

async function host(name: string, service: Service, load: (flags: unknown) => Promise<Setup>): Promise<void> {
  const briefing = workerData as Briefing;
  const [cells, logPipe] = [new Cells(briefing.cells), new LogPipe(briefing.logPipe)];
  cells.threadId = ownThreadId();
  const growth = new HeapGrowth(cells);
  setInterval(() => {
    cells.turned();
    growth.tick();
  }, TICK_MS);
  forwardOutput("stdout");
  forwardOutput("stderr");
  const ring = (full: boolean): void => post({ type: "log", full });
  const log = pino({ level: briefing.logLevel }, { write: (line) => logPipe.write(line, ring) });

  const setup = await withPins(briefing.pins, () => load(briefing.flags));
  const { config } = setup;
  const revisions = config.plans.map(({ revision }) => revision);
  const outline = { name: config.name, drainTimeoutMs: config.drainTimeoutMs, revisions };
  logStrays(log);
  post({ type: "loaded", outline, pins: briefing.pins });
  briefing.pins.clear();
  const stop = new AbortController();
  await new Promise<void>((resolve) => {
    on("start", resolve);
    on("stop", () => stop.abort());
  });

  const metrics = createRegistry("process_");
  let hasWorked = false;
  const sendMetrics = (): void => {
    hasWorked = false;
    void familiesOf(metrics).then((families) => post({ type: "metrics", families }));
  };
  const supervisor: Supervisor = {
    memory: briefing.memory,
    heartFor: (signal, memory) => new RemoteHeart(port, cells, signal, memory, () => (hasWorked = true)),
  };
  const running = startService(
    service,
    { ...setup, platform: attributingPlatform(cells, growth), supervisor },
    { log: log.child({ service: name }), metrics, stopping: stop.signal },
    (problems) => {
      post({ type: "problems", problems });
      if (problems.length === 0) setImmediate(sendMetrics);
    },
  );
  sendMetrics();
  on("scrape", sendMetrics);
  setInterval(() => hasWorked && sendMetrics(), METRICS_EVERY_MS);
  await running.done;
}

/** For the entry point of a `SupervisedThread`. `load` is given the flags that the supervisor was. */
export function hostInThread(name: string, service: Service, load: (flags: unknown) => Promise<Setup>): void {
  host(name, service, load).then(
    () => post({ type: "stopped" }),
    (error: unknown) => {
      // A cause need not be something that can be sent.
      if (error instanceof Error) delete error.cause;
      post({ type: "failed", error, usage: error instanceof UsageError });
    },
  );
}
