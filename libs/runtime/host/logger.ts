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

/** A busy service logs a line for every change; a system call for each would cost more than the change itself. */
function gatheredOutput(): DestinationStream {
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
  };
}

async function terminalOutput(): Promise<DestinationStream> {
  const { prettyFactory } = await import("pino-pretty");
  const format = prettyFactory({ colorize: true, singleLine: true, ignore: "pid,hostname" });
  const asText = (_: string, value: unknown): unknown => (typeof value === "string" ? printable(value) : value);
  return { write: (line) => void process.stdout.write(format(JSON.parse(line, asText) as object)) };
}

/** JSON lines on standard output; pretty on a terminal. */
export async function createLogger(level: string): Promise<Logger> {
  return pino({ level }, process.stdout.isTTY ? await terminalOutput() : gatheredOutput());
}
