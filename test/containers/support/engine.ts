// What builds and keeps the images: Docker where an engine answers, else podman with a store of its own in the cache.
import { createHash } from "node:crypto";
import { existsSync, lstatSync, mkdirSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { run, succeeds } from "./command.js";
import { CACHE, requireRoot, systemPrograms } from "./system.js";

export interface Engine {
  readonly name: "docker" | "podman";
  call(args: readonly string[]): Promise<string>;
}

export const PODMAN_STORE = join(CACHE, "root");
const LABEL = "kube-reckon.test=true";
const KEPT_FOR = "72h";

function podman(): Engine {
  requireRoot();
  const programs = systemPrograms("podman", "unshare", "runc");
  mkdirSync(CACHE, { recursive: true });
  const own = [
    `--root=${PODMAN_STORE}`,
    ...["runroot", "tmpdir"].map((flag) => `--${flag}=${join(CACHE, flag)}`),
    ...["--storage-driver=overlay", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"],
  ];
  // In a mount namespace, so that a build that is killed leaves no mount.
  return { name: "podman", call: (args) => run(programs.unshare, ["--mount", programs.podman, ...own, ...args]) };
}

async function choose(): Promise<Engine> {
  const docker: Engine = { name: "docker", call: (args) => run("docker", args) };
  const version = await docker.call(["version", "--format", "{{json .Server}}"]).catch(() => "");
  const chosen = version.includes("Engine") && !version.includes("Podman") ? docker : podman();
  const old = ["--filter", `label=${LABEL}`, "--filter", `until=${KEPT_FOR}`];
  await chosen.call(["image", "prune", "--all", "--force", ...old]);
  return chosen;
}

let chosen: Promise<Engine> | undefined;
export const engine = (): Promise<Engine> => (chosen ??= choose());

export const hasImage = async (name: string): Promise<boolean> =>
  succeeds((await engine()).call(["image", "inspect", name]));

/** The files at or under these paths of a folder, by their paths from that folder. */
export function filesUnder(folder: string, paths: readonly string[]): string[] {
  return paths.flatMap((path) => {
    if (!existsSync(join(folder, path))) return [];
    if (!lstatSync(join(folder, path)).isDirectory()) return path;
    const names = readdirSync(join(folder, path)).filter((name) => name !== "node_modules");
    return filesUnder(
      folder,
      names.sort().map((name) => join(path, name)),
    );
  });
}

/** A digest of some words, and of the names and contents of files. */
export function digest(words: readonly string[], folder = "/", paths: readonly string[] = []): string {
  const hash = createHash("sha256").update(JSON.stringify(words));
  for (const path of filesUnder(folder, paths)) hash.update(`\0${path}\0`).update(readFileSync(join(folder, path)));
  return hash.digest("hex").slice(0, 16);
}

/** No image that the tests make has a real one's name, so none can be taken for it later. */
export const testImageName = (name: string, key: string): string => `localhost/reckon-test/${name}:${key}`;

export async function build(image: string, context: string, args: Record<string, string> = {}): Promise<void> {
  const { name, call } = await engine();
  await call([
    ...["build", "--network=host", `--label=${LABEL}`, `--tag=${image}`],
    ...(name === "podman" ? ["--isolation=chroot", "--format=docker"] : []),
    ...Object.entries(args).map(([variable, value]) => `--build-arg=${variable}=${value}`),
    context,
  ]);
}
