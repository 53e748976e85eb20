import { execFileSync } from "node:child_process";

function table() {
  const text = execFileSync("ps", ["-A", "-ww", "-o", "pid=,ppid=,stat=,args="], { encoding: "utf8" });
  return [...text.matchAll(/^\s*(\d+)\s+(\d+)\s+(\S+)\s+(.*)$/gm)]
    .filter(([, , , state]) => !state.startsWith("Z"))
    .map(([, pid, parent, , command]) => ({ pid: Number(pid), parent: Number(parent), command }));
}

/** The living processes that this one started, and theirs. */
export function descendantsOf(pid: number) {
  const all = table();
  const found = all.filter(({ parent }) => parent === pid);
  for (const one of found) found.push(...all.filter(({ parent }) => parent === one.pid));
  return found;
}

/** The commands of those that still run. */
export function survivorsOf(processes: { pid: number }[]) {
  return table()
    .filter((one) => processes.some(({ pid }) => pid === one.pid))
    .map(({ command }) => command);
}

/** The variables in the last `export` line of this output. */
export function exported(output: string): Record<string, string> {
  const line = output.match(/^\s*export .*/gm)?.at(-1) ?? "";
  return Object.fromEntries(
    [...line.matchAll(/(\w+)=(?:'([^']*)'|(\S+))/g)].map(([, name, quoted, plain]) => [name, quoted ?? plain]),
  );
}
