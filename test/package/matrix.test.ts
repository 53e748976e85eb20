// From an empty folder to manifests, as an author does it, for each way to get the package and each end of Node's range.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { KubeClient } from "../../libs/cluster/client.js";
import { readManifests, scratchFolder, startProcess } from "../../libs/tooling/stack/index.js";
import { copySources, OUTSIDE_NPM, pack, succeed } from "../support/package.js";
import { descendantsOf, exported, survivorsOf } from "../support/processes.js";

const folder = scratchFolder("reckon-matrix");
const packages = {};

beforeAll(async () => {
  packages.tarball = await pack(join(folder.path, "clone"));
  const cwd = join(folder.path, "repository");
  copySources(cwd);
  const identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];
  for (const args of [["init"], ["add", "."], [...identity, "commit", "-m", "Test"]])
    await succeed("git", args, { cwd });
  packages["git URL"] = `git+${pathToFileURL(cwd)}`;
});
afterAll(() => folder.remove());

/** The folder with that version's node and npm: this Node's own, or conda-forge's. */
async function nodeFolder(major) {
  if (Number.parseInt(process.versions.node) === major) return dirname(process.execPath);
  const prefix = join(folder.path, `node-${major}`);
  await succeed("micromamba", ["create", "-y", "-p", prefix, "-c", "conda-forge", `nodejs=${major}`], {});
  return join(prefix, "bin");
}

describe.each([20, 24])("on Node %i", (major) => {
  let env;
  beforeAll(async () => {
    env = { ...OUTSIDE_NPM, PATH: `${await nodeFolder(major)}${delimiter}${process.env.PATH}` };
    expect(await succeed("node", ["--version"], { env })).toMatch(`v${major}.`);
  });

  test.each(["tarball", "git URL"])("init, its test, dev and manifests work from the %s", async (source) => {
    const cwd = join(folder.path, `${source} ${major}`, "shop");
    mkdirSync(cwd, { recursive: true });
    const run = (command, ...args) => succeed(command, args, { cwd, env });
    await run("npx", "--yes", "--package", packages[source], "reckon", "init", ".");
    const { dependencies } = JSON.parse(readFileSync(join(cwd, "package.json"), "utf8"));
    expect(dependencies["kube-reckon"]).toContain(source === "tarball" ? "file:vendor/" : packages[source]);
    await run("npm", "install", "--no-audit");
    await run("npm", "run", "typecheck");
    expect(await run("npm", "test")).toMatch(/Tests +2 passed/);

    const dev = startProcess("npm", ["run", "dev", "--", "--port", "0"], { cwd, env });
    onTestFinished(() => dev.kill());
    await dev.waitForLine(/^Running website/, { timeoutMs: 180_000 });
    const client = new KubeClient("default", { kubeconfig: exported(dev.output).KUBECONFIG });
    const resource = { apiVersion: "v1", plural: "configmaps", namespace: "default", name: "hello" };
    const page = async () => (await client.call({ verb: "get", resource })).data["index.html"];
    await expect.poll(page).toBe("<h1>Hello</h1>");
    const controller = join(cwd, "src/controller.ts");
    writeFileSync(controller, readFileSync(controller, "utf8").replace("site.spec.html", "$&.toUpperCase()"));
    await expect.poll(page).toBe("<H1>HELLO</H1>");
    const started = descendantsOf(dev.pid);
    // A terminal signals the whole group.
    process.kill(-dev.pid, "SIGINT");
    await expect.poll(() => survivorsOf(started)).toEqual([]);

    const manifests = await readManifests(
      await run("npx", "reckon", "manifests", "--image", "shop:1", "--namespace", "shop"),
    );
    expect(manifests.map(({ kind, metadata }) => `${kind} ${metadata.name}`)).toEqual(
      expect.arrayContaining(["CustomResourceDefinition websites.example.com", "Deployment shop-reconciler"]),
    );
  });
});
