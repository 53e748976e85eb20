import fc from "fast-check";
import * as sdk from "kube-reckon";
import { describe, expect, test } from "vitest";
import { applyMergePatch } from "../../../libs/sdk/merge-patch.js";
import { formatSelector, meetsAll, parseSelector } from "../../../libs/sdk/selector.js";

const holds = (...args) => fc.assert(fc.property(...args), { seed: 1, numRuns: 200 });

describe("durations", () => {
  test.each(
    Object.entries({ 0: 0, "90m": 5.4e6, "1.5h": 5.4e6, "2h30m": 9e6, "-1m30s": -9e4, "+.5s": 500, "1500µs": 1.5 }),
  )("%s is %d ms", (text, ms) => expect(sdk.parseDuration(text)).toBe(ms));
  test.each(["", "1", "1d", "h", "1h ", "1h-5m", "1H", "1e3s", "9999999h"])("%j is no duration", (text) =>
    expect(sdk.parseDuration(text)).toBeUndefined(),
  );
  test("a printed duration reads back as the same", () =>
    holds(fc.integer({ min: -1e9, max: 1e9 }), (ms) => {
      expect(sdk.parseDuration(sdk.formatDuration(ms))).toBeCloseTo(ms, 5);
    }));
  test.each([-1, NaN, Infinity, "soon", "-1s", undefined])("requeueAfter refuses %s", (delay) =>
    expect(() => sdk.requeueAfter(delay)).toThrow(/is not a delay/),
  );
  test("a duration setting gives milliseconds, and takes no bare number but 0", () => {
    const schema = sdk.durationSetting();
    expect(["1m30s", 0].map((value) => schema.parse(value))).toEqual([90_000, 0]);
    for (const bad of [10, "1d", "-1s"]) expect(schema.safeParse(bad).error.issues[0].message).toMatch(/such as 30s/);
  });
});

describe("quantities", () => {
  test.each([
    ["100", "100000m", "0.1k", "1e2", "1E2", "+100.", 100],
    ["100Gi", "102400Mi", "104857600Ki", "107374182400"],
    ["1E", "1e18", "1000P"],
    ["1n", "0.1n", "1e-30"],
    ["-1n", "-0.1n"],
    [".5Ki", "512"],
  ])("%s is equal to its other spellings", (...spellings) => {
    for (const other of spellings) expect(sdk.quantitiesEqual(spellings[0], other), String(other)).toBe(true);
  });
  test.each(["", "1 Gi", "1gi", "1K", "Gi", ".", "1e", "1e1.5", "1e2Gi", "0x10", "1e9999", null, NaN])(
    "%j is no quantity",
    (text) => expect(sdk.parseQuantity(text)).toBeUndefined(),
  );
  test("quantities compare exactly beyond floating point", () =>
    holds(fc.bigInt({ min: 0n, max: 2n ** 70n }), (n) => {
      expect(sdk.compareQuantities(`${n}Ki`, `${n * 1024n}`)).toBe(0);
      expect(sdk.compareQuantities(`${n}Ki`, `${n * 1024n}.000000001`)).toBe(-1);
    }));
});

describe("selectors", () => {
  test.each([
    ["", true],
    ["a=1, b == 2", true],
    ["a in (2, 1),!c", true],
    ["c notin (1),c!=1", true],
    ["a,c", false],
    ["a notin (1,2)", false],
    ["constructor", false],
    [{ a: "1", b: "" }, false],
  ])("%j matches a=1,b=2: %s", (selector, matches) =>
    expect(sdk.matchesLabels(selector, { a: "1", b: "2" })).toBe(matches),
  );
  test.each(["a=b c", "a,,b", "=1", "a in 1", { a: 1 }])("%j is refused", (selector) =>
    expect(() => parseSelector(selector)).toThrow(/Bad label selector/),
  );
  test("the canonical spelling selects the same labels, whatever the order of the terms", () => {
    const terms = fc.array(fc.constantFrom("a", "!a", "a=1", "b!=1", "b in (2,1)", "a notin (1,2)"));
    const labels = fc.dictionary(fc.constantFrom("a", "b"), fc.constantFrom("1", "2", "3"));
    holds(terms, labels, (list, given) => {
      const canonical = formatSelector(parseSelector(list.join()));
      expect(formatSelector(parseSelector(list.toReversed().join()))).toBe(canonical);
      expect(meetsAll(parseSelector(canonical), given)).toBe(sdk.matchesLabels(list.join(), given));
    });
  });
});

describe("merge patches", () => {
  const { object } = fc.letrec((tie) => ({
    value: fc.oneof({ maxDepth: 3 }, fc.nat(2), fc.array(fc.nat(2), { maxLength: 2 }), tie("object")),
    object: fc.dictionary(fc.constantFrom("a", "b", "constructor", "__proto__"), tie("value")),
  }));
  test("the patch between two objects turns one into the other, and is empty only if they are equal", () =>
    holds(object, object, (from, to) => {
      const patch = sdk.mergePatchBetween(from, to);
      expect(sdk.jsonEqual(applyMergePatch(from, patch), to)).toBe(true);
      expect(Object.keys(patch).length === 0).toBe(sdk.jsonEqual(from, to));
    }));
  test("a patch names only what differs, and replaces lists whole", () =>
    expect(sdk.mergePatchBetween({ a: { b: 1, c: 1 }, d: [1], e: 1 }, { a: { b: 1 }, d: [1, 2], e: 1 })).toEqual({
      a: { c: null },
      d: [1, 2],
    }));
});

describe("conditions", () => {
  const now = new Date("2025-01-02T03:04:05.678Z");
  const ready = { type: "Ready", status: "True", reason: "New", message: "" };
  test("a condition is replaced where it stands, and its time moves only with its status", () => {
    const stored = (status) => [{ type: "Ready", status, lastTransitionTime: "then" }, { type: "Other" }];
    const merged = (lastTransitionTime) => [{ ...ready, lastTransitionTime }, { type: "Other" }];
    expect(sdk.mergeCondition(stored("True"), ready, now)).toEqual(merged("then"));
    expect(sdk.mergeCondition(stored("False"), ready, now)).toEqual(merged("2025-01-02T03:04:05Z"));
  });
  test("an absent time stays absent", () =>
    expect(sdk.mergeCondition([{ type: "Ready", status: "True" }], ready, now)).toStrictEqual([ready]));
});

describe("the control loop", () => {
  const raise = (field, targetOf) =>
    sdk.controlFunction({
      describe: () => field,
      sense: (copy) => targetOf(copy) - copy[field],
      compare: (gap) => gap > 0,
      respond: (copy) => void copy[field]++,
      cleanup: (copy) => --copy[field] <= 0,
    });
  const loopTo = (target) => sdk.controlLoop([raise("a", () => target), raise("b", (copy) => copy.a)]);

  test("a function sees the edits of the ones before it, and the quiet pass counts towards the limit", () => {
    const copy = { a: 0, b: 0 };
    loopTo(3).run(copy);
    expect(copy).toEqual({ a: 3, b: 3 });
    expect(() => loopTo(4).run({ a: 0, b: 0 })).toThrow("No fixed point after 4 passes. Still responding: a, b.");
  });
  test("clean-up repeats until all are done, and past the limit only warns", () => {
    const warnings = [];
    const log = { warn: (line) => warnings.push(line) };
    expect(loopTo(0).cleanup({ a: 4, b: 1 }, log)).toBe(true);
    expect(loopTo(0).cleanup({ a: 1, b: 5 }, log)).toBe(false);
    expect(warnings).toEqual(["Clean-up is not done after 4 passes: b"]);
  });
});
