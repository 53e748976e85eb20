import { readFileSync, writeFileSync } from "node:fs";

/** Reads what controllers note with test/fixtures/journal.ts, in any process that has `env`. */
export function startJournal(path: string) {
  writeFileSync(path, "");
  return {
    env: { TEST_JOURNAL: path },
    /** The entries of one type so far, oldest first: all, or those for one object's name. */
    seen: (what: "run" | "gone" | "abort", name?: string) =>
      readFileSync(path, "utf8")
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line))
        .filter((entry) => entry.what === what && (name === undefined || entry.name === name)),
  };
}
