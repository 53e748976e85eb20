import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { format, resolveConfig } from "prettier";
import { readTextFile } from "../../libs/platform/text-file.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import type { Results } from "../results.js";
import { chartOf } from "./chart.js";
import { detailTables, methodOf, targetTable } from "./tables.js";

/** Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`. A page without them gets them at its end. */
export function withSection(page: string, name: string, text: string): string {
  const [open, close] = [`<!-- ${name} -->`, `<!-- /${name} -->`];
  const [from, to] = [page.indexOf(open), page.indexOf(close)];
  const section = `${open}\n\n${text}\n\n${close}`;
  if (from < 0 && to < 0) return `${page.trimEnd()}\n\n${section}\n`;
  if (from < 0 || to < from) throw new UsageError(`The page needs ${open} and, after it, ${close}.`);
  return page.slice(0, from) + section + page.slice(to + close.length);
}

async function fillPage(filepath: string, title: string, sections: Record<string, string>): Promise<void> {
  let page = existsSync(filepath) ? readTextFile(filepath, "Make it readable.") : `# ${title}`;
  for (const [name, text] of Object.entries(sections)) page = withSection(page, `bench:${name}`, text);
  writeFileSync(filepath, await format(page, { ...(await resolveConfig(filepath)), filepath }));
}

/** Writes performance.svg, the tables in performance.md, and the takeover times in guarantees.md. */
export async function writeReport({ takeover, ...results }: Results, folder: string): Promise<void> {
  mkdirSync(folder, { recursive: true });
  const targets = targetTable(results, (measure) => measure !== "takeover");
  await fillPage(join(folder, "performance.md"), "Performance", { targets, details: detailTables(results) });
  writeFileSync(join(folder, "performance.svg"), chartOf(results));
  if (!takeover) return;
  const times = targetTable({ takeover }, (measure) => measure === "takeover");
  await fillPage(join(folder, "guarantees.md"), "Guarantees", {
    takeover: `${times}\n\n${methodOf("takeover", takeover)}`,
  });
}
