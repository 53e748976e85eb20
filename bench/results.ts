import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { arch, availableParallelism, cpus, platform, totalmem } from "node:os";
import { dirname } from "node:path";
import { z } from "zod";
import { readTextFile } from "../libs/platform/text-file.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { SERVER_PROGRAMS, findPrograms } from "../libs/tooling/stack/index.js";

const resultSchema = z.object({
  at: z.string(),
  hardware: z.string(),
  versions: z.record(z.string(), z.string()),
  sizes: z.record(z.string(), z.number()),
  /** One value for each round. */
  series: z.record(z.string(), z.array(z.number()).min(1)),
});
export type Result = z.infer<typeof resultSchema>;

const fileSchema = z.object({ format: z.literal(1), measures: z.record(z.string(), resultSchema) });
/** By the name of the measure. */
export type Results = Readonly<Record<string, Result>>;

/** A file that is not there has no results. */
export function readResults(path: string): Results {
  if (!existsSync(path)) return {};
  const fix = "Move it away, or name another file with --results.";
  const text = readTextFile(path, fix);
  try {
    return fileSchema.parse(JSON.parse(text)).measures;
  } catch (cause) {
    throw new UsageError(`${path} is not a file of results in format 1. ${fix}`, { cause });
  }
}

/** Replaces one measure's result, and keeps the others. */
export function saveResult(path: string, measure: string, result: Result): void {
  const file = fileSchema.parse({ format: 1, measures: { ...readResults(path), [measure]: result } });
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.new`, `${JSON.stringify(file, undefined, 2)}\n`);
  renameSync(`${path}.new`, path);
}

export async function describeMachine(withGo: boolean): Promise<Pick<Result, "hardware" | "versions">> {
  const programs = await findPrograms([...SERVER_PROGRAMS, ...(withGo ? ["kube-controller-manager" as const] : [])]);
  const versionOf = (path: string): string =>
    /\d+\.\d+\.\d+/.exec(execFileSync(path, ["--version"], { encoding: "utf8" }))?.[0] ?? "unknown";
  const packageVersion = (name: string): string =>
    (createRequire(import.meta.url)(`${name}/package.json`) as { version: string }).version;
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return {
    hardware: `${availableParallelism()} cores of ${cpus()[0]?.model.trim()}, ${memory}, ${platform()} ${arch()}`,
    versions: {
      "kube-reckon": packageVersion("kube-reckon"),
      node: process.versions.node,
      "@kubernetes/client-node": packageVersion("@kubernetes/client-node"),
      ...Object.fromEntries(Object.entries(programs).map(([name, path]) => [name, versionOf(path)])),
    },
  };
}
