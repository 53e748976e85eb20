import { existsSync, mkdirSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { findPrograms, scratchFolder } from "../../../libs/tooling/stack/index.js";
import { run } from "./command.js";
import { CACHE } from "./system.js";

const minorOf = (text: string): number => Number(/2\.(\d+)/.exec(text)?.[1]);

/** Unpacks the package from the unstable suite of the machine's own Debian mirror. The system's apt state is not touched. */
async function fetchFromDebian(cwd: string): Promise<string> {
  const [mirror] = (await run("apt-get", ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"])).split("\n");
  if (!mirror) throw new Error("apt has no list of Debian's packages.");
  writeFileSync(join(cwd, "sources.list"), `deb ${mirror} unstable main\n`);
  for (const folder of ["parts", "lists/partial", "cache/archives/partial"])
    mkdirSync(join(cwd, folder), { recursive: true });
  const state = {
    "Etc::sourcelist": "sources.list",
    "Etc::sourceparts": "parts",
    "State::lists": "lists",
    Cache: "cache",
  };
  const flags = Object.entries(state).flatMap(([setting, path]) => ["-o", `Dir::${setting}=${join(cwd, path)}`]);
  await run("apt-get", [...flags, "update"], { cwd });
  await run("apt-get", [...flags, "download", "nats-server"], { cwd });
  await run("dpkg", ["-x", `${readdirSync(cwd).find((name) => name.endsWith(".deb"))}`, "root"], { cwd });
  return join(cwd, "root/usr/sbin/nats-server");
}

/** The program for the stand-in of this tag: NATS_SERVER, else the local stack's if it is as new, else Debian's newest. */
export async function natsProgram(tag: string): Promise<string> {
  const { "nats-server": found } = await findPrograms(["nats-server"]);
  if (process.env.NATS_SERVER || minorOf(await run(found, ["--version"])) >= minorOf(tag)) return found;
  const cached = join(CACHE, `nats-server-for-${tag}`);
  if (existsSync(cached)) return cached;
  mkdirSync(CACHE, { recursive: true });
  const scratch = scratchFolder(".incoming", CACHE);
  try {
    renameSync(await fetchFromDebian(scratch.path), cached);
    return cached;
  } catch (cause) {
    throw new Error(`Cannot get a nats-server for nats:${tag}. Set NATS_SERVER to one of 2.10 or later.`, { cause });
  } finally {
    await scratch.remove();
  }
}
