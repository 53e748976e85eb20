import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { format, resolveConfig } from "prettier";
import { readTextFile } from "../../libs/config/text-file.js";
import { UsageError } from "../../libs/config/usage-error.js";
import type { Results } from "../results.js";
import { chartOf } from "./chart.js";
import { detailTables, targetTable } from "./tables.js";

/** Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`. A page without them gets them at its end. */
export function withSection(page: string, name: string, text: string): string {
  const [open, close] = [`<!-- ${name} -->`, `<!-- /${name} -->`];
  const [from, to] = [page.indexOf(open), page.indexOf(close)];
  const section = `${open}\n\n${text}\n\n${close}`;
  if (from < 0 && to < 0) return `${page.trimEnd()}\n\n${section}\n`;
  if (from < 0 || to < from) throw new UsageError(`performance.md needs ${open} and, after it, ${close}.`);
  return page.slice(0, from) + section + page.slice(to + close.length);
}

/** Writes performance.svg, and the tables in performance.md. */
export async function writeReport(results: Results, folder: string): Promise<void> {
  const filepath = join(folder, "performance.md");
  const before = existsSync(filepath) ? readTextFile(filepath, "Make it readable.") : "# Performance";
  const page = withSection(
    withSection(before, "bench:targets", targetTable(results)),
    "bench:details",
    detailTables(results),
  );
  mkdirSync(folder, { recursive: true });
  writeFileSync(filepath, await format(page, { ...(await resolveConfig(filepath)), filepath }));
  writeFileSync(join(folder, "performance.svg"), chartOf(results));
}
