import { expect } from "vitest";
import type { ReckonProcess } from "../../libs/tooling/stack/index.js";

/** Waits until a service's `/readyz` lists such a problem. */
export const expectProblem = (service: ReckonProcess, problem: RegExp) =>
  expect.poll(() => service.problems()).toContainEqual(expect.stringMatching(problem));
