import { chmod, copyFile, mkdir, open, rename } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { UsageError } from "../../../platform/usage-error.js";
import { scratchFolder } from "../watchdog.js";
import { packageManagers } from "./package-managers.js";
import { OFFICIAL_RELEASES, PLATFORM, type Releases, releaseArchives } from "./releases.js";
import { type Program, type Source, locate, runStep, searchPath } from "./source.js";

export const SERVER_PROGRAMS = ["etcd", "kube-apiserver", "nats-server"] as const;

export type Progress = (message: string) => void;

export interface FindOptions {
  /** Hears about installations; they go to stderr by default. Nothing is said when all programs are there. */
  onProgress?: Progress;
  env?: NodeJS.ProcessEnv;
  releases?: Releases;
}

const PROGRESS_INTERVAL_MS = 5_000;

const ENVTEST_HINT = "set KUBEBUILDER_ASSETS to the folder that `setup-envtest use 1.34.1 -p path` prints";
const HINTS: Record<Program, string> = {
  etcd: `install micromamba, or ${ENVTEST_HINT}`,
  "kube-apiserver": `install micromamba, or ${ENVTEST_HINT}`,
  kubectl: `install micromamba, or ${ENVTEST_HINT}`,
  "kube-controller-manager": "install micromamba, or put it on PATH",
  "nats-server":
    "install it (`brew install nats-server`, or a release from https://nats.io/download) and put it on PATH",
};

/** Its message is complete advice for a user, and needs no stack trace. */
export class MissingProgramsError extends Error {
  override readonly name = "MissingProgramsError";
  constructor(programs: readonly Program[], failures: readonly string[]) {
    super(
      [
        `Could not find or install ${programs.join(", ")}.`,
        "Looked in KUBEBUILDER_ASSETS, PATH and the cache.",
        ...failures.map((failure) => `Tried ${failure}`),
        "To fix this:",
        ...programs.map((program) => `  ${program}: ${HINTS[program]}`),
      ].join("\n"),
    );
  }
}

function cacheFolder(env: NodeJS.ProcessEnv): string {
  const userCache = env.XDG_CACHE_HOME || join(homedir(), process.platform === "darwin" ? "Library/Caches" : ".cache");
  return resolve(env.RECKON_CACHE || join(userCache, "kube-reckon"), "programs-v1", PLATFORM);
}

/**
 * A program enters the cache by one rename, after it was seen to run. So the cache never holds half a program, and
 * processes that fill it at once need no lock: each puts an equally good file in place.
 */
async function admit(program: Program, folders: readonly string[], scratch: string, cache: string): Promise<void> {
  const fetched = locate(program, folders);
  if (!fetched) throw new Error(`it holds no ${program}`);
  const staged = join(scratch, `${program}.staged`);
  await copyFile(fetched, staged);
  await chmod(staged, 0o755);
  await runStep(staged, program === "kubectl" ? ["version", "--client"] : ["--version"]);
  const file = await open(staged);
  await file.sync().finally(() => file.close());
  await rename(staged, join(cache, program));
}

async function install(programs: readonly Program[], source: Source, cache: string, say: Progress): Promise<void> {
  await mkdir(cache, { recursive: true }).catch((cause: Error) => {
    throw new Error(`${cause.message}. Set RECKON_CACHE to a folder that you can write.`, { cause });
  });
  const scratch = scratchFolder(".incoming", cache);
  const startedAtMs = Date.now();
  const elapsed = (): string => `${Math.round((Date.now() - startedAtMs) / 1000)} s`;
  let detail = "working";
  say(`Getting ${programs.join(" and ")} from ${source.name}. This happens once.`);
  const ticker = setInterval(() => say(`  ${detail} (${elapsed()})`), PROGRESS_INTERVAL_MS);
  try {
    const folders = await source.fetch(programs, scratch.path, (latest) => (detail = latest));
    for (const program of programs) await admit(program, folders, scratch.path, cache);
    say(`  saved in ${cache} (${elapsed()})`);
  } finally {
    clearInterval(ticker);
    await scratch.remove();
  }
}

/** The program that NATS_SERVER names, by its path or by its name on PATH. */
function chosenNatsServer(env: NodeJS.ProcessEnv): string | undefined {
  const chosen = env.NATS_SERVER;
  if (!chosen) return undefined;
  const path = locate(chosen, chosen.includes("/") ? ["."] : searchPath(env));
  if (path) return path;
  // A URL is an easy mistake here, and may hold a password.
  const problem = chosen.includes("://")
    ? "is a URL, which belongs in NATS_URL"
    : `is "${chosen}", which is no program that can be run`;
  throw new UsageError(`NATS_SERVER ${problem}. Set it to the path of a nats-server program, or unset it.`);
}

/**
 * The paths of these programs, from the first place that has each: NATS_SERVER, KUBEBUILDER_ASSETS, PATH, the cache, a
 * package manager, the makers' archives. The last two fill the cache.
 */
export async function findPrograms<P extends Program>(
  programs: readonly P[],
  { env = process.env, releases = OFFICIAL_RELEASES, onProgress = console.error }: FindOptions = {},
): Promise<Record<P, string>> {
  if (process.platform === "win32") throw new Error("The local stack needs Linux or macOS. On Windows, use WSL.");
  const cache = cacheFolder(env);
  const folders = [env.KUBEBUILDER_ASSETS, ...searchPath(env), cache];
  const pathOf = (program: Program): string | undefined =>
    (program === "nats-server" ? chosenNatsServer(env) : undefined) ?? locate(program, folders);
  const missing = (): P[] => programs.filter((program) => !pathOf(program));
  const failures: string[] = [];
  for (const source of missing().length > 0 ? [...packageManagers(env), ...releaseArchives(releases)] : []) {
    const wanted = missing().filter((program) => source.offers.includes(program));
    if (wanted.length === 0) continue;
    try {
      await install(wanted, source, cache, onProgress);
    } catch (error) {
      failures.push(`${source.name}: ${(error as Error).message}`);
      onProgress(`  failed: ${(error as Error).message}`);
    }
  }
  if (missing().length > 0) throw new MissingProgramsError(missing(), failures);
  return Object.fromEntries(programs.map((program) => [program, pathOf(program)])) as Record<P, string>;
}
