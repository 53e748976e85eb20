// What these tests need of the machine, and cannot install themselves.
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { locate, searchPath } from "../../../libs/tooling/stack/programs/source.js";

const { env } = process;

export const CACHE = resolve(
  env.RECKON_CACHE || join(env.XDG_CACHE_HOME || join(homedir(), ".cache"), "kube-reckon"),
  "containers-v1",
);

export const SYSTEM_PATH = [...searchPath(env), "/usr/sbin", "/sbin"];
const FOLDERS = [...SYSTEM_PATH, "/usr/lib/podman", "/usr/libexec/podman", "/usr/lib/cni", "/opt/cni/bin"];

const DEBIAN_PACKAGES = {
  "aardvark-dns": "aardvark-dns",
  busybox: "busybox-static",
  catatonit: "catatonit",
  conntrack: "conntrack",
  containerd: "containerd",
  ctr: "containerd",
  ip: "iproute2",
  iptables: "iptables",
  netavark: "netavark",
  nsenter: "util-linux",
  openssl: "openssl",
  podman: "podman",
  ptp: "containernetworking-plugins",
  runc: "runc",
  unshare: "util-linux",
} as const;

/** The paths of these programs. If any is missing, it throws with the command that installs them. */
export function systemPrograms<P extends keyof typeof DEBIAN_PACKAGES>(...programs: P[]): Record<P, string> {
  const missing = programs.filter((program) => !locate(program, FOLDERS));
  if (missing.length > 0) {
    const packages = [...new Set(missing.map((program) => DEBIAN_PACKAGES[program]))];
    throw new Error(
      `The container tests need ${missing.join(", ")}. On Debian or Ubuntu, run:\n  sudo apt-get install ${packages.join(" ")}`,
    );
  }
  return Object.fromEntries(programs.map((program) => [program, locate(program, FOLDERS)])) as Record<P, string>;
}

export function requireRoot(): void {
  if (process.platform !== "linux") throw new Error("The container tests need Linux. Run them in a virtual machine.");
  if (process.getuid?.() === 0) return;
  throw new Error(
    'The container tests need root, to make namespaces and cgroups. Run:\n  sudo env "PATH=$PATH" npm run test:containers',
  );
}
