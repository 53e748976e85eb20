import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFailed, onTestFinished, test } from "vitest";
import { KubeClient } from "../../libs/cluster/client.js";
import { scaffold } from "../../libs/tooling/scaffold/scaffold.js";
import { scratchFolder, startKube, startReckon } from "../../libs/tooling/stack/index.js";
import { runReckon } from "../support/installation.js";
import { descendantsOf, exported, survivorsOf } from "../support/processes.js";

function newProject() {
  const folder = scratchFolder("reckon-dev-test");
  onTestFinished(() => folder.remove());
  const { folder: cwd } = scaffold(join(folder.path, "my shop"), "0.1.0");
  /** As many editors do: a new file takes the old one's place. */
  const save = (path, text) => {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    writeFileSync(join(cwd, ".saving"), text);
    renameSync(join(cwd, ".saving"), join(cwd, path));
  };
  return {
    cwd,
    save,
    edit: (path, from, to) => save(path, readFileSync(join(cwd, path), "utf8").replace(from, to)),
    dev(...args) {
      const dev = startReckon(["dev", "--port", "0", ...args], { cwd });
      onTestFailed(() => console.log(dev.output));
      onTestFinished(() => dev.kill());
      return dev;
    },
  };
}

const GUARD = `import { defineController, defineWebhook, kinds, refuse } from "kube-reckon";
import { Website } from "./website.js";
const rules = [{ operations: ["UPDATE"] }];
const admit = (site) => (site.spec.html === "bad" ? refuse("No bad pages") : undefined);
export default defineController({
  name: "guard", for: kinds.Secret, reconcile() {},
  webhooks: [defineWebhook({ name: "guard.example.com", kind: Website, rules, admit })],
});`;

const VERSIONS = `versions: { v2: {
  spec: z.object({ body: z.string() }),
  toStored: ({ spec }) => ({ spec: { html: spec.body } }),
  fromStored: ({ spec }) => ({ spec: { body: spec.html } }),
} }`;

test("runs a new project, follows good and broken saves, and leaves nothing behind on Ctrl-C", async () => {
  const { cwd, save, edit, dev: start } = newProject();
  // Written for production. Neither this cluster nor three replicas exist here.
  edit("reckon.yaml", /$/, "clusters: { default: { kubeconfig: ./production.yaml } }\nbus: { replicas: 3 }\n");
  const dev = start("--apply", "sample.yaml");
  await dev.waitForLine(/^Running website\./, { timeoutMs: 150_000 });
  const client = new KubeClient("default", { kubeconfig: exported(dev.output).KUBECONFIG });
  const get = (apiVersion, plural) =>
    client.call({ verb: "get", resource: { apiVersion, plural, namespace: "default", name: "hello" } });
  const page = async () => (await get("v1", "configmaps")).data["index.html"];
  await expect.poll(page).toBe("<h1>Hello</h1>");
  expect((await fetch(/Console: (\S+)/.exec(dev.output)[1])).status).toBe(200);

  edit(
    "src/controller.ts",
    /^([^]*)site\.spec\.html/,
    'import { footer } from "./parts/footer.js";\n$1site.spec.html + footer',
  );
  await dev.waitForLine(/cannot be compiled: .*controller\.ts:1/);
  const resource = { apiVersion: "example.com/v1", plural: "websites", namespace: "default", name: "hello" };
  const query = { fieldManager: "local-stack" };
  const setHtml = (html) =>
    client.call({
      verb: "patch",
      resource,
      query,
      contentType: "application/merge-patch+json",
      body: { spec: { html } },
    });
  await setHtml("still running");
  await expect.poll(page).toBe("still running");

  save("src/parts/footer.ts", "for (;;);");
  await dev.waitForLine(/footer\.ts changed/);
  save("src/parts/footer.ts", 'export const footer = "<hr>";');
  await expect.poll(page).toBe("<h1>Hello</h1><hr>");

  save("src/guard.js", GUARD);
  edit("src/website.ts", "z.string()", "z.string(), title: z.string().optional()");
  edit("src/website.ts", "namespaced: true,", `$& ${VERSIONS},`);
  edit("sample.yaml", /$/, "  title: Shop\n");
  edit("reckon.yaml", "controllers:\n", "$&  - use: ./src/guard.js\n");
  await dev.waitForLine(/^Running guard, website\./);
  await expect.poll(() => get("example.com/v1", "websites")).toMatchObject({ spec: { title: "Shop" } });
  await expect.poll(() => setHtml("bad").catch(({ message }) => message)).toContain("No bad pages");
  await expect.poll(async () => (await get("example.com/v2", "websites")).spec).toEqual({ body: "<h1>Hello</h1>" });
  edit("src/website.ts", `${VERSIONS},`, "");
  await expect.poll(() => get("example.com/v2", "websites").catch(({ status }) => status)).toBe(404);
  await expect.poll(() => dev.output.match(/^Running guard, website\./gm)).toHaveLength(2);
  const env = exported(dev.output);
  expect(existsSync(env.RECKON_KEY_FILE)).toBe(true);
  expect((await runReckon(["why", "configmap/hello"], { env, cwd })).code).toBe(0);
  await client.call({ verb: "delete", resource });
  await expect.poll(() => page().catch(({ status }) => status)).toBe(404);

  const started = descendantsOf(dev.pid);
  expect(started.length).toBeGreaterThanOrEqual(6);
  dev.signal("SIGINT");
  expect((await dev.exited).code).toBe(0);
  await expect.poll(() => survivorsOf(started)).toEqual([]);
  expect([env.KUBECONFIG, env.RECKON_KEY_FILE].filter(existsSync)).toEqual([]);
});

