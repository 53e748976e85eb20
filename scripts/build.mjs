// Compiles the source folders into dist/, file by file, and copies everything else in them (data, assets) beside it.
// With --types it also writes the declarations, which only the packed package needs.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { parse, tokTypes } from "acorn";
import { build } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const filesIn = (folder) =>
  existsSync(folder)
    ? readdirSync(folder, { recursive: true })
        .map((name) => join(folder, name))
        .filter((path) => statSync(path).isFile())
    : [];

const sources = ["libs", "services", "cli", "tour", "test/chaos", "test/simulation", "bench"]
  .flatMap(filesIn)
  .filter((path) => path.includes("assets") || !path.endsWith(".test.ts"));
// The console's assets are modules for the browser. Any other assets are data, whatever their names.
const isCode = (path) => path.endsWith(".ts") && !/(?<!console)[\\/]assets[\\/]/.test(path);

const { outputFiles } = await build({
  entryPoints: sources.filter(isCode),
  outdir: "dist",
  outbase: ".",
  format: "esm",
  platform: "node",
  target: "node20",
  write: false,
});

/**
 * Node 20 gives each `{ ...a, b }` a hidden class of its own, in the old generation, and takes ten times as long over it
 * as over `{ ...{}, ...a, b }`. The built-ins are left as they are, since their text is part of their revision.
 */
function withQuickSpreads({ path, text }) {
  if (!/dist[\\/](services|libs[\\/](?!controllers|sdk))/.test(path) || !/\{\s*\.\.\./.test(text)) return text;
  const tokens = [];
  parse(text, { ecmaVersion: "latest", sourceType: "module", onToken: tokens });
  const firsts = tokens.filter(({ type }, at) => type === tokTypes.ellipsis && tokens[at - 1].type === tokTypes.braceL);
  return [0, ...firsts.map(({ start }) => start)]
    .map((at, next) => text.slice(at, firsts[next]?.start))
    .join("...{}, ");
}

const wanted = new Map([
  ...outputFiles.map((file) => [file.path, Buffer.from(withQuickSpreads(file))]),
  ...sources.filter((path) => !isCode(path)).map((path) => [join(process.cwd(), "dist", path), readFileSync(path)]),
]);

// Unchanged files are left alone, so a build does not disturb processes that are starting from dist/.
for (const [path, contents] of wanted) {
  if (existsSync(path) && readFileSync(path).equals(contents)) continue;
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, contents, { mode: contents.subarray(0, 2).toString() === "#!" ? 0o755 : 0o644 });
}
for (const path of filesIn(join(process.cwd(), "dist"))) {
  if (!wanted.has(path.replace(/\.d\.ts$/, ".js")) && !wanted.has(path)) rmSync(path);
}

if (process.argv.includes("--types")) {
  const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
  execFileSync(process.execPath, [tsc, "--project", "tsconfig.types.json"], { stdio: "inherit" });
}
