import { lstatSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "../../platform/error-message.js";
import { UsageError } from "../../platform/usage-error.js";
import { exportNameOf, moduleSource, originOf } from "./module-source.js";
import { readCrds, type Crd } from "./read-crds.js";

export interface ImportedModule {
  readonly path: string;
  /** The name that the kind is exported under. */
  readonly export: string;
  readonly apiVersion: string;
  readonly kind: string;
}

export interface ImportResult {
  readonly modules: readonly ImportedModule[];
  readonly skipped: readonly { readonly file: string; readonly reason: string }[];
}

interface Generated {
  readonly crd: Crd;
  readonly file: string;
  readonly source: string;
}

/** The CRD that a file was generated from, `null` if the file is someone's own, or `undefined` if there is none. */
function ownerOf(path: string): string | null | undefined {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  return stats && ((stats.isFile() ? originOf(readFileSync(path, "utf8")) : undefined) ?? null);
}

/** `<plural>.ts`, or `<plural>.<group>.ts` where two groups have the plural. A module keeps the name that it has. */
function pathFor({ name, names }: Crd, all: readonly Generated[], folder: string): string {
  const [short, long] = [join(folder, `${names.plural}.ts`), join(folder, `${name}.ts`)];
  const existing = [short, long].find((path) => ownerOf(path) === name);
  if (existing) return existing;
  const shared = all.some(({ crd }) => crd.names.plural === names.plural && crd.name !== name);
  const path = shared || typeof ownerOf(short) === "string" ? long : short;
  if (ownerOf(path) === undefined) return path;
  throw new UsageError(`${path} exists, and was not generated from the CRD ${name}. Move it, or choose another --out.`);
}

function write(modules: readonly Generated[], folder: string): ImportedModule[] {
  if (statSync(folder, { throwIfNoEntry: false })?.isDirectory() === false) {
    throw new UsageError(`${folder} is not a folder. Choose another --out.`);
  }
  const placed = modules.map((module) => ({ ...module, path: pathFor(module.crd, modules, folder) }));
  mkdirSync(folder, { recursive: true });
  return placed.map(({ crd, path, source }) => {
    writeFileSync(path, source);
    return { path, export: exportNameOf(crd), apiVersion: crd.names.apiVersion, kind: crd.names.kind };
  });
}

/** Writes a module for each CRD in the files. Every input and every target is checked before anything is written. */
export function importCrds(files: readonly string[], folder: string): ImportResult {
  const generated = new Map<string, Generated>();
  const skipped: ImportResult["skipped"][number][] = [];
  for (const file of files) {
    const contents = readCrds(file);
    skipped.push(...contents.skipped.map((reason) => ({ file, reason })));
    for (const crd of contents.crds) {
      const [source, earlier] = [moduleSource(crd), generated.get(crd.name)];
      if (earlier && earlier.source !== source) {
        throw new UsageError(`${file}: the CRD ${crd.name} differs from the one in ${earlier.file}. Give only one.`);
      }
      generated.set(crd.name, { crd, file, source });
    }
  }
  if (generated.size === 0) {
    const reasons = skipped.map(({ file, reason }) => `${file}: ${reason}.`);
    throw new UsageError([...reasons, "To get a CRD from a cluster: kubectl get crd NAME -o yaml"].join("\n"));
  }
  try {
    return { modules: write([...generated.values()], folder), skipped };
  } catch (cause) {
    if (cause instanceof UsageError) throw cause;
    throw new UsageError(`Cannot write to ${folder}: ${messageOf(cause)}. Choose another --out.`, { cause });
  }
}
