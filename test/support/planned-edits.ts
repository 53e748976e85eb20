// Changes to each built-in and example. One is `[from, to]` in its code, or other settings.
import { join, resolve } from "node:path";
import * as make from "../unit/controllers/objects.js";

const root = resolve(import.meta.dirname, "../..");
const builtIn = (name) => ({ folder: join(root, "libs/controllers", name), main: "index.ts" });
const example = (name, main) => ({ folder: join(root, "examples", name), main });
const flow = join(root, "examples/shoot-flow/flow.js");

export const EDITS = {
  "machine-validity": {
    ...builtIn("machine-validity"),
    settings: { operatorVersion: "v2" },
    edits: [
      { operatorVersion: "v3" },
      ["ctx.list(MachineSet), dev", "[], dev"],
      ["ctx.list(Machine), ", "ctx.list(Machine).slice(1), "],
    ],
  },
  "node-resources": {
    ...builtIn("node-resources"),
    edits: [{ cpu: "64" }, { memory: "12Gi" }, ['target.prefault("100")', 'target.prefault("1500m")']],
  },
  "node-critical-components": {
    ...builtIn("node-critical-components"),
    settings: { backoff: "1h" },
    edits: [
      ["if (obstacle) {", 'if (obstacle && name !== "new-0") {'],
      ["if (obstacle) {", 'if (obstacle) { ctx.patch(node, { metadata: { labels: { held: "true" } } });'],
      ["ctx.list(kinds.Pod, { index: { node: name } })", 'name === "new-1" ? [] : $&'],
    ],
  },
  "shoot-schedule": {
    ...builtIn("shoot-schedule"),
    settings: { seedName: "east", version: "v1", servedAsCrd: true, flow },
    edits: [
      ['const FINALIZER = "gardener"', 'const FINALIZER = "example.com/gardener"'],
      ["const decision = decideNow(shoot, ctx);", 'ctx.patch(shoot, { metadata: { labels: { seen: "true" } } }); $&'],
      { version: "v2" },
    ],
  },
  "registry-deployment": {
    ...builtIn("registry-deployment"),
    settings: make.REGISTRY_SETTINGS,
    edits: [
      { registryVersion: "2.7.0" },
      ['spec?.configuration?.persistence || "mem"', '"mem"'],
      { imagePullPolicy: "Never" },
    ],
  },
  website: {
    ...example("website", "website.ts"),
    edits: [
      ["site.spec.html", "site.spec.html.toUpperCase()"],
      ['"index.html"', '"home.html"'],
      [
        "    ctx.apply(",
        "for (const page of ctx.list(kinds.ConfigMap, { owner: site })) ctx.delete(page); if (!site) $&",
      ],
    ],
  },
  cronjob: {
    ...example("cronjob", "controller.ts"),
    edits: [
      ['"Scheduled"', '"Waiting"'],
      ['for (const job of jobs("Failed")', 'for (const job of jobs("Active")) ctx.delete(job); $&'],
      ["const isOwed = ", "const isOwed = newestFirst.length === 0 || "],
    ],
  },
  replicator: {
    ...example("replicator", "replicator.ts"),
    settings: { namespaces: ["platform"] },
    edits: [
      ["name !== home", 'name !== home && name !== "shop"'],
      ["data: source.data", 'data: { ...source.data, extra: "eA==" }'],
      ["namespace, annotations }", 'namespace, annotations, labels: { copy: "yes" } }'],
    ],
  },
  buckets: {
    ...example("buckets", "buckets.ts"),
    edits: [
      ['reason: "Provisioned"', 'reason: "Made"'],
      ["gigabytes: bucket.spec.gigabytes", "gigabytes: bucket.spec.gigabytes * 2"],
      ["spec: { url } }", "spec: { url: `${url}/health` } }"],
    ],
  },
  web: {
    folder: join(root, "test/fixtures/plan"),
    main: "web.mjs",
    edits: [
      ["replicas: 2", "replicas: 3, paused: false"],
      ["readinessProbe: { httpGet: { port: 80 } },", ""],
      ['[{ name: "MODE", value: "live" }]', "[]"],
      [', annotations: { team: "web" }', ""],
      ["ports: [{ port: 80 }]", "ports: [{ port: 81 }]"],
      ['"web:1"', '"web:2"'],
    ],
  },
};
