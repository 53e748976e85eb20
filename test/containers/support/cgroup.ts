// A cgroup that holds a sandbox and all the containers that are started in it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export interface Cgroup {
  /** Its folder in each hierarchy. */
  readonly folders: readonly string[];
  /** Shell commands that make it the root of /sys/fs/cgroup, in a new cgroup and mount namespace. */
  readonly mountScript: string;
  /** Where further processes go once that has run. */
  readonly leaves: readonly string[];
  /** The memory in use, less the page cache that is not, which is how Kubernetes counts. */
  workingSetBytes(path: string): number;
  remove(): Promise<void>;
}

const ROOT = "/sys/fs/cgroup";
const IS_UNIFIED = existsSync(join(ROOT, "cgroup.controllers"));
/** The weight of eight processes, since it holds many. */
const CPU_SHARES = 8192;
let count = 0;

const read = (...path: string[]): string => readFileSync(join(...path), "utf8").trim();

/** Waits for its input to end, which also happens when this process is killed. A cgroup can go only once it is empty. */
const REMOVER = `trap '' INT TERM HUP; read -r line
for folder; do
  tries=0
  until find "$folder" -depth -type d -delete; do [ $((tries += 1)) -lt 600 ] || exit 1; sleep 0.2; done
done`;

/** Version 1 nests it in this process's cgroup, whose limits then hold. Version 2 allows no process above a leaf. */
function hierarchies(): { controllers: string; mount: string; parent: string }[] {
  if (IS_UNIFIED) return [{ controllers: "", mount: ROOT, parent: ROOT }];
  return read("/proc/self/cgroup")
    .split("\n")
    .flatMap((line) => {
      const [, controllers = "", own = ""] = line.split(":");
      const mount = join(ROOT, controllers.replace("name=", "") || "unified");
      return existsSync(mount) ? { controllers, mount: realpathSync(mount), parent: join(mount, own) } : [];
    });
}

const UNIFIED_SCRIPT = `umount -l ${ROOT}; mount -t cgroup2 cgroup2 ${ROOT}
mkdir ${ROOT}/init
for pid in $(cat ${ROOT}/cgroup.procs); do echo $pid > ${ROOT}/init/cgroup.procs || true; done`;

export function createCgroup(): Cgroup {
  const name = `reckon-test-${process.pid}-${count++}`;
  const all = hierarchies();
  const folders = all.map(({ parent }) => {
    const folder = join(parent, name);
    mkdirSync(folder);
    if (IS_UNIFIED) return folder;
    for (const file of ["cpuset.cpus", "cpuset.mems"])
      if (existsSync(join(folder, file))) writeFileSync(join(folder, file), read(parent, file));
    if (existsSync(join(folder, "cpu.shares"))) writeFileSync(join(folder, "cpu.shares"), `${CPU_SHARES}`);
    return folder;
  });
  const remover = spawn("sh", ["-c", REMOVER, "sh", ...folders], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  const removed = once(remover, "exit");
  const remount = ({ controllers, mount }: (typeof all)[number]): string =>
    `umount -l ${mount}; mount -t ${controllers ? `cgroup -o ${controllers}` : "cgroup2"} cgroup ${mount}`;

  return {
    folders,
    mountScript: IS_UNIFIED ? UNIFIED_SCRIPT : all.map(remount).join("\n"),
    leaves: IS_UNIFIED ? folders.map((folder) => join(folder, "init")) : folders,
    workingSetBytes(path) {
      const [usage, inactive] = IS_UNIFIED
        ? ["memory.current", /^inactive_file (\d+)/m]
        : ["memory.usage_in_bytes", /^total_inactive_file (\d+)/m];
      const folder = folders.map((own) => join(own, path)).find((own) => existsSync(join(own, usage)));
      if (!folder) throw new Error(`There is no memory cgroup ${path}.`);
      return Number(read(folder, usage)) - Number(inactive.exec(read(folder, "memory.stat"))?.[1]);
    },
    async remove() {
      remover.stdin.end();
      const [code] = await removed;
      if (code !== 0) throw new Error(`The cgroup ${name} still holds processes.`);
    },
  };
}
