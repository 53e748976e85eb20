// Each function gives the name under which the engine holds the image. A built image's tag is a digest of its sources.
import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { scratchFolder } from "../../../libs/tooling/stack/index.js";
import { ROOT } from "../../support/package.js";
import { run, succeeds } from "./command.js";
import { build, digest, engine, filesUnder, hasImage, testImageName } from "./engine.js";
import { standIn } from "./stand-ins.js";

const published = new Map<string, Promise<string>>();
/** Once a registry has failed, the wait for it is not repeated. */
let canPull = true;

/** `nats:2` is `docker.io/library/nats:2`, as containerd names it. */
export function fullName(name: string): string {
  const tagged = /[:@][^/]+$/.test(name) ? name : `${name}:latest`;
  if (/^(localhost|[^/]*[.:][^/]*)\//.test(name)) return tagged;
  return `docker.io/${name.includes("/") ? "" : "library/"}${tagged}`;
}

async function pullOrStandIn(name: string): Promise<string> {
  if (await hasImage(name)) return name;
  canPull &&= await succeeds((await engine()).call(["pull", name]));
  if (canPull) return name;
  console.log(`${name} cannot be pulled, so a stand-in takes its place.`);
  return standIn(name);
}

/** The real image where it can be pulled, and else a stand-in. */
export function publishedImage(given: string): Promise<string> {
  const name = fullName(given);
  if (!published.has(name)) published.set(name, pullOrStandIn(name));
  return published.get(name)!;
}

/** Gives a folder the modes that it would have from a checkout under a umask of 077. */
export const makePrivate = (folder: string): Promise<string> => run("chmod", ["-R", "go=", folder]);

/**
 * Builds a folder's own Dockerfile. The build sees a copy that only its owner can read, so every test of an image also
 * shows that the Dockerfile does not depend on the umask.
 */
export async function imageOf(folder: string, name = basename(folder)): Promise<string> {
  const read = (file: string): string => readFileSync(join(folder, file), "utf8");
  const bases: Record<string, string> = {};
  for (const [, variable = "", base = ""] of read("Dockerfile").matchAll(/^ARG (\w+_IMAGE)=(\S+)/gm))
    bases[variable] = await publishedImage(base);
  const paths = ["Dockerfile", ".dockerignore", ...(read(".dockerignore").match(/(?<=^!).+/gm) ?? [])];
  const image = testImageName(name, digest(Object.values(bases), folder, paths));
  if (await hasImage(image)) return image;

  const context = scratchFolder("reckon-context");
  for (const path of filesUnder(folder, paths)) cpSync(join(folder, path), join(context.path, path));
  await makePrivate(context.path);
  await build(image, context.path, bases).finally(context.remove);
  return image;
}

export const reckonImage = (): Promise<string> => imageOf(ROOT, "kube-reckon");

/** The image with these files added or replaced, by their paths from /app. It takes seconds, since it installs nothing. */
export async function imageWith(base: string, files: Record<string, string>): Promise<string> {
  const image = testImageName(basename(base).replace(/:.*/, ""), digest([base, JSON.stringify(files)]));
  if (await hasImage(image)) return image;
  const context = scratchFolder("reckon-context");
  const app = join(context.path, "app");
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(app, path)), { recursive: true });
    writeFileSync(join(app, path), text);
  }
  await run("chmod", ["-R", "a+rX", app]);
  writeFileSync(join(context.path, "Dockerfile"), `FROM ${base}\nCOPY app /app\n`);
  await build(image, context.path).finally(context.remove);
  return image;
}
