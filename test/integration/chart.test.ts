// The chart, rendered by Helm itself. test/containers installs it.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { beforeEach, expect, test } from "vitest";
import { loadConfig } from "../../libs/runtime/config/config.js";
import { installationManifests } from "../../libs/tooling/manifests/installation.js";
import { readManifests } from "../../libs/tooling/stack/index.js";
import { condaProgram, reasonToSkip } from "../support/conda.js";
import { installationOn } from "../support/installation.js";

const database = readFileSync(resolve(import.meta.dirname, "../fixtures/database.ts"), "utf8");
const HOSTILE = '{{ fail "ran" }} {{{ $image }} `x` "y" $(HOME)\n---\nno';
const DEPLOY = {
  webhookPort: 10250,
  clusterDomain: "k8s.example",
  syncInterval: "5s",
  all: {
    imagePullSecrets: [{ name: "pull" }],
    nodeSelector: { pool: "system" },
    tolerations: [{ key: "a", operator: "Exists" }],
    priorityClassName: "high",
    podLabels: { team: "1", on: "no" },
    resources: { limits: { cpu: 2 } },
    env: [{ name: "NOTE", value: HOSTILE }],
  },
  reconciler: {
    replicas: null,
    resources: { limits: { memory: "2Gi" } },
    env: [{ name: "TOKEN", valueFrom: { secretKeyRef: { name: "cloud", key: "token" } } }],
    envFrom: [{ configMapRef: { name: "cloud" } }],
    volumes: [{ name: "scratch", emptyDir: {} }],
    volumeMounts: [{ name: "scratch", mountPath: "/scratch" }],
    nodeSelector: { disk: "ssd" },
    podAnnotations: { note: HOSTILE },
    serviceAccountAnnotations: { "eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/shop" },
  },
  writer: { replicas: 0, tolerations: [{ key: "b", operator: "Exists" }], priorityClassName: "low" },
  webhook: { envFrom: [{ secretRef: { name: "hook" } }] },
  nats: { resources: { limits: { memory: "4Gi" } }, affinity: { nodeAffinity: {} } },
};

beforeEach((context) => context.skip(Boolean(reasonToSkip("helm")), reasonToSkip("helm")));
const helm = async (...args) =>
  promisify(execFile)(await condaProgram("kubernetes-helm", "helm"), args, {
    env: { ...process.env, KUBECONFIG: "/dev/null" },
  });

/** By kind and name, without the annotation that only Helm reads. */
const indexed = (manifests) =>
  Object.fromEntries(
    JSON.parse(JSON.stringify(manifests)).map((one) => {
      if (one.metadata.annotations?.["helm.sh/resource-policy"]) delete one.metadata.annotations;
      return [`${one.kind} ${one.metadata.namespace}/${one.metadata.name}`, one];
    }),
  );

async function project(deploy, ...flags) {
  const { file, configure, run, dir } = installationOn({ env: {} });
  file(
    "database.ts",
    database.replace("z.object({", `z.object({ note: z.string().describe(${JSON.stringify(HOSTILE)}).optional(),`),
  );
  const values = {
    controllers: [{ use: "./database.ts" }, { use: "node-resources" }],
    webhooks: { systemNamespaces: "skip" },
  };
  configure({ ...values, deploy });
  const chart = join(dir, "chart");
  expect(await run("manifests", "--chart", chart, ...flags)).toMatchObject({ code: 0 });
  // A namespace may be a number.
  const render = async (...args) =>
    indexed(
      await readManifests((await helm("template", "x", chart, "-n", "007", "--set", "image=shop:1", ...args)).stdout),
    );
  const printed = async (settings, options) =>
    indexed(
      installationManifests(await loadConfig(configure({ ...values, deploy: settings }, "other.yaml")), {
        ...{ image: "shop:1", namespace: "007", appDir: "/app" },
        ...options,
      }),
    );
  return { chart, file, run, render, printed };
}

test("each size renders as the manifests, with and without every setting as a value", async () => {
  const { chart, file, render, printed } = await project(undefined);
  const values = file("values.json", JSON.stringify({ ...DEPLOY, storageClass: "fast", natsImage: "nats:2" }));
  for (const size of ["full", "small", "growing"]) {
    expect(await render("--set", `size=${size}`)).toEqual(await printed(undefined, { size }));
    expect(await render("--set", `size=${size}`, "-f", values)).toEqual(
      await printed(DEPLOY, { size, storageClass: "fast", natsImage: "nats:2" }),
    );
  }
  expect(await render("--api-versions", "security.openshift.io/v1")).toEqual(await printed({}, { openshift: true }));
  expect(await render("--api-versions", "security.openshift.io/v1", "--set", "openshift=false")).toEqual(
    await printed(),
  );
  await expect(render("--set", "reconciler.replica=2")).rejects.toThrow("replica");
  await expect(render("--set", "image=")).rejects.toThrow("Give the image");
  expect((await helm("lint", "--strict", chart, "--set", "image=shop:1")).stdout).toContain("0 chart(s) failed");
});

test("the configuration's settings are the chart's defaults, also with an existing NATS", async () => {
  const { render, printed } = await project(DEPLOY, "--nats", "tls://bus:4222", "--size", "small");
  expect(await render()).toEqual(await printed(DEPLOY, { nats: "tls://bus:4222", size: "small" }));
  expect(await render("--set", "size=full")).toEqual(await printed(DEPLOY, { nats: "tls://bus:4222" }));
});

test("writing again removes what is no longer generated, and touches nobody else's file", async () => {
  const { chart, file, run } = await project(undefined);
  const own = file("chart/templates/own.yaml", "# mine\n");
  await run("manifests", "--chart", chart, "--nats", "nats://bus");
  expect([existsSync(join(chart, "templates/nats.yaml")), existsSync(own)]).toEqual([false, true]);

  writeFileSync(join(chart, "values.yaml"), "mine: true\n");
  const { code, stderr } = await run("manifests", "--chart", chart);
  expect([code, existsSync(join(chart, "templates/nats.yaml"))]).toEqual([2, false]);
  expect(stderr).toContain("values.yaml is there, and Reckon did not generate it");
  expect(readFileSync(join(chart, "values.yaml"), "utf8")).toBe("mine: true\n");
});
