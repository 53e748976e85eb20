import { expect, test } from "vitest";
import { mergeMemos } from "../../../libs/core/run/memo.js";

const call = (input, value) => ({ name: "get", input, atMs: 1, ended: { type: "returned", value } });
const memo = (effects, uid = "u") => ({ v: 1, key: "k", uid, cluster: "default", effects, objects: [] });

test("a result that is too large to keep does not leave the one before it in its place", () => {
  const merged = mergeMemos(memo([call(1, "x".repeat(2 ** 20))]), memo([call(1, "old"), call(2, "other")]));
  expect(merged.effects).toEqual([call(2, "other")]);
});

test("a memo keeps the latest 100 calls, and nothing of an earlier object", () => {
  const many = memo(Array.from({ length: 100 }, (_, index) => call(index, "old")));
  expect(mergeMemos(memo([call(-1, "new")]), many).effects).toEqual([call(-1, "new"), ...many.effects.slice(0, 99)]);
  expect(mergeMemos(memo([], "other"), many).effects).toEqual([]);
});
