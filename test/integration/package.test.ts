// The package as a user gets it. `npm run test:package` does more, with the registry, git and several versions of Node.
import { copyFileSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { scratchFolder, startProcess } from "../../libs/tooling/stack/index.js";
import { useStack } from "../support/installation.js";
import { OUTSIDE_NPM, pack, ROOT, seedDependencies, succeed } from "../support/package.js";

const stack = useStack();
const folder = scratchFolder("reckon-package");
const cwd = join(folder.path, "user");
const npx = (args, options = {}) => succeed("npx", ["--offline", ...args], { cwd, ...options });
let tarball;

beforeAll(async () => {
  tarball = await pack(join(folder.path, "clone"));
  seedDependencies(JSON.parse(readFileSync(join(ROOT, "package-lock.json"), "utf8")), cwd);
  writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
  await succeed("npm", ["install", "--offline", "--no-audit", tarball], { cwd });
});
afterAll(() => folder.remove());

test("the installed tarball runs the example with npx reckon", async () => {
  copyFileSync(join(cwd, "node_modules/kube-reckon/examples/website/website.ts"), join(cwd, "website.ts"));
  writeFileSync(join(cwd, "reckon.yaml"), "controllers:\n  - use: ./website.ts\n");
  await stack.kube.installCrds(await npx(["reckon", "manifests", "--crds-only"]));
  const env = { ...OUTSIDE_NPM, ...stack.env };
  const reckon = startProcess("npx", ["--offline", "reckon", "run", "--port", "0"], { cwd, env });
  onTestFinished(() => reckon.kill());

  const site = { apiVersion: "example.com/v1", kind: "Website", metadata: { name: "shop" }, spec: { html: "Hi" } };
  await stack.kube.api.create(site);
  const page = () => stack.kube.api.get({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "shop" } });
  await expect.poll(page).toMatchObject({ data: { "index.html": "Hi" } });
  await reckon.waitForLine(/Wrote/);
});

test("a new project with the tutorial's files type-checks and passes its tests", async () => {
  await npx(["reckon", "init", "shop"]);
  const project = join(cwd, "shop");
  expect(readFileSync(join(project, "vendor/kube-reckon.tgz")).equals(readFileSync(tarball))).toBe(true);
  expect([".gitignore", ".dockerignore", "Dockerfile"].filter((name) => !existsSync(join(project, name)))).toEqual([]);
  // It finds kube-reckon and zod in the folder above.
  mkdirSync(join(project, "node_modules"));
  for (const tool of [".bin", "typescript", "vitest"])
    symlinkSync(join(ROOT, "node_modules", tool), join(project, "node_modules", tool));

  // The tutorial goes on in a copy, so that one run checks both what init wrote and what the tutorial makes of it.
  const tutorial = readFileSync(join(ROOT, "docs/tutorial.md"), "utf8");
  const blocks = [...tutorial.matchAll(/^```(?:ts|yaml)\n((?:\/\/|#) (\S+)\n[^]*?)^```/gm)];
  expect(blocks).toHaveLength(tutorial.match(/^```(ts|yaml)/gm).length);
  const later = join(project, "src/tutorial");
  for (const [, code, path] of blocks) {
    mkdirSync(dirname(join(later, path)), { recursive: true });
    writeFileSync(join(later, path), code);
  }
  const example = readFileSync(join(ROOT, "examples/website/website.ts"), "utf8");
  const probe = `site.spec.html satisfies string;\n// @ts-expect-error Neither \`any\` nor \`never\` would be an error here.\nsite.spec.html satisfies number;\n`;
  writeFileSync(join(project, "src/example.ts"), example.replace("ctx.setCondition(", `${probe}$&`));
  expect(readFileSync(join(project, "src/example.ts"), "utf8")).toContain(probe);

  await succeed("npm", ["run", "typecheck"], { cwd: project });
  const output = await succeed("npm", ["test"], { cwd: project });
  expect(output).toMatch(/Test Files +2 passed \(2\)/);

  const manifests = await npx([
    "reckon",
    "manifests",
    "-c",
    join(later, "reckon.yaml"),
    "--image",
    "shop:1",
    "-n",
    "shop",
  ]);
  expect(manifests).toContain("name: shop-webhook");
});
