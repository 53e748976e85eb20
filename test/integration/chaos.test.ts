import { fileURLToPath } from "node:url";
import { expect, it, onTestFinished } from "vitest";
import { startProcess } from "../../libs/tooling/stack/index.js";

async function chaos(...args: string[]) {
  const child = startProcess(process.execPath, [
    fileURLToPath(new URL("../../dist/test/chaos/main.js", import.meta.url)),
    ...args,
  ]);
  onTestFinished(async () => void (await child.kill()));
  return { code: (await child.exited).code, output: child.output };
}

it("holds every guarantee through a short seeded round of faults", { timeout: 300_000 }, async () => {
  const { code, output } = await chaos("--seed", "1", "--minutes", "0.33");
  expect(code, output).toBe(0);
  expect(output).toMatch(/Seed 1: [1-9]\d* faults, [1-9]\d+ edits .* [1-9]\d+ versions checked .* 0 violations/);
});

it.each([
  ["--minutes", "0"],
  ["--seed", "x"],
  ["--faults", "meteor"],
])("refuses %s %s", async (flag, value) => {
  expect(await chaos(flag, value)).toEqual({ code: 2, output: expect.stringContaining(flag) });
});
