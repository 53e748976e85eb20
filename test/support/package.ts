import { cpSync, existsSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { type ProcessOptions, startProcess } from "../../libs/tooling/stack/index.js";

export const ROOT = resolve(import.meta.dirname, "../..");

/** `npm test` tells its children where this project is, which would mislead an npm in another folder. */
export const OUTSIDE_NPM = Object.fromEntries(
  Object.keys(process.env).flatMap((name) =>
    /^(npm_(config_local_prefix|package_|lifecycle_)|VITEST)/.test(name) ? [[name, undefined]] : [],
  ),
);

/** Runs a program to its end and gives its standard output. It throws with all its output unless the status is 0. */
export async function succeed(command: string, args: string[], options: ProcessOptions) {
  let stdout = "";
  const onLine = (line, stream) => void (stream === "stdout" && (stdout += `${line}\n`));
  const child = startProcess(command, args, {
    ...options,
    onLine,
    env: { ...OUTSIDE_NPM, NO_COLOR: "1", ...options.env },
  });
  const { code } = await child.exited;
  if (code !== 0) throw new Error(`${command} ${args.join(" ")} gave status ${code}:\n${child.tail(40)}`);
  return stdout;
}

/** The working tree as a fresh clone would have it. Building there leaves alone the dist/ that other tests run. */
export function copySources(folder: string) {
  const made = ["node_modules", "dist", ".git", ".cache"].map((name) => join(ROOT, name));
  cpSync(ROOT, folder, { recursive: true, filter: (path) => !made.includes(path) });
}

/** Runs the real `npm pack`, with its build, on a copy in this folder. Gives the tarball's path. */
export async function pack(folder: string) {
  copySources(folder);
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  const output = await succeed("npm", ["pack"], { cwd: folder });
  return join(folder, /^kube-reckon-.*\.tgz$/m.exec(output)[0]);
}

/** Puts the production dependencies in place, and no others, so that npm has nothing to fetch. */
export function seedDependencies(lock: { packages: Record<string, { dev?: boolean }> }, folder: string) {
  for (const [path, { dev }] of Object.entries(lock.packages)) {
    if (path && !dev && existsSync(join(ROOT, path))) cpSync(join(ROOT, path), join(folder, path), { recursive: true });
  }
}
