// A user's project, as `reckon init` and `npm install` leave it.
import { cpSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { RECKON_MAIN, scratchFolder } from "../../../libs/tooling/stack/index.js";
import { ROOT, pack } from "../../support/package.js";
import { run } from "./command.js";
import { digest } from "./engine.js";
import { imageOf } from "./images.js";
import { CACHE } from "./system.js";

export interface Project {
  /** The test's own copy, named `shop`. Its node_modules is shared, and must not be changed. */
  readonly folder: string;
  /** Runs the project's own `reckon` in the folder. */
  reckon(args: readonly string[], env?: Record<string, string | undefined>): Promise<string>;
  /** Builds the folder's Dockerfile, from the files as they are now. `imageWith` is the quick way to a variant. */
  image(): Promise<string>;
  remove(): Promise<void>;
}

const NAME = "shop";
const PROJECTS = join(CACHE, "projects");
const KEPT_FOR_MS = 86_400_000;
/** What decides how the package behaves. */
const SOURCES = ["package.json", "package-lock.json", "scripts", "cli", "libs", "services", "deploy", "examples"];

async function installedProject(): Promise<string> {
  mkdirSync(PROJECTS, { recursive: true });
  for (const path of readdirSync(PROJECTS).map((name) => join(PROJECTS, name)))
    if (Date.now() - statSync(path).mtimeMs > KEPT_FOR_MS) rmSync(path, { recursive: true });
  const cached = join(PROJECTS, digest([], ROOT, SOURCES));
  if (existsSync(cached)) return cached;

  const scratch = scratchFolder(".incoming", PROJECTS);
  const cwd = join(scratch.path, NAME);
  await run(process.execPath, [RECKON_MAIN, "init", cwd, "--package", await pack(join(scratch.path, "clone"))]);
  await run("npm", ["install", "--omit=dev", "--prefer-offline", "--no-audit", "--no-fund"], { cwd });
  if (!existsSync(cached)) renameSync(cwd, cached);
  await scratch.remove();
  return cached;
}

export async function newProject(): Promise<Project> {
  const installed = await installedProject();
  const scratch = scratchFolder("reckon-project");
  const folder = join(scratch.path, NAME);
  const modules = join(installed, "node_modules");
  cpSync(installed, folder, { recursive: true, filter: (path) => path !== modules });
  symlinkSync(modules, join(folder, "node_modules"));
  return {
    folder,
    reckon: (args, env) => run(join(modules, ".bin/reckon"), args, { cwd: folder, env }),
    image: () => imageOf(folder),
    remove: scratch.remove,
  };
}
