import { printable } from "../../runtime/host/logger.js";
import { paint } from "../../runtime/host/paint.js";
import type { LogRecord } from "../stack/index.js";

const [INFO, WARN, ERROR] = [30, 40, 50];
/** What a service says of its own start and end. The author wants to see the controller. */
const ROUTINE =
  /^(Serving |Joined the bus|Draining|Stopped|Listed|Loaded the certificate|No longer waiting)|partitions/;

const show = (value: unknown): string =>
  typeof value === "string" && /^\S+$/.test(value) ? value : JSON.stringify(value);

/** A service's log record for a person; `undefined` for one that only `verbose` shows. */
export function formatRecord(record: LogRecord, verbose: boolean): string | undefined {
  const { level, time, pid, hostname, service, msg = "", stack, err, ...all } = record;
  const { change, run, ...telling } = all;
  const severity = Number(level);
  if (!verbose && severity <= INFO && !("key" in all) && ROUTINE.test(msg)) return undefined;
  const fields = Object.entries(verbose ? all : telling).map(([name, value]) => `${name}=${show(value)}`);
  const trace = String(stack ?? (err as { stack?: string } | undefined)?.stack ?? "").split("\n");
  // Frames in Reckon and in Node say nothing about the author's mistake.
  const frames = trace.filter(
    (line) => /^\s+at /.test(line) && (verbose || !/\/dist\/(libs|services)\/|node:|evalmachine/.test(line)),
  );
  const text = printable(String(msg));
  const line = [
    paint("dim", new Date(Number(time)).toTimeString().slice(0, 8)),
    paint("cyan", printable(String(service ?? "")).padEnd(10)),
    severity >= ERROR ? paint("red", text) : severity >= WARN ? paint("yellow", text) : text,
    paint("dim", printable(fields.join(" "))),
  ];
  return [line.join(" ").trimEnd(), ...frames.map(printable)].join("\n");
}
