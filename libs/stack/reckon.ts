import { devNull } from "node:os";
import { fileURLToPath } from "node:url";
import { type LocalProcess, type ProcessOptions, startProcess } from "./process.js";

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
}

export interface ReckonOptions extends ProcessOptions {
  onLog?: (record: LogRecord) => void;
  /** Flags for node itself, such as `--cpu-prof`. */
  nodeArgs?: readonly string[];
}

const MAX_LOGS = 20_000;

/** The built command of this package, whether this module runs from dist/ or from its source. */
export const RECKON_MAIN: string = fileURLToPath(
  new URL(import.meta.url.endsWith(".ts") ? "../../dist/cli/main.js" : "../../cli/main.js", import.meta.url),
);

function parseLog(line: string): LogRecord | undefined {
  if (!line.startsWith("{")) return undefined;
  try {
    return JSON.parse(line) as LogRecord;
  } catch {
    return undefined;
  }
}

/** Runs the `reckon` command. It inherits neither the user's cluster nor their bus: pass both in `env`. */
export function startReckon(args: readonly string[], options: ReckonOptions = {}): ReckonProcess {
  const logs: LogRecord[] = [];
  const child = startProcess(process.execPath, [...(options.nodeArgs ?? []), RECKON_MAIN, ...args], {
    ...options,
    env: { KUBECONFIG: devNull, KUBERNETES_SERVICE_HOST: undefined, NATS_URL: undefined, ...options.env },
    onLine(line, stream) {
      const record = parseLog(line);
      if (record) {
        if (logs.push(record) > MAX_LOGS) logs.splice(0, MAX_LOGS / 4);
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
  return Object.assign(child, { logs, waitForLog });
}
