import { expect, test } from "vitest";
import { runBody } from "../../../cli/history/text/entries.js";
import { fieldLines } from "../../../cli/history/text/fields.js";
import { render } from "../../../cli/history/text/lines.js";

const write = { description: "apply configmap/a -n shop", write: { verb: "apply" } };

test.each([
  [{ status: "skipped" }, "· apply configmap/a -n shop  not sent, after an earlier failure"],
  [
    { status: "skipped", message: "Held back: its owner is gone." },
    "· apply configmap/a -n shop  Held back: its owner is gone.",
  ],
  [{ status: "failed", message: "Refused: no." }, "✗ apply configmap/a -n shop  failed: Refused: no."],
  [{ status: "applied", warnings: ["unknown field"] }, "✓ apply configmap/a -n shop\n    warning: unknown field"],
])("the history says what became of a write with %j", (result, expected) => {
  const lines = runBody({ effects: [], writes: [{ ...write, ...result }], outcome: { type: "done" } }, {});
  expect(render(lines.slice(0, -1), false).trimEnd()).toBe(expected);
});

test("a shortened diff shows an edit far down a text, and far along its line", () => {
  const text = (first, last) =>
    [first, ...Array.from({ length: 50 }, (_, at) => `line ${at}`), "x".repeat(3000) + last].join("\n");
  const shown = render(fieldLines([{ field: "f", before: text("a", "old"), after: text("b", "new") }], {}), false);
  expect(shown).toMatch(/- a\n +- …x+old\n.*among 50 lines[^]*\+ b\n +\+ …x+new\n/);
});
