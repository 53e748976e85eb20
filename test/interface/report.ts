import { readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import ts from "typescript";
import { expect } from "vitest";

export const ROOT = resolve(import.meta.dirname, "../..");
const REPORT = "test/interface/report.txt";

export const KINDS = ["export", "command", "flag", "variable", "config", "route", "metric"];

export const reportLines = () =>
  readFileSync(join(ROOT, REPORT), "utf8")
    .split(/\r?\n/)
    .filter((line) => line !== "" && !line.startsWith("#"));

/** The report's items of one kind, without the word for the kind. */
export const reported = (kind) =>
  reportLines().flatMap((line) => (line.startsWith(`${kind} `) ? line.slice(kind.length + 1) : []));

/** Fails unless the code has exactly the report's items of this kind. Nothing here writes the report. */
export function expectReported(kind, items) {
  const [promised, found] = [new Set(reported(kind)), new Set(items)];
  const complaint = (text, these, others) => {
    const lines = [...these].filter((item) => !others.has(item)).map((item) => `${kind} ${item}`);
    return lines.length > 0 ? [text, ...lines.sort()] : [];
  };
  const problems = [
    ...complaint("These have left the public interface, and programs rely on them. Bring them back:", promised, found),
    ...complaint(`These are new. If every later release is to keep them, add them to ${REPORT}:`, found, promised),
  ];
  if (problems.length > 0) expect.fail(problems.join("\n"));
}

/** Every syntax node of the product's source files whose text matches, wherever those files are. */
export function nodesInSources(pattern) {
  const nodes = [];
  const visit = (node) => (nodes.push(node), void node.forEachChild(visit));
  for (const folder of ["cli", "libs", "services"]) {
    for (const path of readdirSync(join(ROOT, folder), { recursive: true })) {
      if (!path.endsWith(".ts") || path.endsWith(".test.ts")) continue;
      const text = readFileSync(join(ROOT, folder, path), "utf8");
      if (pattern.test(text)) visit(ts.createSourceFile(path, text, ts.ScriptTarget.Latest, true));
    }
  }
  return nodes;
}
