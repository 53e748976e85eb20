import { basename } from "node:path";
import { type LocalProcess, type ProcessOptions, describeExit, startProcess } from "./process.js";
import { waitFor } from "./wait.js";

const START_LIMIT_MS = 120_000;

/** Enough for the trace of a Go panic. */
const LAST_WORDS_LINES = 40;

/** Writes the end of the server's log to stderr if it ends without having been told to. */
function reportingDeath(program: string, server: LocalProcess): LocalProcess {
  const { stop, kill } = server;
  let expected = false;
  void server.exited.then((exit) => {
    if (expected) return;
    const name = `${basename(program)} of the local stack (process ${server.pid})`;
    console.error(`${name} ${describeExit(exit)}. Its log ends:\n${server.tail(LAST_WORDS_LINES)}`);
  });
  // A server that is already dead when it is stopped is still reported.
  const expect = (): void => void (expected ||= server.running);
  return Object.assign(server, {
    stop: (options) => (expect(), stop(options)),
    kill: () => (expect(), kill()),
  } satisfies Partial<LocalProcess>);
}

/** Starts a server and waits until it is ready. On failure nothing is left running, and the error ends with its log. */
export async function startServer(
  program: string,
  args: readonly string[],
  isReady: () => Promise<boolean>,
  options?: ProcessOptions,
): Promise<LocalProcess> {
  const server = startProcess(program, args, options);
  const death = new AbortController();
  void server.exited.then((exit) => death.abort(new Error(`it ${describeExit(exit)}`)));
  try {
    await waitFor("it to be ready", isReady, { timeoutMs: START_LIMIT_MS, intervalMs: 40, signal: death.signal });
    return reportingDeath(program, server);
  } catch (cause) {
    await server.kill();
    const reason = (cause as Error).message;
    throw new Error(`${basename(program)} (${program}) did not start: ${reason}. Its log ends:\n${server.tail()}`, {
      cause,
    });
  }
}

/** Calls a plain HTTP endpoint of a local server: GET, or POST when there is a body. */
export async function fetchJson<T>(url: string, body?: object): Promise<T> {
  const response = await fetch(url, {
    ...(body && { method: "POST", body: JSON.stringify(body) }),
    signal: AbortSignal.timeout(5_000),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`${url} answered ${response.status}: ${text}`);
  return JSON.parse(text) as T;
}

/** Returns a function that runs steps one after another, so that a stop cannot overtake a start. */
export function inTurn(): (step: () => Promise<unknown>) => Promise<void> {
  let last: Promise<unknown> = Promise.resolve();
  return async (step) => {
    await (last = last.then(step, step));
  };
}

/** Awaits things that start side by side. If one fails, the others are stopped before the error is thrown. */
export async function allOrNone<const T extends readonly Promise<{ stop(): Promise<unknown> }>[]>(
  starting: T,
): Promise<{ -readonly [K in keyof T]: Awaited<T[K]> }> {
  try {
    return await Promise.all(starting);
  } catch (error) {
    await Promise.allSettled(starting.map(async (started) => (await started).stop()));
    throw error;
  }
}
