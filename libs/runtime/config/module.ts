import { createHash } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { tmpdir } from "node:os";
import { dirname, extname, isAbsolute, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { BuildFailure, Plugin } from "esbuild";
import { pin, pinned } from "../../platform/pinned.js";

export interface LoadedModule {
  readonly exported: unknown;
  /** A hash of the contents of the module and its local imports. Their paths do not affect it. */
  readonly hash: string;
  /** The module and its local imports. */
  readonly files: readonly string[];
  /** Those as one text. */
  readonly code?: string;
}

type Bundle = Required<Omit<LoadedModule, "exported">>;

/** The message names the cause and the fix. */
export class ModuleError extends Error {
  override readonly name = "ModuleError";
}

const HERE = dirname(fileURLToPath(import.meta.url));
const SDK_URL = pathToFileURL(join(HERE, "..", "..", "sdk", `index${extname(import.meta.url)}`)).href;

export function hashFiles(files: readonly string[]): string {
  const digest = (text: string): string => createHash("sha256").update(text).digest("hex");
  const texts = files.map((file) =>
    readFileSync(file, "utf8")
      .replace(/^\uFEFF/, "")
      .replaceAll("\r\n", "\n"),
  );
  return digest(texts.map(digest).sort().join());
}

/** The bundle is imported from a temporary folder, so packages and `import.meta` are pinned to their real places. */
const inPlace: Plugin = {
  name: "in-place",
  setup(build) {
    build.onResolve({ filter: /^[^./#]/ }, async ({ path, kind, resolveDir, pluginData }) => {
      if (pluginData || kind === "entry-point" || isAbsolute(path)) return undefined;
      if (isBuiltin(path)) return { path, external: true };
      if (path === "kube-reckon") return { path: SDK_URL, external: true };
      let found = await build.resolve(path, { kind, resolveDir, pluginData: true });
      // A lone controller file may use zod without a project around it.
      if (!found.path && /^zod($|\/)/.test(path))
        found = await build.resolve(path, { kind, resolveDir: HERE, pluginData: true });
      if (!found.path)
        return { errors: [{ text: `The package "${path}" is not installed. Run: npm install ${path}` }] };
      // What lies outside node_modules, such as a tsconfig alias or a workspace, is the author's own code.
      if (!found.path.includes("node_modules")) return { path: found.path };
      return { path: kind === "require-call" ? found.path : pathToFileURL(found.path).href, external: true };
    });
    build.onLoad({ filter: /\.[cm]?[jt]s$/ }, async ({ path }) => {
      const text = readFileSync(path, "utf8");
      if (!text.includes("import.meta")) return undefined;
      const meta = { url: pathToFileURL(path).href, filename: path, dirname: dirname(path) };
      const define = Object.fromEntries(
        Object.entries(meta).map(([name, value]) => [`import.meta.${name}`, JSON.stringify(value)]),
      );
      const loader = path.endsWith("ts") ? "ts" : "js";
      const { code } = await build.esbuild.transform(text, { loader, define, sourcefile: path, sourcemap: "inline" });
      return { contents: code, loader: "js" };
    });
  },
};

/** The modules of one configuration follow each other at once. They share one esbuild process, and their bundles. */
const IDLE_MS = 100;
const recent = new Map<string, Bundle>();
let idle: NodeJS.Timeout | undefined;
let stopCompiler: (() => Promise<void>) | undefined;

function restSoon(): void {
  idle = setTimeout(() => {
    recent.clear();
    void stopCompiler?.();
  }, IDLE_MS).unref();
}

function isCurrent({ hash, files }: Bundle): boolean {
  return files.every((file) => existsSync(file)) && hashFiles(files) === hash;
}

async function bundle(path: string): Promise<Bundle> {
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) {
    throw new ModuleError(`was not found at ${path}. Paths are relative to the configuration file`);
  }
  const known = recent.get(path);
  if (known && isCurrent(known)) return known;
  const esbuild = await import("esbuild");
  stopCompiler = esbuild.stop;
  try {
    const { outputFiles, metafile } = await esbuild.build({
      entryPoints: [path],
      // The source map's paths are relative to this, so it lies as deep as the file that is imported.
      outfile: join(tmpdir(), "reckon-module", "module.mjs"),
      absWorkingDir: dirname(path),
      bundle: true,
      write: false,
      metafile: true,
      format: "esm",
      platform: "node",
      target: `node${process.versions.node}`,
      conditions: [],
      mainFields: ["main"],
      keepNames: true,
      sourcemap: "inline",
      sourcesContent: false,
      logLevel: "silent",
      banner: {
        js: `import { createRequire as __reckonRequire } from "node:module"; const require = __reckonRequire(${JSON.stringify(path)});`,
      },
      plugins: [inPlace],
    });
    const files = Object.keys(metafile.inputs).map((input) => join(dirname(path), input.replace(/ with \{.*$/, "")));
    const made = { code: outputFiles[0]?.text ?? "", hash: hashFiles(files), files };
    recent.set(path, made);
    return made;
  } catch (cause) {
    const [first] = (cause as Partial<BuildFailure>).errors ?? [];
    const place = first?.location ? `${first.location.file}:${first.location.line}: ` : "";
    throw new ModuleError(`cannot be compiled: ${place}${first?.text ?? String(cause)}`, { cause });
  }
}

/** Each call has a file of its own, so a module that two entries name shares no state between them. */
async function evaluate(code: string): Promise<unknown> {
  const folder = mkdtempSync(join(tmpdir(), "reckon-module-"));
  try {
    const outfile = join(folder, "module.mjs");
    writeFileSync(outfile, code);
    process.setSourceMapsEnabled(true);
    const { default: exported } = (await import(pathToFileURL(outfile).href).catch((cause: unknown) => {
      throw new ModuleError(`threw while loading: ${cause instanceof Error ? cause.message : String(cause)}`, {
        cause,
      });
    })) as { default?: unknown };
    if (exported === undefined)
      throw new ModuleError('has no default export. Add "export default" before its definition');
    return exported;
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** Loads a `.ts`, `.js` or `.mjs` module and gives its default export. One call at a time. */
export async function loadModule(path: string): Promise<LoadedModule> {
  clearTimeout(idle);
  try {
    const { code, hash, files } = pinned<Bundle>(`module ${path}`) ?? pin(`module ${path}`, await bundle(path));
    return { exported: await evaluate(code), hash, files, code };
  } finally {
    restSoon();
  }
}
