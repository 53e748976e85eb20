// The `reckon manifests` command. What it prints for the built-ins runs in deploy.test.ts.
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { readManifests } from "../../libs/tooling/stack/index.js";
import { installationOn, runReckon } from "../support/installation.js";

const root = resolve(import.meta.dirname, "../..");
const SITE = ["--image", "shop:1", "--namespace", "shop"];

function project(values = {}) {
  const { file, configure, run } = installationOn({ env: {} });
  file("site.ts", `console.log("loading");\n${readFileSync(join(root, "examples/website/website.ts"), "utf8")}`);
  configure({ controllers: [{ use: "./site.ts" }], ...values });
  return (...args) => run("manifests", ...args);
}

test("deploy/base is what `npm run deploy:base` prints", async () => {
  const script = JSON.parse(readFileSync(join(root, "package.json"), "utf8")).scripts["deploy:base"];
  const [, args, target] = /main\.js (.*) > (.*)$/.exec(script);
  const { stdout } = await runReckon(args.split(" "), { cwd: root });
  expect(stdout).toBe(readFileSync(join(root, target), "utf8"));
});

test("YAML and JSON hold the same objects, and nothing that a module prints", async () => {
  const manifests = project();
  const [yaml, json, crds] = await Promise.all([
    manifests(...SITE),
    manifests(...SITE, "--json"),
    manifests("--crds-only"),
  ]);
  expect(await readManifests(yaml.stdout)).toEqual(JSON.parse(json.stdout).items);
  expect(yaml.stdout).toMatch(
    // Pods wait for the last, so the users must be there by then.
    /^# {3}kubectl create namespace shop\n# .* generic test-\d+-nats-users .*\n# .* generic test-\d+-nats /m,
  );
  expect(yaml.stderr).toBe("loading\n");
  expect(parse(crds.stdout).metadata.name).toBe("websites.example.com");
});

test("a CRD that kubectl apply cannot hold is printed with a warning", async () => {
  const { file, configure, run } = installationOn({ env: {} });
  const site = readFileSync(join(root, "examples/website/website.ts"), "utf8");
  file("site.ts", site.replace("z.string()", 'z.string().describe("<".repeat(44_000))'));
  configure({ controllers: [{ use: "./site.ts" }] });
  const { code, stdout, stderr } = await run("manifests", "--crds-only");
  expect([code, parse(stdout).kind]).toEqual([0, "CustomResourceDefinition"]);
  expect(stderr).toMatch(/^Warning: The CRD websites.example.com takes 2[56]\d KiB.*kubectl apply --server-side/);
});

test.each([
  [["--namespace", "shop"], "with --image"],
  [["--image", "shop:1"], "with --namespace"],
  [["--image", "shop:1", "--namespace", "Shop"], "lower-case"],
  [[...SITE, "--nats", "http://bus"], "is not a NATS URL"],
  [[...SITE, "--nats", "nats://me:hunter2@bus"], "holds a credential"],
  [[...SITE, "--cluster", "target"], 'another cluster named "target"'],
])("%j exits 2, and prints no manifest", async (args, message) => {
  const { code, stdout, stderr } = await project()(...args);
  expect({ code, stdout }).toEqual({ code: 2, stdout: "" });
  expect(stderr).toContain(message);
  expect(stderr).not.toContain("hunter2");
});
