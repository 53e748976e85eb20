// Images for a machine that reaches no registry: the same program at the same place, its libraries, and BusyBox.
import { chmodSync, cpSync, existsSync, mkdirSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { findPrograms, scratchFolder } from "../../../libs/tooling/stack/index.js";
import { condaProgram } from "../../support/conda.js";
import { run } from "./command.js";
import { condaPackage } from "./conda-package.js";
import { build, digest, hasImage, testImageName } from "./engine.js";
import { natsProgram } from "./nats-program.js";
import { systemPrograms } from "./system.js";

interface Recipe {
  /** Programs of this machine, by their names in /usr/local/bin. */
  programs?: Record<string, string>;
  /** Files and folders of this machine, by their paths in the image. */
  copies?: Record<string, string>;
  /** Shell scripts, by their names in /usr/local/bin. */
  scripts?: Record<string, string>;
  /** Lines for the Dockerfile. */
  settings?: string[];
}

const BIN = "/usr/local/bin";

/** Its npm uses the registry and the certificate authorities that this machine's does. */
async function node(tag: string): Promise<Recipe> {
  const home = await condaPackage(`nodejs=${Number.parseInt(tag)}`);
  const setting = async (name: string): Promise<string> => (await run("npm", ["config", "get", name])).trim();
  const authorities = [await setting("cafile"), process.env.NODE_EXTRA_CA_CERTS].find(
    (path) => path && existsSync(path),
  );
  const options = `--registry='${await setting("registry")}'${authorities ? " --cafile=/etc/npm-ca.pem" : ""}`;
  return {
    programs: { node: join(home, "bin/node") },
    copies: {
      "/usr/local/lib/node_modules/npm": join(home, "lib/node_modules/npm"),
      ...(authorities && { "/etc/npm-ca.pem": authorities }),
    },
    scripts: { npm: `exec node /usr/local/lib/node_modules/npm/bin/npm-cli.js ${options} "$@"` },
    settings: ['CMD ["node"]'],
  };
}

const RECIPES: Record<string, (tag: string) => Promise<Recipe>> = {
  node,
  nats: async (tag) => ({
    programs: { "nats-server": await natsProgram(tag) },
    scripts: { "docker-entrypoint.sh": 'case "${1:--}" in -*) exec nats-server "$@" ;; *) exec "$@" ;; esac' },
    settings: ['ENTRYPOINT ["docker-entrypoint.sh"]'],
  }),
  etcd: async () => ({
    programs: { ...(await findPrograms(["etcd"])), etcdctl: await condaProgram("etcd", "etcdctl") },
  }),
  "kube-apiserver": async () => ({ programs: await findPrograms(["kube-apiserver"]) }),
  busybox: async () => ({ settings: ['CMD ["sh"]'] }),
  pause: async () => ({ settings: ["USER 65535:65535", 'ENTRYPOINT ["sleep", "2147483647"]'] }),
};

/** A library that came with the program lies beside it, as the program expects. The others keep their paths. */
async function librariesOf(program: string): Promise<[target: string, source: string][]> {
  // ldd fails on a static program.
  const listed = await run("ldd", [program]).catch(() => "");
  const home = dirname(dirname(program));
  return [...listed.matchAll(/(\/\S+) \(0x/g)].map(([, path = ""]) => [
    path.startsWith(`${home}/bin/../`) ? join("/usr/local", path.slice(home.length)) : path,
    path,
  ]);
}

async function assemble(root: string, files: Record<string, string>, recipe: Recipe): Promise<void> {
  for (const folder of [BIN, "/bin", "/usr/bin", "/etc", "/root", "/tmp"])
    mkdirSync(join(root, folder), { recursive: true });
  for (const [target, source] of Object.entries(files))
    cpSync(realpathSync(source), join(root, target), { recursive: true, verbatimSymlinks: true });
  for (const applet of (await run(files["/bin/busybox"]!, ["--list"])).trim().split("\n"))
    if (applet !== "busybox") symlinkSync("busybox", join(root, "bin", applet));
  symlinkSync("../../bin/busybox", join(root, "usr/bin/env"));
  for (const [name, script] of Object.entries(recipe.scripts ?? {}))
    writeFileSync(join(root, BIN, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  writeFileSync(join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\n");
  writeFileSync(join(root, "etc/group"), "root:x:0:\n");
  writeFileSync(join(root, "etc/nsswitch.conf"), "hosts: files dns\n");
  await run("chmod", ["-R", "a+rX", root]);
  chmodSync(join(root, "tmp"), 0o1777);
}

/** Makes the stand-in for an image such as `nats:2.15.1-alpine`, unless it is there, and gives its name. */
export async function standIn(original: string): Promise<string> {
  const [, name = "", tag = ""] = /([^/:]+)(?::([^/]+))?$/.exec(original) ?? [];
  const recipe = await RECIPES[name]?.(tag);
  if (!recipe)
    throw new Error(`${original} cannot be pulled, and has no stand-in. Add one in ${import.meta.filename}.`);
  const programs = Object.entries(recipe.programs ?? {}).map(([program, path]) => [join(BIN, program), path] as const);
  programs.push(["/bin/busybox", systemPrograms("busybox").busybox]);
  // A program can need the loader although ldd calls it static, so the shell's libraries go in too.
  const linked = ["/bin/sh", ...programs.map(([, path]) => path)];
  const libraries = (await Promise.all(linked.map(librariesOf))).flat();
  const files = { ...Object.fromEntries([...programs, ...libraries]), ...recipe.copies };

  const words = [...Object.keys(files), JSON.stringify([recipe.scripts, recipe.settings])];
  const image = testImageName(name, digest(words, "/", [import.meta.filename, ...Object.values(files)]));
  if (await hasImage(image)) return image;
  const context = scratchFolder("reckon-stand-in");
  await assemble(join(context.path, "root"), files, recipe);
  const lines = ["FROM scratch", "COPY root /", `ENV PATH=${BIN}:/usr/bin:/bin`, ...(recipe.settings ?? [])];
  writeFileSync(join(context.path, "Dockerfile"), lines.join("\n"));
  await build(image, context.path).finally(context.remove);
  return image;
}
