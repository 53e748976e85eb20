// `reckon plan` as a gate, on the first release's recording.
import { execFileSync, spawnSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parse } from "yaml";
import { planLines, planMarkdown } from "../../../cli/history/plan/formats.js";
import { render } from "../../../cli/history/text/lines.js";
import { kinds } from "../../../libs/sdk/index.js";
import { scaffold } from "../../../libs/tooling/scaffold/scaffold.js";
import { scratchFolder } from "../../../libs/tooling/stack/index.js";
import {
  CONTROL_CHARACTERS,
  editedWebsite,
  ESCAPES,
  fixture,
  FIXTURES,
  PASSWORD,
} from "../../support/history-fixture.js";
import { runReckon } from "../../support/installation.js";
import { ROOT } from "../../support/package.js";
import { deploying, shop, withReconcile } from "./fixtures.js";

const FILE = fixture("format-1.jsonl");
const MAIN = join(ROOT, "dist/cli/main.js");
const folder = scratchFolder("reckon-test");
afterAll(() => folder.remove());

let files = 0;
function configWith(source) {
  const [module, config] = ["mjs", "yaml"].map((extension) => join(folder.path, `${++files}.${extension}`));
  writeFileSync(module, source);
  writeFileSync(config, JSON.stringify({ controllers: [{ use: module }] }));
  return config;
}

const DELETING = "for (const page of ctx.list(kinds.ConfigMap, { owner: site })) ctx.delete(page); return; if (broken)";

test("where a replay finds no difference, it counts the keys that it left out, and the plan finds the deletions", async () => {
  const config = configWith(editedWebsite("if (broken)", `if (ctx.key.name === "home") { ${DELETING}; } if (broken)`));
  const flags = ["--config", config, "--from", FILE];
  const [replay, plan] = await Promise.all([
    runReckon(["replay", "--since", "12s", ...flags]),
    runReckon(["plan", ...flags]),
  ]);
  expect(replay.stdout).toMatch(/\? No difference[^]*Not covered: 2 living keys.*reckon plan/);
  expect(plan).toMatchObject({ code: 1, stdout: expect.stringMatching(/configmap\/home[^]*! Deletes 1 ConfigMap\./) });
});

test("an effect is answered from the first release's runs, and never executed", async () => {
  const env = { EFFECT_LOG: join(folder.path, "effects") };
  const config = configWith(editedWebsite("domain && !site.status?.address", "domain"));
  const { stdout } = await runReckon(["plan", "--config", config, "--from", FILE, "--json"], { env });
  expect(JSON.parse(stdout)).toMatchObject({ unanswered: [], controllers: [{ effects: { register: 1 } }] });
  expect(existsSync(env.EFFECT_LOG)).toBe(false);
});

test("code that prints or exits spoils neither the report nor the exit status, and nor does a closed pipe", async () => {
  const args = [
    "plan",
    "--config",
    configWith(editedWebsite("if (broken)", 'console.log("hello"); process.exit(0); if (broken)')),
    "--from",
    FILE,
  ];
  const { code, stdout } = await runReckon([...args, "--json"]);
  expect([code, JSON.parse(stdout).failing[0].reason]).toEqual([1, expect.stringContaining("process.exit")]);
  expect(spawnSync("bash", ["-c", 'set -o pipefail; "$@" | true', "-", process.execPath, MAIN, ...args]).status).toBe(
    1,
  );
});

test("an export with stand-ins needs the key once, and is then planned and replayed without it", async () => {
  const file = join(folder.path, "stand-ins.jsonl");
  const reckon = (...args) => runReckon(args, { cwd: FIXTURES });
  const exporting = ["export", file, "--stand-ins", "--from", FILE];
  expect(await reckon(...exporting)).toMatchObject({ code: 2, stderr: expect.stringContaining("needs the key") });
  expect(existsSync(file)).toBe(false);
  expect(await reckon(...exporting, "--key-file", "test.key")).toMatchObject({ code: 0 });
  expect(readFileSync(file, "utf8")).not.toMatch(new RegExp(`${PASSWORD}|${btoa(PASSWORD)}`));
  const only = ["--controller", "secret-copy", "--json", "--from"];
  const [locked, plan] = await Promise.all([reckon("plan", ...only, FILE), reckon("plan", ...only, file)]);
  expect(JSON.parse(locked.stdout).gaps[0].problem).toContain("--stand-ins");
  // The copy still equals its source. Only the first release's digest is written anew.
  const { gaps, changes } = JSON.parse(plan.stdout);
  expect([gaps, changes[0].objects[0].fields.map(({ field }) => field)]).toEqual([
    [],
    [expect.stringContaining("applied-fields")],
  ]);
});

