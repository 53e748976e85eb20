// Writes YAML that kubectl reads back as the same values. It reads YAML 1.1, where `on` and `NO` are booleans and
// `1_000` is a number, and its parser takes some more for numbers than that standard does.
import { Document, Scalar, visit } from "yaml";

/** Matched once the underscores are gone, as Go's parser does it. */
const NUMBER = /^[-+]?(0[box][-+]?[\da-f]+|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)$/i;
/** Line breaks of YAML 1.1, characters that it allows only as escapes, and those that turn text around. */
const UNSAFE = /[\u007f-\u009f\u2028-\u202e\u2066-\u2069\ufeff\ufffe\uffff]/g;
/** A block cannot keep white space at its start, or on an otherwise empty line. */
const NO_BLOCK = /^\s[^]*\n|^\n|\n[ \t]+(\n|$)/;

function needsQuotes(text: string): boolean {
  return (
    (!text.startsWith("_") && NUMBER.test(text.replaceAll("_", ""))) || NO_BLOCK.test(text) || text.search(UNSAFE) >= 0
  );
}

export function toYaml(value: unknown): string {
  const document = new Document(value, { compat: "yaml-1.1", aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_, node) {
      if (typeof node.value === "string" && needsQuotes(node.value)) node.type = Scalar.QUOTE_DOUBLE;
    },
  });
  return document
    .toString({ lineWidth: 0, doubleQuotedAsJSON: true })
    .replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
