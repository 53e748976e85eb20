import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";

export const FIXTURES = resolve(import.meta.dirname, "../fixtures/history");
export const fixture = (name: string) => join(FIXTURES, name);

export const PASSWORD = "correct-horse-battery";
export const ESCAPES = "\u001b]0;title\u0007\u001b[2J\u009b31m\r\u202egone";
// eslint-disable-next-line no-control-regex
export const CONTROL_CHARACTERS = /[\u0000-\u0009\u000b-\u001f\u007f-\u009f\u202e]/;

/** The source of the fixture's website controller, with one edit. */
export function editedWebsite(from: string, to: string) {
  const source = readFileSync(fixture("website.mjs"), "utf8");
  if (!source.includes(from)) throw new Error(`website.mjs has no ${from}`);
  return source.replace(from, to);
}

export const jsonLines = (text: string) =>
  text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
