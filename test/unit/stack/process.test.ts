import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { RECKON_MAIN, scratchFolder, startProcess, startReckon, waitFor } from "../../../libs/tooling/stack/index.js";

const BUILT = new URL("../../../dist/libs/tooling/stack/index.js", import.meta.url).href;
const node = (code, options?) => startProcess(process.execPath, ["--input-type=module", "-e", code], options);
// An orphan stays a zombie in a container whose first process reaps nothing.
const isAlive = (pid) =>
  /^[^Z]/.test(
    spawnSync("ps", ["-o", "stat=", "-p", `${pid}`])
      .stdout.toString()
      .trim(),
  );

test("keeps only the newest output, including a last line without a newline", async () => {
  const child = node(`for (let i = 0; i < 5000; i++) console.log(i); process.stdout.write("end")`, {
    maxOutputChars: 1000,
  });
  expect(await child.exited).toEqual({ code: 0, signal: null });
  expect(child.output.length).toBeLessThanOrEqual(1000);
  expect(child.lines.slice(-2)).toEqual(["4999", "end"]);
});

test("a wait for a line fails with the output once the process exits", async () => {
  await expect(node(`console.error("broken"); process.exit(3)`).waitForLine(/ready/)).rejects.toThrow(
    /status 3.*broken/s,
  );
});

test("a program that does not exist exits with 127 and says why", async () => {
  const child = startProcess("/no/such/program");
  expect((await child.stop()).code).toBe(127);
  expect(child.output).toContain("ENOENT");
});

test("stop ends a frozen process that ignores SIGTERM, and its children", async () => {
  const child = startProcess("sh", ["-c", "trap '' TERM; sleep 600 & echo $!; wait"]);
  const grandchild = await child.waitForLine(/^\d+$/);
  child.signal("SIGSTOP");
  expect((await child.stop({ graceMs: 50 })).signal).toBe("SIGKILL");
  await waitFor("the grandchild to end", () => !isAlive(grandchild));
});

test.each([
  ["SIGKILL", "SIGKILL"],
  ["Ctrl-C", "SIGINT"],
  ["an uncaught error", "SIGUSR2"],
])("%s in the parent leaves no process and no folder", async (_, signal) => {
  const home = scratchFolder("reckon-test");
  onTestFinished(home.remove);
  const awkward = join(home.path, "it's a $folder\n*");
  mkdirSync(awkward);
  const parent = node(
    `import { scratchFolder, startProcess } from ${JSON.stringify(BUILT)};
     process.on("SIGUSR2", () => { throw new Error("uncaught"); });
     const children = [startProcess("sleep", ["600"]), startProcess("sleep", ["600"])];
     children[1].signal("SIGSTOP");
     console.log(JSON.stringify({ pids: children.map((child) => child.pid), path: scratchFolder("x").path }));`,
    { env: { TMPDIR: awkward } },
  );
  const { pids, path } = JSON.parse(await parent.waitForLine(/pids/));
  expect([...pids.map(isAlive), existsSync(path)]).toEqual([true, true, true]);
  process.kill(-parent.pid, signal);
  await waitFor("the clean-up", () => !pids.some(isAlive) && !existsSync(path));
  expect(existsSync(awkward)).toBe(true);
});

test("the source and the build both run the built command", async () => {
  const built = node(`import { RECKON_MAIN } from ${JSON.stringify(BUILT)}; console.log(RECKON_MAIN)`);
  await built.exited;
  expect([RECKON_MAIN, built.output]).toEqual([resolve("dist/cli/main.js"), resolve("dist/cli/main.js")]);
});

test("a wait times out with its description and last error, even if the condition hangs", async () => {
  let calls = 0;
  const condition = () => (calls++ === 0 ? Promise.reject(new Error("refused")) : new Promise(() => {}));
  await expect(waitFor("the door", condition, { timeoutMs: 60 })).rejects.toThrow("waiting for the door: refused");
});

test("startReckon parses JSON lines alone, and hides the user's kubeconfig", async () => {
  vi.stubEnv("KUBECONFIG", "/home/user/production");
  onTestFinished(() => void vi.unstubAllEnvs());
  const code = `console.log("{plain"); console.log(JSON.stringify({ msg: "up", config: process.env.KUBECONFIG }))`;
  const child = startReckon([], { nodeArgs: ["-e", code] });
  await child.waitForLog(/up/);
  expect(child.logs).toEqual([{ msg: "up", config: "/dev/null" }]);
});

test("knows a service's address after its log has scrolled past it", async () => {
  const code = `console.log(JSON.stringify({ msg: "Serving /readyz", port: 4321 })); console.log("busy\\n".repeat(100))`;
  const child = startReckon([], { nodeArgs: ["-e", code], maxOutputChars: 100 });
  await child.exited;
  expect(child.output).not.toContain("Serving");
  expect(await child.url()).toBe("http://127.0.0.1:4321");
});
