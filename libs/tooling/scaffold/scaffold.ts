import { lstatSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { UsageError } from "../../platform/usage-error.js";
import { givenOrigin, installedOrigin, ownPackage, packSelf, type Origin, type OwnPackage } from "./origin.js";

export interface Scaffolded {
  readonly folder: string;
  readonly name: string;
  /** What the project's package.json says for kube-reckon. */
  readonly dependency: string;
  readonly files: readonly string[];
}

const TEMPLATES = fileURLToPath(new URL("assets", import.meta.url));
/** Leaves room for what `reckon manifests` appends. */
const LONGEST_NAME = 30;

/** A name that suits npm, an installation and a Kubernetes Service. */
export function projectName(folder: string): string {
  const dashed = basename(folder)
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-");
  const name = dashed
    .replace(/^[^a-z]+/, "")
    .slice(0, LONGEST_NAME)
    .replace(/-$/, "");
  return name === "" || name === "kube-reckon" ? "my-controller" : name;
}

/** npm leaves some dot files out of a package, so the templates' names have `_` for the dot. */
function templates(name: string): [string, string][] {
  return readdirSync(TEMPLATES, { recursive: true, encoding: "utf8" })
    .filter((path) => statSync(join(TEMPLATES, path)).isFile())
    .map((path) => [
      path.replace(/^_/, "."),
      readFileSync(join(TEMPLATES, path), "utf8").replaceAll("PROJECT-NAME", name),
    ]);
}

function packageJson(name: string, dependency: string, { dependencies, devDependencies }: OwnPackage): string {
  const tools = ["@types/node", "typescript", "vitest"].map((tool) => [tool, devDependencies[tool]] as const);
  const manifest = {
    name,
    private: true,
    type: "module",
    engines: { node: ">=20" },
    scripts: { dev: "reckon dev --apply sample.yaml", test: "vitest run", typecheck: "tsc" },
    dependencies: { "kube-reckon": dependency, zod: dependencies.zod },
    devDependencies: Object.fromEntries(tools),
  };
  return `${JSON.stringify(manifest, null, 2)}\n`;
}

function tarballOf(origin: Exclude<Origin, { type: "spec" }>, own: OwnPackage): Buffer {
  if (origin.type === "tarball") return readFileSync(origin.path);
  const folder = mkdtempSync(join(tmpdir(), "reckon-pack-"));
  try {
    return readFileSync(packSelf(own, folder));
  } catch (cause) {
    const reason = (cause as Error).message.trim();
    throw new Error(`Cannot pack this copy of kube-reckon: ${reason}\nName another with --package.`, { cause });
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** Writes a new project. If any of its files exists, it writes none. */
export function scaffold(given: string, spec?: string): Scaffolded {
  const [folder, own] = [resolve(given), ownPackage()];
  const name = projectName(folder);
  const origin = spec === undefined ? installedOrigin(own) : givenOrigin(spec);
  const vendored = "vendor/kube-reckon.tgz";
  const dependency = origin.type === "spec" ? origin.spec : `file:${vendored}`;
  const files = new Map<string, string | Buffer>([
    ...templates(name),
    ["package.json", packageJson(name, dependency, own)],
  ]);
  const paths = [...files.keys(), ...(origin.type === "spec" ? [] : [vendored])].sort();

  try {
    const taken = paths.filter((path) => lstatSync(join(folder, path), { throwIfNoEntry: false }));
    if (taken.length > 0)
      throw new UsageError(`${given} already has ${taken.join(", ")}. Choose a new or empty folder.`);
    if (origin.type !== "spec") files.set(vendored, tarballOf(origin, own));
    for (const path of paths) mkdirSync(dirname(join(folder, path)), { recursive: true });
    for (const [path, contents] of files) writeFileSync(join(folder, path), contents, { flag: "wx" });
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    if (code === undefined) throw cause;
    const reason = ["ENOTDIR", "EEXIST"].includes(code) ? "a file is in the way" : message;
    throw new UsageError(`Cannot make a project in ${given}: ${reason}. Choose another folder.`, { cause });
  }
  return { folder, name, dependency, files: paths };
}
