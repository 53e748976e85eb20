import { pino, type DestinationStream, type Logger } from "pino";

export type { Logger };

/** Shows control characters as text, so that an object's content cannot drive the terminal. Keeps newlines and tabs. */
export function printable(text: string): string {
  return text.replace(
    // eslint-disable-next-line no-control-regex
    /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

const FLUSH_MS = 20;

export interface LogOutput extends DestinationStream {
  /** Writes whole lines that another thread has logged. */
  relay(lines: string): void;
}

/** A busy service logs a line for every change; a system call for each would cost more than the change itself. */
function gatheredOutput(): LogOutput {
  const output = pino.destination({ sync: true });
  let gathered = "";
  const flush = (): void => {
    if (gathered) output.write(gathered);
    gathered = "";
  };
  process.on("exit", flush);
  return {
    write(line) {
      if (!gathered) setTimeout(flush, FLUSH_MS).unref();
      gathered += line;
    },
    relay(lines) {
      gathered += lines;
      flush();
    },
  };
}

async function terminalOutput(): Promise<LogOutput> {
  const { prettyFactory } = await import("pino-pretty");
  const format = prettyFactory({ colorize: true, singleLine: true, ignore: "pid,hostname" });
  const asText = (_: string, value: unknown): unknown => (typeof value === "string" ? printable(value) : value);
  const write = (line: string): void => void process.stdout.write(format(JSON.parse(line, asText) as object));
  return { write, relay: (lines) => lines.trimEnd().split("\n").forEach(write) };
}

/** JSON lines on standard output; pretty on a terminal. */
export async function openLogOutput(): Promise<LogOutput> {
  return process.stdout.isTTY ? terminalOutput() : gatheredOutput();
}

export async function createLogger(level: string, output?: LogOutput): Promise<Logger> {
  return pino({ level }, output ?? (await openLogOutput()));
}
