import { devNull } from "node:os";
import { fileURLToPath } from "node:url";
import { sumOfSamples } from "./metrics.js";
import { LOOPBACK } from "./ports.js";
import { type LocalProcess, type ProcessOptions, startProcess } from "./process.js";
import { waitFor } from "./wait.js";

export interface LogRecord {
  level?: number | string;
  msg?: string;
  [field: string]: unknown;
}

export interface ReckonProcess extends LocalProcess {
  /** The latest JSON log lines, parsed. */
  readonly logs: readonly LogRecord[];
  /** The first record, past or future, whose `msg` matches or that the predicate accepts. */
  waitForLog(match: RegExp | ((record: LogRecord) => boolean), options?: { timeoutMs?: number }): Promise<LogRecord>;
  /** Where a service serves its probes. */
  url(): Promise<string>;
  /** What `/readyz` lists; empty when the service is ready. */
  problems(): Promise<string[]>;
  /** Waits until the service is ready. Fails with the end of its output if it exits or takes too long. */
  ready(options?: { timeoutMs?: number }): Promise<void>;
  /** The sum of the samples of one metric that have these labels. Fails for an unknown metric or label name. */
  metric(name: string, labels?: Readonly<Record<string, string>>): Promise<number>;
}

export interface ReckonOptions extends ProcessOptions {
  onLog?: (record: LogRecord) => void;
  /** Flags for node itself, such as `--cpu-prof`. */
  nodeArgs?: readonly string[];
}

const MAX_LOGS = 20_000;
const SERVING = /^Serving .*\/readyz/;

/** The built command of this package, whether this module runs from dist/ or from its source. */
export const RECKON_MAIN: string = fileURLToPath(
  new URL(import.meta.url.endsWith(".ts") ? "../../../dist/cli/main.js" : "../../../cli/main.js", import.meta.url),
);

export function parseLog(line: string): LogRecord | undefined {
  if (!line.startsWith("{")) return undefined;
  try {
    return JSON.parse(line) as LogRecord;
  } catch {
    return undefined;
  }
}

/** The variables to unset for the child: the user's own NATS settings, keys, log level and console settings. */
const notInherited = (): Record<string, undefined> =>
  Object.fromEntries(
    Object.keys(process.env).flatMap((name) =>
      /^(NATS_|RECKON_(KEY|LOG_LEVEL|CONSOLE))/.test(name) ? [[name, undefined]] : [],
    ),
  );

/** Runs the `reckon` command. It inherits neither the user's cluster nor their bus: pass both in `env`. */
export function startReckon(args: readonly string[], options: ReckonOptions = {}): ReckonProcess {
  const logs: LogRecord[] = [];
  /** Kept apart, since a busy service pushes it out of the latest lines. */
  let serving: LogRecord | undefined;
  const child = startProcess(process.execPath, [...(options.nodeArgs ?? []), RECKON_MAIN, ...args], {
    ...options,
    env: { KUBECONFIG: devNull, KUBERNETES_SERVICE_HOST: undefined, ...notInherited(), ...options.env },
    onLine(line, stream) {
      const record = parseLog(line);
      if (record) {
        if (logs.push(record) > MAX_LOGS) logs.splice(0, MAX_LOGS / 4);
        if (!serving && SERVING.test(String(record.msg))) serving = record;
        options.onLog?.(record);
      }
      options.onLine?.(line, stream);
    },
  });
  const waitForLog: ReckonProcess["waitForLog"] = async (match, waitOptions) => {
    const accepts = match instanceof RegExp ? (record: LogRecord) => String(record.msg).search(match) >= 0 : match;
    const matches = (line: string): boolean => {
      const record = parseLog(line);
      return record !== undefined && accepts(record);
    };
    // The error of a failed wait prints the predicate, which should be the caller's.
    matches.toString = () => String(match);
    return JSON.parse(await child.waitForLine(matches, waitOptions)) as LogRecord;
  };
  const url = async (): Promise<string> =>
    `http://${LOOPBACK}:${Number((serving ?? (await waitForLog(SERVING))).port)}`;
  const problems = async (): Promise<string[]> => {
    const response = await fetch(`${await url()}/readyz`);
    const text = await response.text();
    return response.ok ? [] : text.trimEnd().split("\n");
  };
  const ready: ReckonProcess["ready"] = async (waitOptions) => {
    const exit = new AbortController();
    void child.exited.then(() => exit.abort(new Error("It has exited.")));
    const isReady = async (): Promise<boolean> => (await problems()).length === 0;
    await waitFor("readiness", isReady, { ...waitOptions, signal: exit.signal }).catch((cause: unknown) => {
      throw new Error(`reckon ${args[0]} did not become ready:\n${child.tail(20)}`, { cause });
    });
  };
  const metric: ReckonProcess["metric"] = async (name, labels) =>
    sumOfSamples(await (await fetch(`${await url()}/metrics`)).text(), name, labels);
  return Object.assign(child, { logs, waitForLog, url, problems, ready, metric });
}
