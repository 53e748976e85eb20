// A machine within this one: its own network, mounts, processes and cgroups. All of it ends with its first process.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { basename, delimiter, join } from "node:path";
import { type LocalProcess, scratchFolder, startProcess } from "../../../libs/tooling/stack/index.js";
import { type Cgroup, createCgroup } from "./cgroup.js";
import { type Run, type RunOptions, run } from "./command.js";
import { SYSTEM_PATH, requireRoot, systemPrograms } from "./system.js";

export interface Sandbox {
  /** A folder that both sides see, and that goes with the sandbox. */
  readonly dir: string;
  readonly cgroup: Cgroup;
  readonly run: Run;
  /** Starts a program that runs until it is killed, or the sandbox stops. */
  start(program: string, args: readonly string[], options?: Omit<RunOptions, "input">): LocalProcess;
  /** Leads a port of the machine's 127.0.0.1, by default a free one, to an address inside. Gives that port. */
  expose(host: string, port: number, outerPort?: number): Promise<number>;
  /** The last lines of each program that was started. */
  logs(lineCount: number): string;
  stop(): Promise<void>;
}

const JOIN_CGROUPS = `until [ "$1" = -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"`;
const NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"];

// A proxy of the machine cannot be reached from inside.
const ENV = {
  PATH: SYSTEM_PATH.join(delimiter),
  ...Object.fromEntries(Object.keys(process.env).flatMap((name) => (/_proxy$/i.test(name) ? [[name, undefined]] : []))),
};

/** The first process also reaps the orphans. */
const initScript = (cgroup: Cgroup): string => `set -e
mount -t overlay overlay -o "lowerdir=/var/lib,upperdir=$1/upper,workdir=$1/work" /var/lib
for folder in /run /var/log /dev/shm; do mount -t tmpfs tmpfs $folder; done
${cgroup.mountScript}
mount --make-rshared /
ip link set lo up
echo ready
while :; do sleep 86400 & wait; done`;

export async function startSandbox(): Promise<Sandbox> {
  requireRoot();
  const { unshare, nsenter } = systemPrograms("unshare", "nsenter", "ip");
  const folder = scratchFolder("reckon-sandbox");
  const dir = folder.path;
  for (const name of ["upper", "work"]) mkdirSync(join(dir, name));
  const cgroup = createCgroup();
  const inCgroups = (folders: readonly string[]): string[] => ["-c", JOIN_CGROUPS, "sh", ...folders, "--"];
  const first = [unshare, ...NAMESPACES, "--kill-child", "--mount-proc", "sh", "-c", initScript(cgroup), "sh", dir];
  const holder = startProcess("sh", [...inCgroups(cgroup.folders), ...first], { env: ENV });
  const started: [name: string, process: LocalProcess][] = [];

  async function stop(): Promise<void> {
    await holder.kill();
    await Promise.all(started.map(([, child]) => child.exited));
    await cgroup.remove();
    await folder.remove();
  }
  await holder.waitForLine(/^ready$/).catch((error: unknown) => stop().then(() => Promise.reject(error)));

  const init = readFileSync(`/proc/${holder.pid}/task/${holder.pid}/children`, "utf8").trim();
  const inside = (command: readonly string[], cwd = dir): string[] => [
    ...inCgroups(cgroup.leaves),
    ...[nsenter, `--target=${init}`, ...NAMESPACES, "env", `--chdir=${cwd}`, ...command],
  ];
  const relay = spawn("sh", inside([process.execPath, join(import.meta.dirname, "relay.js")]), {
    stdio: ["ignore", "ignore", "inherit", "ipc"],
    detached: true,
  });

  return {
    dir,
    cgroup,
    stop,
    run: (program, args, { cwd, env, input } = {}) =>
      run("sh", inside([program, ...args], cwd), { env: { ...ENV, ...env }, input }).catch((error: Error) => {
        throw new Error(error.message.replace(/^.*? --chdir=\S+ /, ""));
      }),
    start(program, args, { cwd, env } = {}) {
      const child = startProcess("sh", inside([program, ...args], cwd), { env: { ...ENV, ...env } });
      started.push([basename(program), child]);
      return child;
    },
    async expose(host, port, outerPort = 0) {
      const server = createServer().listen(outerPort, "127.0.0.1");
      await once(server, "listening");
      const address = server.address() as AddressInfo;
      relay.send({ host, port }, server);
      await once(relay, "message");
      server.close();
      return address.port;
    },
    logs: (lineCount) =>
      started
        .map(([name, child]) => `--- ${name}${child.running ? "" : " (ended)"}\n${child.tail(lineCount)}`)
        .join("\n"),
  };
}
