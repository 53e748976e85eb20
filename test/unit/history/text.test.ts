import { expect, test } from "vitest";
import { runBody } from "../../../cli/history/text/entries.js";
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
