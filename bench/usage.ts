import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import type { LocalProcess, ReckonProcess } from "../libs/tooling/stack/index.js";

/** Linux reports CPU time in hundredths of a second, whatever the kernel's own tick. */
const TICK_MS = 10;

const ps = (column: string, pid: number): string =>
  execFileSync("ps", ["-o", `${column}=`, "-p", String(pid)], { encoding: "utf8" }).trim();

/** User and system time of all threads so far. */
export function cpuMs(pid: number): number {
  if (process.platform !== "linux")
    return (
      ps("time", pid)
        .split(":")
        .reduce((sum, part) => sum * 60 + Number(part), 0) * 1000
    );
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return (Number(fields[11]) + Number(fields[12])) * TICK_MS;
}

function statusMb(field: "VmRSS" | "VmHWM", pid: number): number {
  const kib =
    process.platform === "linux"
      ? new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]
      : ps("rss", pid);
  return (Number(kib) * 1024) / 1e6;
}

export const residentMb = (pid: number): number => statusMb("VmRSS", pid);
/** The most that was ever resident. Only Linux keeps that, so elsewhere it is what is resident now. */
export const peakResidentMb = (pid: number): number => statusMb("VmHWM", pid);

/** Node's flags for a process that `retainedMb` is to be asked about. */
export const HEAP_PROBE = ["--expose-gc", "--import", new URL("heap-probe.js", import.meta.url).href];

/** What all of a process's threads hold after a forced collection. Ask each process once. */
export async function retainedMb(child: ReckonProcess): Promise<number> {
  child.signal("SIGUSR2");
  return Number((await child.waitForLog(/^Heap probe$/)).retainedMb);
}

export type Processes = Readonly<Record<string, Pick<LocalProcess, "pid">>>;

/** Starts counting. The result gives each process's CPU time since, divided by `per`, as figures named `cpuMs.NAME`. */
export function meterCpu(processes: Processes): (per: number) => Record<string, number> {
  const before = Object.entries(processes).map(([name, { pid }]) => ({ name, pid, ms: cpuMs(pid) }));
  return (per) => Object.fromEntries(before.map(({ name, pid, ms }) => [`cpuMs.${name}`, (cpuMs(pid) - ms) / per]));
}
