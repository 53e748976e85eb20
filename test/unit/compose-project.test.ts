import {
  mkdirSync,
  readFileSync,
  readdirSync,
  readlinkSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { copyProject } from "../../libs/tooling/compose/copy-project.js";
import { scratchFolder } from "../../libs/tooling/stack/index.js";

function folders() {
  const scratch = scratchFolder("reckon-copy");
  onTestFinished(() => scratch.remove());
  const [from, to] = ["from", "to"].map((name) => join(scratch.path, name));
  const write = (path, text, mode = 0o600) => {
    mkdirSync(dirname(join(from, path)), { recursive: true, mode: 0o700 });
    writeFileSync(join(from, path), text, { mode });
  };
  return { from, to, write };
}

test("any user can read the copy of a private project, which keeps links and programs, and has no .git", () => {
  const { from, to, write } = folders();
  write("src/a.ts", "a");
  write("tool", "#!/bin/sh", 0o700);
  write(".git/config", "");
  symlinkSync("src/a.ts", join(from, "link"));
  copyProject(from, to);

  const modes = [".", "src", "src/a.ts", "tool"].map((path) => statSync(join(to, path)).mode & 0o777);
  expect(modes).toEqual([0o755, 0o755, 0o644, 0o755]);
  expect([readdirSync(to), readlinkSync(join(to, "link"))]).toEqual([["link", "src", "tool"], "src/a.ts"]);
});

test("a second copy follows edits, removals and changes of type, and touches nothing else", () => {
  const { from, to, write } = folders();
  for (const path of ["same", "edited", "old/removed", "becomes-folder"]) write(path, "1");
  copyProject(from, to);
  utimesSync(join(to, "same"), 1, 1);
  write("edited", "2");
  for (const path of ["old", "becomes-folder"]) rmSync(join(from, path), { recursive: true });
  write("becomes-folder/inner", "3");
  copyProject(from, to);

  expect(readdirSync(to)).toEqual(["becomes-folder", "edited", "same"]);
  expect(["edited", "becomes-folder/inner"].map((path) => readFileSync(join(to, path), "utf8"))).toEqual(["2", "3"]);
  expect(statSync(join(to, "same")).mtimeMs).toBe(1000);
});
