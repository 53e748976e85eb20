import { spawn } from "node:child_process";
import { basename } from "node:path";
import type { Readable } from "node:stream";
import { DEFAULT_WAIT_MS } from "./wait.js";
import { guardProcessGroup } from "./watchdog.js";

export interface ProcessOptions {
  /** Laid over this process's environment; `undefined` removes a variable. */
  env?: Record<string, string | undefined>;
  cwd?: string;
  onLine?: (line: string, stream: "stdout" | "stderr") => void;
  /** The oldest lines are dropped beyond this many characters. */
  maxOutputChars?: number;
}

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

export interface LocalProcess {
  readonly pid: number;
  readonly running: boolean;
  /** The latest lines of stdout and stderr together. */
  readonly lines: readonly string[];
  readonly output: string;
  /** Settles once all output has been read. A program that cannot be run exits with 127, as in a shell. */
  readonly exited: Promise<Exit>;
  tail(lineCount?: number): string;
  /** The first matching line, past or future. Fails with the end of the output if the process exits without one. */
  waitForLine(match: RegExp | ((line: string) => boolean), options?: { timeoutMs?: number }): Promise<string>;
  signal(name: NodeJS.Signals): void;
  /** SIGTERM, then SIGKILL after `graceMs`. Also ends a process frozen by SIGSTOP. */
  stop(options?: { graceMs?: number }): Promise<Exit>;
  /** SIGKILL, and waits for the exit. */
  kill(): Promise<Exit>;
}

const MAX_LINE_CHARS = 1_000_000;
const TAIL_LINE_CHARS = 1_000;
const PIPE_DRAIN_MS = 2_000;

function readLines(stream: Readable, onLine: (line: string) => void): void {
  let partial = "";
  stream.setEncoding("utf8");
  stream.on("data", (chunk: string) => {
    const pieces = chunk.split("\n");
    pieces[0] = partial + pieces[0];
    partial = (pieces.pop() ?? "").slice(0, MAX_LINE_CHARS);
    for (const piece of pieces) onLine(piece.slice(0, MAX_LINE_CHARS).replace(/\r$/, ""));
  });
  stream.on("end", () => partial && onLine(partial));
}

function killGroup(pid: number): void {
  try {
    process.kill(-pid, "SIGKILL");
  } catch {
    // The group is already empty.
  }
}

/**
 * Starts a program in its own process group, so Ctrl-C reaches only the caller, who can stop things in order. The group
 * never outlives the program or the caller.
 */
export function startProcess(
  command: string,
  args: readonly string[] = [],
  options: ProcessOptions = {},
): LocalProcess {
  const { env, cwd, onLine, maxOutputChars = 4_000_000 } = options;
  const child = spawn(command, args, {
    cwd,
    env: { ...process.env, ...env },
    detached: true,
    stdio: ["ignore", "pipe", "pipe"],
  });
  const { pid } = child;
  const lines: string[] = [];
  const listeners = new Set<(line: string) => void>();
  let keptChars = 0;

  function record(line: string, stream: "stdout" | "stderr"): void {
    lines.push(line);
    keptChars += line.length + 1;
    if (keptChars > maxOutputChars) {
      // Dropping a quarter at a time keeps the cost per line constant.
      let count = 0;
      while (keptChars > maxOutputChars * 0.75 && count < lines.length - 1) keptChars -= lines[count++]!.length + 1;
      lines.splice(0, count);
    }
    onLine?.(line, stream);
    for (const listener of listeners) listener(line);
  }
  readLines(child.stdout, (line) => record(line, "stdout"));
  readLines(child.stderr, (line) => record(line, "stderr"));

  child.on("error", (error) => record(`Cannot run ${command}${cwd ? ` in ${cwd}` : ""}: ${error.message}`, "stderr"));
  if (pid !== undefined) {
    const release = guardProcessGroup(pid);
    child.on("exit", () => {
      killGroup(pid);
      release();
      // A descendant that left the group may hold the pipes open for ever.
      setTimeout(() => [child.stdout, child.stderr].forEach((pipe) => pipe.destroy()), PIPE_DRAIN_MS).unref();
    });
  }
  const exited = new Promise<Exit>((resolve) =>
    child.on("close", (code, signal) => resolve({ code: pid === undefined ? 127 : code, signal })),
  );

  const tail = (lineCount = 20): string =>
    lines
      .slice(-lineCount)
      .map((line) => line.slice(0, TAIL_LINE_CHARS))
      .join("\n");
  const signal = (name: NodeJS.Signals): void => void (pid !== undefined && child.kill(name));

  return {
    pid: pid ?? NaN,
    lines,
    exited,
    tail,
    signal,
    get running() {
      return pid !== undefined && child.exitCode === null && child.signalCode === null;
    },
    get output() {
      return lines.join("\n");
    },
    waitForLine(match, { timeoutMs = DEFAULT_WAIT_MS } = {}) {
      const matches = match instanceof RegExp ? (line: string) => line.search(match) >= 0 : match;
      const seen = lines.find((line) => matches(line));
      if (seen !== undefined) return Promise.resolve(seen);
      let timer: NodeJS.Timeout;
      let listener: (line: string) => void;
      return new Promise<string>((resolve, reject) => {
        const fail = (why: string): void =>
          reject(new Error(`${basename(command)} ${why} with no line matching ${String(match)}:\n${tail()}`));
        listener = (line) => {
          try {
            if (matches(line)) resolve(line);
          } catch (error) {
            reject(error);
          }
        };
        listeners.add(listener);
        timer = setTimeout(() => fail(`ran for ${timeoutMs} ms`), timeoutMs);
        void exited.then((exit) => fail(describeExit(exit)));
      }).finally(() => {
        clearTimeout(timer);
        listeners.delete(listener);
      });
    },
    stop({ graceMs = 15_000 } = {}) {
      signal("SIGTERM");
      signal("SIGCONT");
      const timer = setTimeout(() => signal("SIGKILL"), graceMs);
      return exited.finally(() => clearTimeout(timer));
    },
    kill() {
      signal("SIGKILL");
      return exited;
    },
  };
}

export const describeExit = ({ code, signal }: Exit): string =>
  signal ? `was ended by ${signal}` : `exited with status ${code}`;
