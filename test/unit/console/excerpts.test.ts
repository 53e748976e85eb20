import fc from "fast-check";
import { expect, test } from "vitest";
import { excerpts } from "../../../services/console/assets/excerpts.js";

const TEXT = Array.from({ length: 2000 }, (_, index) => `word${index}`);

test("the excerpts of long texts are short, and have every edit", () => {
  const places = fc.uniqueArray(fc.nat(TEXT.length - 1), { minLength: 1, maxLength: 10 });
  const property = fc.property(places, fc.constantFrom("NEW", "", "A LONGER ONE"), (edited, word) => {
    const after = TEXT.map((one, at) => (edited.includes(at) ? word && `${word}${at}!` : one));
    const [old, now] = excerpts(TEXT.join(" "), after.join(" "));
    for (const at of edited)
      expect([old, now]).toEqual([TEXT[at], after[at]].map((one) => expect.stringContaining(one)));
    expect(old.length + now.length).toBeLessThan(3000);
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});

test("where edits are left out, the excerpt says so", () => {
  const after = TEXT.map((one, at) => (at % 20 === 0 ? "NEW" : one));
  for (const side of excerpts(TEXT.join(" "), after.join(" "))) expect(side).toMatch(/\d+ more characters, with edits/);
});
