// Programs that only tests need, from conda-forge or, where it lacks them, from Debian.
import { chmod, copyFile, mkdir, readdir, rename } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { PLATFORM } from "../../libs/tooling/stack/programs/releases.js";
import { locate, runStep, searchPath } from "../../libs/tooling/stack/programs/source.js";
import { scratchFolder } from "../../libs/tooling/stack/watchdog.js";

const { env } = process;
const USER_CACHE = env.XDG_CACHE_HOME || join(homedir(), process.platform === "darwin" ? "Library/Caches" : ".cache");
const CACHE = resolve(env.RECKON_CACHE || join(USER_CACHE, "kube-reckon"), "test-programs-v1", PLATFORM);

const onPath = (name: string) => locate(name, searchPath(env));
const TOOLS = {
  micromamba: [...["micromamba", "mamba", "conda"].map(onPath), env.MAMBA_EXE, env.CONDA_EXE].find(Boolean),
  "apt-get": onPath("dpkg") && onPath("apt-get"),
};
type Tool = keyof typeof TOOLS;

const present = (program: string) => onPath(program) ?? locate(program, [CACHE]);
const advice = (program: string, tool: Tool) =>
  `There is no ${program} on PATH, and no ${tool} to fetch it with. Install one of them.`;

/**
 * Why the tests that need this program cannot run here, if they cannot: `context.skip(!!reason, reason)`.
 * Under CI there is never a reason, so they run or fail.
 */
export function reasonToSkip(program: string, tool: Tool = "micromamba"): string | undefined {
  return env.CI || TOOLS[tool] || present(program) ? undefined : advice(program, tool);
}

/** A program enters the cache by one rename, after it was seen to run, so callers in several processes need no lock. */
async function cached(program: string, tool: Tool, fetch: (command: string, scratch: string) => Promise<string>) {
  const [found, command] = [present(program), TOOLS[tool]];
  if (found) return found;
  if (!command) throw new Error(advice(program, tool));
  await mkdir(CACHE, { recursive: true });
  const scratch = scratchFolder(".incoming", CACHE);
  try {
    const fetched = locate(program, [await fetch(command, scratch.path)]);
    if (!fetched) throw new Error(`The package that ${tool} fetched holds no ${program}.`);
    const staged = join(scratch.path, program);
    await copyFile(fetched, staged);
    await chmod(staged, 0o755);
    await runStep(staged, ["--help"]);
    await rename(staged, join(CACHE, program));
    return join(CACHE, program);
  } finally {
    await scratch.remove();
  }
}

/** The path of a program that is a single file, from PATH, the cache or a conda-forge package. */
export function condaProgram(name: string, program: string): Promise<string> {
  return cached(program, "micromamba", async (conda, scratch) => {
    const prefix = join(scratch, "env");
    await runStep(conda, ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", name]);
    return join(prefix, "bin");
  });
}

/** As `condaProgram`, from the first of these Debian packages that the system's release has. It needs no root. */
export function debianProgram(names: readonly string[], program: string): Promise<string> {
  return cached(program, "apt-get", async (aptGet, scratch) => {
    // The system's lists may be missing or stale, and only root may refresh them.
    const [lists, cache] = [join(scratch, "lists"), join(scratch, "cache")];
    await mkdir(join(lists, "partial"), { recursive: true });
    await mkdir(join(cache, "archives", "partial"), { recursive: true });
    const apt = (...args: string[]) =>
      runStep(aptGet, ["-o", `Dir::State::Lists=${lists}`, "-o", `Dir::Cache=${cache}`, ...args], { cwd: scratch });
    const errors: unknown[] = [];
    // One broken repository fails the update even though the list that matters arrived.
    await apt("update").catch((error) => errors.push(error));
    for (const name of names) {
      await apt("download", name).catch((error) => errors.push(error));
      const archive = (await readdir(scratch)).find((file) => file.endsWith(".deb"));
      if (!archive) continue;
      await runStep("dpkg", ["-x", join(scratch, archive), join(scratch, "root")]);
      return join(scratch, "root", "usr", "bin");
    }
    throw new Error(`Could not fetch ${program}:\n${errors.join("\n")}`);
  });
}
