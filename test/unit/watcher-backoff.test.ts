import { expect, test } from "vitest";
import { backoffMs } from "../../services/watcher/watch-state.js";

test("a watcher's wait doubles up to 30 s, and chance takes up to half of it off", () => {
  const failures = [0, 1, 2, 5, 9, 2000];
  expect(failures.map((count) => backoffMs(count, 1))).toEqual([0, 200, 400, 3200, 30_000, 30_000]);
  expect(failures.map((count) => backoffMs(count, 0))).toEqual([0, 100, 200, 1600, 15_000, 15_000]);
});
