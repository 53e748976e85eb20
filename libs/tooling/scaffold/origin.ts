// Where a new project gets kube-reckon from. The package may never have been on a registry.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { UsageError } from "../../platform/usage-error.js";

export interface OwnPackage {
  readonly root: string;
  readonly name: string;
  readonly version: string;
  readonly files: readonly string[];
  readonly dependencies: Readonly<Record<string, string>>;
  readonly devDependencies: Readonly<Record<string, string>>;
}

export type Origin =
  /** npm can fetch it from anywhere. */
  | { readonly type: "spec"; readonly spec: string }
  /** It is copied into the project, where an image build can see it. */
  | { readonly type: "tarball"; readonly path: string }
  /** A clone, a global installation or another package manager: there is only the running copy. */
  | { readonly type: "self" };

const readJson = <T>(path: string): T => JSON.parse(readFileSync(path, "utf8")) as T;
const isFile = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isFile() ?? false;

export function ownPackage(): OwnPackage {
  const root = resolve(
    fileURLToPath(new URL(import.meta.url.endsWith(".ts") ? "../../.." : "../../../..", import.meta.url)),
  );
  return { ...readJson<OwnPackage>(join(root, "package.json")), root };
}

export function givenOrigin(spec: string): Origin {
  const path = resolve(spec.startsWith("file://") ? fileURLToPath(spec) : spec.replace(/^file:/, ""));
  if (isFile(path) && /\.(tgz|tar\.gz)$/.test(path)) return { type: "tarball", path };
  if (/^(?!file:)([a-z+]+:|git@|[\^~]?\d+(\.\d+)*(-[\w.]+)?$|latest$)/.test(spec)) return { type: "spec", spec };
  throw new UsageError(`--package: "${spec}" is not a tarball, a URL or a version. Make a tarball with: npm pack`);
}

/** As npm recorded it when it installed this copy. */
export function installedOrigin({ root, name, version }: Pick<OwnPackage, "root" | "name" | "version">): Origin {
  const lock = join(dirname(root), ".package-lock.json");
  if (basename(dirname(root)) !== "node_modules" || !isFile(lock)) return { type: "self" };
  const entry = readJson<{ packages?: Record<string, { resolved?: string }> }>(lock).packages?.[`node_modules/${name}`];
  if (!entry) return { type: "self" };
  const { resolved } = entry;
  if (!resolved || resolved.endsWith(`/-/${name}-${version}.tgz`)) return { type: "spec", spec: `^${version}` };
  if (!resolved.startsWith("file:")) return { type: "spec", spec: resolved };
  const path = resolve(root, "../..", resolved.slice("file:".length));
  return isFile(path) ? { type: "tarball", path } : { type: "self" };
}

/** Packs the running copy in an empty folder, and gives the tarball's path. */
export function packSelf({ root, ...manifest }: OwnPackage, folder: string): string {
  // In a clone of the repository, the type declarations have to be built before packing.
  const build = join(root, "scripts/build.mjs");
  if (existsSync(build)) execFileSync(process.execPath, [build, "--types"], { cwd: root, stdio: "pipe" });
  for (const path of manifest.files) cpSync(join(root, path), join(folder, path), { recursive: true });
  // The copy has no sources, so npm must not try to build it.
  writeFileSync(join(folder, "package.json"), JSON.stringify({ ...manifest, scripts: undefined }, null, 2));
  execFileSync("npm", ["pack"], { cwd: folder, stdio: "pipe" });
  return join(folder, `${manifest.name}-${manifest.version}.tgz`);
}
