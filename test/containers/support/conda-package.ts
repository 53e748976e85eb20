import { existsSync, mkdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { scratchFolder } from "../../../libs/tooling/stack/index.js";
import { locate, searchPath } from "../../../libs/tooling/stack/programs/source.js";
import { run } from "./command.js";
import { CACHE } from "./system.js";

const { env } = process;

/** The folder in the cache with a whole conda-forge package, such as `nodejs=24`. PATH is not asked, so the version holds. */
export async function condaPackage(spec: string): Promise<string> {
  const home = join(CACHE, spec.replace("=", "-"));
  if (existsSync(home)) return home;
  const found = ["micromamba", "mamba", "conda"].map((name) => locate(name, searchPath(env)));
  const conda = [...found, env.MAMBA_EXE, env.CONDA_EXE].find(Boolean);
  if (!conda)
    throw new Error(`The container tests get ${spec} from conda-forge. Install micromamba, and put it on PATH.`);
  mkdirSync(CACHE, { recursive: true });
  const scratch = scratchFolder(".incoming", CACHE);
  const prefix = join(scratch.path, "env");
  await run(conda, ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", spec]);
  if (!existsSync(home)) renameSync(prefix, home);
  await scratch.remove();
  return home;
}
