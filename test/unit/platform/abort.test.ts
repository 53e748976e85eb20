import { getEventListeners } from "node:events";
import { setImmediate as turn } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { linkedAbort } from "../../../libs/platform/abort.js";

test("a linked controller that ends leaves nothing on its parent, even after a garbage collection", async () => {
  const { signal } = new AbortController();
  const children = [linkedAbort(signal), linkedAbort(signal), linkedAbort(signal)];
  await turn();
  setFlagsFromString("--expose-gc");
  runInNewContext("gc")();
  await turn();
  expect(getEventListeners(signal, "abort")).toHaveLength(3);
  for (const child of children) child.abort();
  expect(getEventListeners(signal, "abort")).toEqual([]);
});

test("it takes the reason of the first parent that aborts, and lets go of the others", () => {
  const [first, second] = [new AbortController(), new AbortController()];
  const child = linkedAbort(first.signal, second.signal);
  first.abort("why");
  const late = linkedAbort(first.signal, second.signal);
  expect([child.signal.reason, late.signal.reason]).toEqual(["why", "why"]);
  expect(getEventListeners(second.signal, "abort")).toEqual([]);
});