test("uses a cluster that it is given, and installs only the author's own CRDs there", async () => {
  const kube = await startKube();
  onTestFinished(() => kube.stop());
  const { cwd, edit, dev: start } = newProject();
  edit("reckon.yaml", /$/, "  - { use: node-resources }\n  - { use: machine-validity, settings: { role: worker } }\n");
  const dev = start("--kubeconfig", kube.kubeconfig);
  await dev.waitForLine(/^Webhooks are not served/);
  expect(dev.output).toContain(`Using the cluster at ${kube.url}`);
  await kube.api.apply(join(cwd, "sample.yaml"));
  await expect
    .poll(() => kube.api.get({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "hello" } }))
    .toBeDefined();

  const crds = await kube.api.list("apiextensions.k8s.io/v1", "CustomResourceDefinition");
  expect(crds.map(({ metadata }) => metadata.name)).toEqual(["websites.example.com"]);
  expect(await kube.api.list("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")).toEqual([]);
  expect((await dev.stop()).code).toBe(0);
});

test("bad usage ends it with status 2 before any server starts", async () => {
  const { cwd, save } = newProject();
  const refusal = async (...args) => {
    const { code, stdout, stderr } = await runReckon(["dev", ...args], { cwd });
    expect({ code, stdout }).toEqual({ code: 2, stdout: "" });
    return stderr;
  };
  expect(await refusal("--apply", "missing.yaml")).toContain("missing.yaml");
  expect(await refusal("--kubeconfig", "missing.yaml")).toContain("missing.yaml: no such file");
  save("src/controller.ts", "process.exit(3);");
  expect(await refusal()).toContain("a module ended the process while it was loading");
});

test("a fleet gets local clusters of its own, which kubectl's contexts reach", async () => {
  const example = join(import.meta.dirname, "../../examples/placement");
  const dev = startReckon(["dev", "--port", "0", "--fleet-size", "2", "--apply", "sample.yaml"], { cwd: example });
  onTestFailed(() => console.log(dev.output));
  onTestFinished(() => dev.kill());
  await dev.waitForLine(/^Running placement/, { timeoutMs: 120_000 });
  const resource = { apiVersion: "v1", plural: "configmaps", namespace: "default", name: "settings" };
  const placedIn = (context) =>
    new KubeClient("default", { kubeconfig: exported(dev.output).KUBECONFIG, context })
      .call({ verb: "get", resource })
      .then(
        ({ metadata }) => metadata.uid,
        () => undefined,
      );
  await expect
    .poll(() => Promise.all(["spokes-1", "spokes-2", undefined].map(placedIn)))
    .toEqual([expect.any(String), expect.any(String), undefined]);
  expect(await placedIn("spokes-1")).not.toBe(await placedIn("spokes-2"));
  const servers = descendantsOf(dev.pid);
  expect((await dev.stop()).code).toBe(0);
  await expect.poll(() => survivorsOf(servers)).toEqual([]);
});
