import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { UsageError } from "../../../libs/platform/usage-error.js";
import { readConfigFile } from "../../../libs/runtime/config/config-file.js";
import { givenOrigin, installedOrigin } from "../../../libs/tooling/scaffold/origin.js";
import { projectName, scaffold } from "../../../libs/tooling/scaffold/scaffold.js";
import { scratchFolder } from "../../../libs/tooling/stack/index.js";

function emptyFolder() {
  const folder = scratchFolder("reckon-scaffold");
  onTestFinished(() => folder.remove());
  return folder.path;
}

test("any folder gives a name that suits an installation and a Service", () => {
  expect(["/a/My Shop_2", "/a/2048", "/a/网站"].map(projectName)).toEqual([
    "my-shop-2",
    "my-controller",
    "my-controller",
  ]);
  const isValid = (folder) => /^[a-z]([a-z0-9-]{0,28}[a-z0-9])?$/.test(projectName(folder));
  fc.assert(fc.property(fc.string({ maxLength: 80, size: "max" }), isValid), { seed: 1 });
});

test("a name that YAML would read as another type stays a name", () => {
  const { folder } = scaffold(join(emptyFolder(), "null"), "0.1.0");
  expect(readConfigFile(join(folder, "reckon.yaml")).values.name).toBe("null");
});

test("writes nothing if one of its files exists, or the folder is a file", () => {
  const folder = emptyFolder();
  writeFileSync(join(folder, "README.md"), "mine");
  expect(() => scaffold(folder, "0.1.0")).toThrow(/already has README\.md/);
  expect(() => scaffold(join(folder, "README.md"), "0.1.0")).toThrow(UsageError);
  expect(readdirSync(folder)).toEqual(["README.md"]);
  expect(readFileSync(join(folder, "README.md"), "utf8")).toBe("mine");
});

test.each([
  ["git+https://git.example/reckon.git#abc", { type: "spec", spec: "git+https://git.example/reckon.git#abc" }],
  ["https://files.example/reckon.tgz", { type: "spec", spec: "https://files.example/reckon.tgz" }],
  ["https://registry.example/kube-reckon/-/kube-reckon-1.2.3.tgz", { type: "spec", spec: "^1.2.3" }],
  [undefined, { type: "spec", spec: "^1.2.3" }],
  ["file:here.tgz", { type: "tarball", path: expect.stringMatching(/reckon-scaffold-\w+\/here\.tgz$/) }],
  ["file:since-deleted.tgz", { type: "self" }],
])("a copy installed from %s", (resolved, origin) => {
  const folder = emptyFolder();
  const root = join(folder, "node_modules/kube-reckon");
  mkdirSync(root, { recursive: true });
  writeFileSync(join(folder, "here.tgz"), "");
  const lock = { packages: { "node_modules/kube-reckon": { resolved } } };
  writeFileSync(join(folder, "node_modules/.package-lock.json"), JSON.stringify(lock));
  expect(installedOrigin({ root, name: "kube-reckon", version: "1.2.3" })).toEqual(origin);
});

test("--package takes URLs and versions, and refuses a tarball that is not there", () => {
  for (const spec of ["git@git.example:a/b.git", "git+file:///a", "^1.2.0"])
    expect(givenOrigin(spec)).toEqual({ type: "spec", spec });
  for (const spec of ["missing.tgz", "file:missing.tgz", "1.tgz", ""])
    expect(() => givenOrigin(spec)).toThrow(UsageError);
});