test("a base that is missing is bad usage, and no verdict", async () => {
  const { code, stderr } = await runReckon(["plan", "--base", "gone.yaml", "--from", FILE], { cwd: FIXTURES });
  expect([code, stderr]).toEqual([2, expect.stringContaining("Give --base")]);
});

test("the text groups what is alike, and says what restarts", async () => {
  const report = await shop(["a", "b", "c", "d", "e"]).plan(deploying({ image: "web:2" }));
  expect(render(planLines(report, {}), false)).toMatch(
    /^~ update 5 Deployments {2}test · restarts their Pods\n.*deployment\/c -n shop, and 2 more\n.*image: "web:1" → "web:2"\n\n[^]*! Restarts the Pods of 5 Deployments\.\n! Without --base.*\n✗ Plan: 0 to create, 5 to change, 0 to delete, on 5 keys\./,
  );
});

test("text from objects and code stays text, and Markdown fits into a comment", async () => {
  const nasty = `\n\`\`\`\n<img src=x> @everyone ${ESCAPES}`;
  const report = await shop(Array.from({ length: 40 }, (_, index) => `k${index}`)).plan(
    withReconcile((one, ctx) => {
      ctx.apply(kinds.ConfigMap, { metadata: { name: one.metadata.name }, data: { [nasty]: nasty } }, { owner: one });
      throw new Error(`${nasty} ${"x".repeat(3900 + Number(one.metadata.name.slice(1)))}`);
    }),
  );
  const markdown = planMarkdown(report, {});
  expect(markdown + render(planLines(report, {}), false)).not.toMatch(CONTROL_CHARACTERS);
  expect(markdown.replace(/^(`{3,})\w+\n[^]*?^\1$/gm, "")).not.toMatch(/img|everyone/);
  expect([markdown.length < 65_536, markdown]).toEqual([
    true,
    expect.stringMatching(/40 keys would begin to fail[^]*<img[^]*Left out for length/),
  ]);
});

test("a new project's CI job passes a harmless change, and a deletion only once it is approved", () => {
  const { folder: cwd } = scaffold(join(folder.path, "project"), "0.1.0");
  const git = (...args) =>
    execFileSync("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args], { cwd, stdio: "pipe" });
  mkdirSync(join(cwd, "node_modules/.bin"), { recursive: true });
  symlinkSync(MAIN, join(cwd, "node_modules/.bin/reckon"));
  copyFileSync(FILE, join(cwd, "history.jsonl"));
  const counter = readFileSync(fixture("counter.mjs"), "utf8");
  writeFileSync(join(cwd, "src/controller.ts"), counter);
  for (const command of [["init"], ["add", "."], ["commit", "-m", "Start"]]) git(...command);
  const { steps } = parse(readFileSync(join(cwd, ".github/workflows/plan.yaml"), "utf8")).jobs.plan;

  function job(code, APPROVED) {
    writeFileSync(join(cwd, "src/controller.ts"), code);
    const env = { ...process.env, BASE: "HEAD", APPROVED, GITHUB_STEP_SUMMARY: join(folder.path, `${++files}.md`) };
    const { status } = spawnSync("bash", ["-e", "-c", steps.find(({ name }) => name === "Plan").run], { cwd, env });
    git("worktree", "remove", "--force", ".base");
    return [status, readFileSync(env.GITHUB_STEP_SUMMARY, "utf8")];
  }
  const deleting = counter.replace("if (count < 6)", "ctx.delete(map); $&");
  expect(job(`// Counts.\n${counter}`, "false")).toEqual([0, expect.stringContaining("No changes")]);
  expect(job(deleting, "false")).toEqual([1, expect.stringContaining("Deletes 1 ConfigMap")]);
  expect(job(deleting, "true")[0]).toBe(0);
});
