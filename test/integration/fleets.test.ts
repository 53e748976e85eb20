// A hub and two more real API servers. The example's own story is in example-placement.test.ts.
import { cpSync, existsSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { generateKey } from "../../libs/bus/keyring.js";
import { startProxy } from "../../libs/tooling/stack/index.js";
import { everythingOn } from "../support/everything-on.js";
import { idle } from "../support/idle.js";
import { installationOn, useStack } from "../support/installation.js";

const stack = useStack({ clusters: ["one", "two"] });
const FIXTURES = resolve(import.meta.dirname, "../fixtures/fleet");
const RECKON_KEY = generateKey();
const kubeOf = (name) => (name === "hub" ? stack.kube : stack.clusters.get(name));

/** An installation with a namespace of its own in each cluster. `archive` is the hub, under another name. */
async function fleetSite() {
  const site = installationOn({ env: { ...stack.env, RECKON_KEY } });
  const namespace = site.name;
  cpSync(FIXTURES, site.dir, { recursive: true });
  for (const name of ["hub", "one", "two"])
    await kubeOf(name).api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  const ref = (kind, name) => ({ apiVersion: "v1", kind, metadata: { name, namespace } });
  const configure = (controllers, path?) =>
    site.configure(
      {
        clusters: { archive: { kubeconfig: stack.kube.kubeconfigFor({}) } },
        fleets: { spokes: { secrets: { namespace, suffix: "-kubeconfig" } } },
        controllers,
      },
      path,
    );
  const mirror = (settings = {}) => ({ use: "./mirror.ts", settings: { namespace, ...settings } });
  configure([mirror()]);
  return {
    ...{ site, namespace, ref, configure, mirror },
    census: (settings) => ({ use: "./census.ts", settings: { namespace, ...settings } }),
    /** With the kubeconfig at this path, or this text. */
    setSecret: (name, kubeconfig) =>
      stack.kube.api.apply({
        ...ref("Secret", `${name}-kubeconfig`),
        data: { value: Buffer.from(existsSync(kubeconfig) ? readFileSync(kubeconfig) : kubeconfig).toString("base64") },
      }),
    put: (server, name, data, label = "mirror") =>
      kubeOf(server).api.apply({
        ...ref("ConfigMap", name),
        metadata: { name, namespace, labels: { [label]: "yes" } },
        data,
      }),
    annotations: async (server, name) => (await kubeOf(server).api.get(ref("ConfigMap", name)))?.metadata.annotations,
    copyOf: async (name) => (await stack.kube.api.get(ref("ConfigMap", name)))?.data.value,
    clusters: async () => JSON.parse((await site.run("status", "--json")).stdout).clusters,
  };
}

async function listsOn(server, resource) {
  const { body } = await kubeOf(server).request("GET", "/metrics");
  const lines = String(body)
    .split("\n")
    .filter((line) => /^apiserver_request_total.*verb="LIST"/.test(line) && line.includes(`,resource="${resource}"`));
  return lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}

test("a `for` in a fleet has a key for each cluster and object, and its children in another cluster go with it", async () => {
  const { site, setSecret, put, annotations, copyOf, ref, configure, mirror } = await fleetSite();
  for (const name of ["one", "two"]) {
    await setSecret(name, kubeOf(name).kubeconfig);
    await put(name, "a", { value: `in ${name}` });
  }
  await site.start("watcher", "reconciler", "writer");
  await expect.poll(() => Promise.all([copyOf("one-a"), copyOf("two-a")])).toEqual(["in one", "in two"]);
  await expect.poll(() => annotations("two", "a")).toEqual({ key: "two/a" });
  const requeued = await site.run("requeue", "configmap/a", "--cluster", "two");
  expect(requeued.code, requeued.stderr).toBe(0);
  const manual = async () => (await site.recorded.runs("a")).filter(({ causes }) => causes[0].type === "manual");
  await expect.poll(manual).toMatchObject([{ key: `two/${site.name}/a` }]);

  const shadow = site.launch("reconciler", {
    config: configure([mirror({ prefix: "new " })], "next.yaml"),
    args: ["--dry-run"],
  });
  await shadow.ready();
  await put("one", "a", { value: "changed" });
  await shadow.waitForLine(/one-a.*--cluster archive.*new changed/);

  await kubeOf("one").api.delete(ref("ConfigMap", "a"));
  await expect.poll(() => kubeOf("one").api.get(ref("ConfigMap", "a"))).toBeUndefined();
  expect([await copyOf("one-a"), await copyOf("two-a")]).toEqual([undefined, "in two"]);
  const why = await site.run("why", "configmap/two-a", "--cluster", "archive");
  expect(why.stdout, why.stderr).toMatch(/configmap\/a -n \S+ --cluster two/);
});

test("new credentials cause no list, another cluster under the name does, and a removed one is left as it is", async () => {
  const { site, setSecret, put, copyOf, ref, annotations, clusters } = await fleetSite();
  const [one, proxy] = [kubeOf("one"), await startProxy(kubeOf("two").port)];
  onTestFinished(() => proxy.stop());
  await setSecret("edge", one.kubeconfig);
  await put("one", "a", { value: "1" });
  await put("two", "b", { value: "2" });
  const [watcher] = await site.start("watcher", "reconciler", "writer");
  await expect.poll(() => copyOf("edge-a")).toBe("1");

  const lists = await listsOn("one", "configmaps");
  const clientCertificate = await one.authority.issueClient("rotated", ["system:masters"]);
  await setSecret("edge", one.kubeconfigFor({ clientCertificate }));
  await put("one", "c", { value: "3" });
  await expect.poll(() => annotations("one", "c")).toEqual({ key: "edge/c" });
  await idle(site);
  expect(await listsOn("one", "configmaps")).toBe(lists);

  await setSecret("edge", kubeOf("two").kubeconfigFor({ server: `https://127.0.0.1:${proxy.port}` }));
  await expect.poll(() => copyOf("edge-b")).toBe("2");
  await expect.poll(async () => (await site.recorded.events("a")).at(-1).type).toBe("delete");
  expect(await watcher.metric("reckon_cluster_ready", { cluster: "edge" })).toBe(1);

  await stack.kube.api.delete(ref("Secret", "edge-kubeconfig"));
  await expect.poll(clusters).toMatchObject([{ name: "archive" }]);
  await expect.poll(async () => (await site.recorded.events("b")).at(-1).type).toBe("delete");
  await expect.poll(() => proxy.connectionCount).toBe(0);
  expect(await (await fetch(`${await watcher.url()}/metrics`)).text()).toMatch(
    /^reckon_watch_age_seconds\{source="secrets in/m,
  );
  await idle(site);
  for (const service of site.services())
    expect(await (await fetch(`${await service.url()}/metrics`)).text()).not.toMatch(new RegExp(`edge|:${proxy.port}`));
  expect([await annotations("two", "b"), await copyOf("edge-b")]).toEqual([{ key: "edge/b" }, "2"]);
});

test("a kubeconfig that would run a program or read a file marks its cluster alone, and doctor says the same", async () => {
  const { site, setSecret, put, copyOf, clusters } = await fleetSite();
  const one = kubeOf("one");
  const trace = join(site.dir, "ran");
  const withUser = (user) => one.kubeconfigFor({ user });
  const withFile = parse(readFileSync(one.kubeconfig, "utf8"));
  withFile.clusters[0].cluster = { server: one.url, "certificate-authority": site.file("ca.crt", one.caPem) };
  const bad = {
    exec: [
      withUser({ exec: { apiVersion: "client.authentication.k8s.io/v1", command: "touch", args: [trace] } }),
      "`exec`",
    ],
    file: [withUser({ tokenFile: site.file("token", one.token) }), "`tokenFile`"],
    authority: [JSON.stringify(withFile), "`certificate-authority`"],
    provider: [withUser({ "auth-provider": { name: "oidc", config: {} } }), "`auth-provider`"],
    text: [`token: [${one.token}`, "its kubeconfig"],
    token: [one.kubeconfigFor({ token: "expired" }), "401"],
  };
  for (const [name, [kubeconfig]] of Object.entries(bad)) await setSecret(name, kubeconfig);
  await setSecret("good", `\uFEFF# saved elsewhere\n${readFileSync(one.kubeconfig, "utf8")}`.replaceAll("\n", "\r\n"));
  await put("one", "a", { value: "1" });
  await site.start("run");
  await expect.poll(() => copyOf("good-a")).toBe("1");

  const problems = async () =>
    Object.fromEntries((await clusters()).flatMap(({ name, problem }) => (problem ? [[name, problem]] : [])));
  const expected = Object.fromEntries(
    Object.entries(bad).map(([name, [, text]]) => [name, expect.stringContaining(text)]),
  );
  await expect.poll(problems).toEqual(expected);
  const doctor = await site.run("doctor", "--json");
  const faults = JSON.parse(doctor.stdout).findings.filter(({ state }) => state === "failed" || state === "unknown");
  expect(Object.fromEntries(faults.map(({ cluster, message }) => [cluster, message]))).toEqual(expected);
  expect([doctor.code, existsSync(trace), (doctor.stdout + (await everythingOn(site))).includes(one.token)]).toEqual([
    1,
    false,
    false,
  ]);
});

test("a fleet's credentials reach neither the bus nor a worker that reads their Secrets", async () => {
  const { site, setSecret, configure, mirror, namespace, put, copyOf, ref } = await fleetSite();
  const reader = site.file(
    "reader.ts",
    `import { defineController, kinds } from "kube-reckon";
    export default defineController({
      name: "reader", for: { kind: kinds.Secret, namespace: "${namespace}" }, fetches: [kinds.Secret],
      async reconcile(secret, ctx) {
        const fetched = await ctx.fetch(kinds.Secret, ctx.key.name);
        ctx.patch(secret, { metadata: { labels: { keys: [secret, fetched].flatMap((one) => Object.keys(one.data)).join("-") } } });
      },
    });`,
  );
  configure([mirror(), { use: reader }]);
  const { token, kubeconfig } = kubeOf("one");
  const { data } = await setSecret("one", kubeconfig);
  const annotations = { "kubectl.kubernetes.io/last-applied-configuration": JSON.stringify({ data }) };
  await stack.kube.api.patch(ref("Secret", "one-kubeconfig"), { metadata: { annotations }, data: { other: "eA==" } });
  await put("one", "a", { value: "1" });
  await site.start("watcher", "reconciler", "writer");
  await expect.poll(() => copyOf("one-a")).toBe("1");
  await expect
    .poll(() => stack.kube.api.get(ref("Secret", "one-kubeconfig")))
    .toMatchObject({ metadata: { labels: { keys: "other-other" }, annotations }, data });
  await idle(site);
  const all =
    (await everythingOn(site)) +
    site
      .services()
      .map(({ output }) => output)
      .join();
  expect([token, data.value, "eA=="].map((text) => all.includes(text))).toEqual([false, false, true]);
});

test("the printed roles of the hub and of a spoke are enough, and a plan shows a change in each cluster", async () => {
  const { site, setSecret, put, copyOf, configure, mirror, census, annotations, namespace, ref } = await fleetSite();
  const ofFamily = census({ groups: ["coordination.k8s.io"], fleet: "spokes" });
  configure([mirror(), ofFamily]);
  async function install(server, ...args) {
    const printed = await site.run("manifests", "--json", "--namespace", namespace, ...args);
    expect(printed.code, printed.stderr).toBe(0);
    await kubeOf(server).api.apply(JSON.parse(printed.stdout).items.filter(({ kind }) => /Role|Account/.test(kind)));
    return async (account) =>
      kubeOf(server).kubeconfigFor({
        token: await kubeOf(server).serviceAccountToken(namespace, `${site.name}-${account}`),
      });
  }
  const inHub = await install("hub", "--image", "example:1");
  for (const name of ["one", "two"]) {
    await setSecret(name, await (await install(name, "--cluster", "spokes"))("fleet"));
    await put(name, "a", { value: name });
  }
  await kubeOf("two").api.create({ ...ref("Lease", "lock"), apiVersion: "coordination.k8s.io/v1" });
  await put("two", "leases", { apiVersion: "coordination.k8s.io/v1", kind: "Lease" }, "census");
  for (const service of ["watcher", "writer"]) site.launch(service, { env: { KUBECONFIG: await inHub(service) } });
  await site.start("reconciler");
  await expect.poll(() => Promise.all([copyOf("one-a"), copyOf("two-a")])).toEqual(["one", "two"]);
  await expect.poll(() => annotations("two", "leases")).toEqual({ found: "lock" });
  await idle(site);
  expect((await site.recorded.results()).filter(({ status }) => status === "failed")).toEqual([]);

  const same = await site.run("plan");
  expect(same.code, same.stdout + same.stderr).toBe(0);
  const changed = await site.run(
    "plan",
    "--config",
    configure([mirror({ prefix: "new " }), ofFamily], "next.yaml"),
    "--base",
    site.config,
  );
  expect(changed.stdout, changed.stderr).toMatch(/update 2 ConfigMaps in archive[^]*configmap\/one-a[^]*"new one"/);
  const exported = join(site.dir, "history.jsonl");
  expect((await site.run("export", exported)).code).toBe(0);
  for (const command of ["plan", "replay"]) {
    const fromFile = await site.run(command, "--from", exported);
    expect(fromFile.code, fromFile.stdout + fromFile.stderr).toBe(0);
  }
});

test("a run begins to read a kind, never sees it unlisted, follows its CRD, and the watch ends with the last key", async () => {
  const { site, configure, census, put, annotations, ref, namespace } = await fleetSite();
  const group = `${namespace}.example.com`;
  const crd = (kind) => ({
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${kind.toLowerCase()}s.${group}` },
    spec: {
      ...{ group, scope: "Namespaced", names: { kind, plural: `${kind.toLowerCase()}s` } },
      versions: [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema: { type: "object" } } }],
    },
  });
  const good = (kind, name) => ({ ...ref(kind, name), apiVersion: `${group}/v1` });
  const found = async (name) => (await annotations("hub", name))?.found;
  const { api } = stack.kube;
  await api.apply([crd("Apple"), good("Apple", "a1"), good("Apple", "a2")]);
  configure([census({ groups: [group] })]);
  await site.start("run");
  await put("hub", "apples", { apiVersion: `${group}/v1`, kind: "Apple" }, "census");
  await put("hub", "pears", { apiVersion: `${group}/v1`, kind: "Pear" }, "census");
  await put("hub", "pods", { apiVersion: "v1", kind: "Pod" }, "census");
  await expect.poll(() => Promise.all([found("apples"), found("pears")])).toEqual(["a1,a2", "not served"]);
  const told = (await site.recorded.events("apples")).flatMap(({ object }) => object.metadata.annotations?.found ?? []);
  expect([[...new Set(told)], (await site.recorded.runs("apples"))[0].outcome.putOff]).toEqual([
    ["a1,a2"],
    expect.stringContaining("Apple"),
  ]);
  await expect
    .poll(async () => (await site.recorded.runs("pods"))[0]?.outcome.message)
    .toContain("Add its group to its `families`");

  await api.apply([crd("Pear"), good("Pear", "p1"), good("Apple", "a3")]);
  await expect.poll(() => Promise.all([found("apples"), found("pears")])).toEqual(["a1,a2,a3", "p1"]);
  expect((await api.get(good("Pear", "p1"))).metadata.labels).toEqual({ counted: "yes" });
  const why = await site.run("why", "pear/p1");
  expect(why.stdout, why.stderr).toContain("configmap/pears");

  await api.delete(ref("ConfigMap", "apples"));
  await expect.poll(async () => (await site.recorded.events("a1")).at(-1).type).toBe("delete");
  expect([await api.get(good("Apple", "a1")), (await site.recorded.events("p1")).at(-1).type]).toEqual([
    expect.anything(),
    "update",
  ]);
  const replayed = await site.run("replay");
  expect(replayed.code, replayed.stdout + replayed.stderr).toBe(0);
});
