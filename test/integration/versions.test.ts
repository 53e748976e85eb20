// A kind in three versions on a real API server, set up as an author's own test would.
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { startTestStack } from "kube-reckon/testing";
import { afterAll, beforeAll, expect, test } from "vitest";
import { KubeClient } from "../../libs/cluster/client.js";
import { scratchFolder } from "../../libs/tooling/stack/index.js";
import { Database } from "../fixtures/database.js";
import { runReckon } from "../support/installation.js";

let stack, folder, config, client, webhook;

const inVersion = (version) => ({ ...Database, apiVersion: `example.com/${version}` });
const objectIn = (version, name, spec) => ({
  apiVersion: `example.com/${version}`,
  kind: "Database",
  metadata: { name },
  spec,
});
const resourceIn = (version, more) => ({ ...inVersion(version), namespace: "default", ...more });

beforeAll(async () => {
  folder = scratchFolder("reckon-versions");
  config = join(folder.path, "reckon.yaml");
  const use = resolve(import.meta.dirname, "../fixtures/database.ts");
  writeFileSync(config, JSON.stringify({ controllers: [{ use }] }));
  const crds = (await runReckon(["manifests", "--crds-only", "--config", config])).stdout;
  stack = await startTestStack({ crds });
  client = new KubeClient("default", { kubeconfig: stack.env.KUBECONFIG });
  webhook = await stack.webhook(config);
});
afterAll(() => Promise.all([stack?.stop(), folder?.remove()]));

test("an object written in one version is read in every other, and each version has its own rules", async () => {
  await stack.apply(objectIn("v2", "shop", { storage: { gigabytes: 5 }, engine: "pg", note: "mine" }));
  const conditions = [{ type: "Ready", status: "True" }];
  await stack.patch(objectIn("v1", "shop"), { status: { replicas: 1, conditions } }, { subresource: "status" });
  const [v1, v2, old] = await Promise.all(["v1", "v2", "v1beta1"].map((one) => stack.get(inVersion(one), "shop")));
  expect([v1.spec, v2.spec, old.spec]).toEqual([
    { size: 5, replicas: 1, engine: "pg" },
    { storage: { gigabytes: 5 }, replicas: 1, engine: "pg", note: "mine" },
    { size: "5Gi", replicas: 1, engine: "pg" },
  ]);
  expect([v1.metadata.annotations, v2.metadata.annotations]).toEqual([{ "example.com/note": "mine" }, undefined]);
  expect([v2.status, old.status]).toEqual([v1.status, { running: 1, conditions }]);

  await expect(stack.patch(v1, { spec: { size: 4 } })).rejects.toThrow("A database cannot shrink");
  await expect(stack.patch(v2, { spec: { storage: { gigabytes: 4 } } })).rejects.toThrow("Storage cannot shrink");
  await expect(stack.apply(objectIn("v1", "reserved", { size: 1 }))).rejects.toThrow("That name is reserved");
  const twice = { status: { conditions: [...conditions, ...conditions] } };
  await expect(stack.patch(v2, twice, { subresource: "status" })).rejects.toThrow("Duplicate value");
});

test("applies in several versions give up fields as they would in one", async () => {
  await stack.apply(objectIn("v2", "mixed", { storage: { gigabytes: 1 }, replicas: 5, engine: "pg" }));
  await stack.patch(objectIn("v1", "mixed"), { status: { replicas: 5 } }, { subresource: "status" });
  await stack.apply(objectIn("v2", "mixed", { storage: { gigabytes: 2 } }));
  expect((await stack.get(Database, "mixed")).spec).toEqual({ size: 2, replicas: 1 });
  await stack.apply(objectIn("v1", "mixed", { size: 3, engine: "my" }));
  await stack.apply(objectIn("v2", "mixed", { storage: { gigabytes: 4 } }));
  expect((await stack.get(Database, "mixed")).spec).toEqual({ size: 4, replicas: 1 });
});

test("scale, field selectors and short names work, in a further version too", async () => {
  await stack.apply(objectIn("v1", "scaled", { size: 1, engine: "rare" }));
  const resource = resourceIn("v2", { name: "scaled", subresource: "scale" });
  const body = { spec: { replicas: 3 } };
  await client.call({ verb: "patch", resource, contentType: "application/merge-patch+json", body });
  const query = { fieldSelector: "spec.engine=rare" };
  const { items } = await client.call({ verb: "list", resource: resourceIn("v2"), query });
  expect(items).toMatchObject([{ metadata: { name: "scaled" }, spec: { replicas: 3, storage: { gigabytes: 1 } } }]);
  const [crd] = await stack.list({ apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" });
  expect(crd.status.acceptedNames).toMatchObject({ shortNames: ["db"], categories: ["stores"] });
});

test("a converter that throws refuses the write, and names the kind, the versions and the object", async () => {
  await expect(stack.apply(objectIn("v1beta1", "odd", { size: "big" }))).rejects.toThrow(
    "Cannot convert Database default/odd from example.com/v1beta1 to example.com/v1: toStored of v1beta1 failed: big is not a number of Gi",
  );
});

test("without the webhook the stored version works, and no other is written unconverted", async () => {
  await stack.apply(objectIn("v2", "shared", { storage: { gigabytes: 1 }, engine: "pg" }));
  await webhook.stop();
  await stack.apply(objectIn("v1", "alone", { size: 1 }));
  await expect(stack.apply(objectIn("v1", "shared", { size: 3 }))).rejects.toThrow(/conversion webhook/);
  await stack.patch(objectIn("v1", "shared"), { spec: { size: 2 } });
  await expect(stack.apply(objectIn("v2", "lost", { storage: { gigabytes: 1 } }))).rejects.toThrow(
    /conversion webhook/,
  );
  expect(await stack.get(Database, "lost")).toBeUndefined();
});
