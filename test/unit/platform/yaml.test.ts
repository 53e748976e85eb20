import fc from "fast-check";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { toYaml } from "../../../libs/platform/yaml.js";

// kubectl reads each of these as another value, or refuses it, unless it is in double quotes.
const MISREAD = ["on", "NO", "y", "~", "1_000", "017", "1e3", ".5", "+.inf", "0O17", "0X1F", "0b-1", "+_1", "0_x1f"];
const REFUSED = ["a\u0085b", "a\u2028b", "a\u007fb", "a\ufffe", "\ta\nb", "\n\ta", "  \n  \n"];

test.each([...MISREAD, ...REFUSED])("%j is quoted, as a key and as a value", (text) => {
  const [, key, value] = /^("[ -~]*"): ("[ -~]*")\n$/.exec(toYaml({ [text]: text })) ?? [];
  expect([key, value].map((one) => JSON.parse(one))).toEqual([text, text]);
});

test("ordinary text stays plain, and a file a block", () => {
  expect(toYaml({ image: "web:1.2", size: "10Gi", on: true, file: "a:\n  b\n" })).toBe(
    'image: web:1.2\nsize: 10Gi\n"on": true\nfile: |\n  a:\n    b\n',
  );
});

test("both versions of YAML read back what was written", () => {
  const text = fc.string({ unit: fc.constantFrom(..."01_.:-+exoyn<=~#'\" \t\n\u0085"), maxLength: 6 });
  const property = fc.property(text, (one) => {
    for (const version of ["1.1", "1.2"]) expect(parse(toYaml({ a: [one] }), { version })).toEqual({ a: [one] });
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
