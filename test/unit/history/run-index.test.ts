import { expect, test } from "vitest";
import { Entries, pageFor, terms } from "../../../libs/protocol/run-index.js";

// A reader that hashed otherwise than the watcher did would find no runs, and not know.
test("the terms and pages of format 1 stay as they were stored", () => {
  const hashes = [
    terms.object({ namespace: "shop", name: "web" }, "default"),
    terms.event(7),
    terms.unnoted("pods", 300),
    terms.run("r"),
    terms.always,
  ];
  const entries = new Entries();
  for (const [at, term] of hashes.entries()) entries.add(term, 2 ** 40 + at);
  const pages = entries.paged(2, 2 ** 40 + 9);
  expect(pages).toMatchInlineSnapshot(`
    [
      "bf6GbgAAAAiNpJNEAAAABmc2r+QAAAAF",
      "sSfN8QAAAAml6xx9AAAABw==",
    ]
  `);
  for (const [at, term] of hashes.entries()) {
    const found = new Entries();
    found.load({ v: 1, throughSeq: 2 ** 40 + 9, entries: pages[pageFor(term, 2)] }, (one) => one === term);
    expect(found.positions()).toEqual([2 ** 40 + at]);
  }
});
