import { kinds } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import replicator, { ACCEPTS_FROM, REPLICABLE, SecretReplication } from "../../../examples/replicator/replicator.js";

const namespace = (name, labels: object = { tier: "web" }, from = "security, platform") => ({
  apiVersion: "v1",
  kind: "Namespace",
  metadata: { name, labels, annotations: { [ACCEPTS_FROM]: from } },
  status: { phase: "Active" },
});
const secret = (namespace, value, annotations = {}, type = "Opaque") => ({
  apiVersion: "v1",
  kind: "Secret",
  metadata: { name: "login", namespace, annotations },
  type,
  data: { token: btoa(value) },
});
const source = secret("platform", "one", { [REPLICABLE]: "true" });
const replication = {
  apiVersion: "example.com/v1",
  kind: "SecretReplication",
  metadata: { name: "share", namespace: "platform" },
  spec: {
    secretName: "login",
    namespaceSelector: {
      matchLabels: { tier: "web" },
      matchExpressions: [{ key: "sandbox", operator: "DoesNotExist" }],
    },
  },
};

function start(...objects) {
  const kit = testController(replicator, {
    settings: { namespaces: ["platform", "security"] },
    objects: [namespace("platform"), namespace("a"), namespace("b"), ...objects],
  });
  const status = () => kit.get(SecretReplication, "share", "platform")?.status;
  /** The value of each Secret outside the source's namespace, once nothing is queued. */
  async function copies() {
    await kit.settle();
    const others = kit.list(kinds.Secret).filter(({ metadata }) => metadata.namespace !== "platform");
    return Object.fromEntries(others.map(({ metadata, data }) => [metadata.namespace, atob(data.token)]));
  }
  return { kit, status, copies };
}

test("copies go to the namespaces that are selected and that accept them", async () => {
  const { status, copies } = start(
    source,
    replication,
    namespace("database", { tier: "db" }),
    namespace("sandbox", { tier: "web", sandbox: "" }),
    namespace("closed", { tier: "web" }, "security"),
  );
  expect(await copies()).toEqual({ a: "one", b: "one" });
  expect(status()).toMatchObject({ copies: 2, failures: [], conditions: [{ type: "Ready", status: "True" }] });
});

test("copies follow the source and the namespaces, and an edit of one is undone", async () => {
  const { kit, copies } = start(source, replication);
  await kit.settle();
  kit.update(source, { data: { token: btoa("two") } });
  expect(await copies()).toEqual({ a: "two", b: "two" });
  kit.update(secret("a", ""), { data: { token: btoa("edited") } });
  kit.delete(secret("b", ""));
  expect(await copies()).toEqual({ a: "two", b: "two" });
  kit.create(namespace("c"));
  kit.update(namespace("a"), { metadata: { labels: { tier: "db" } } });
  kit.update(namespace("b"), { metadata: { annotations: { [ACCEPTS_FROM]: null } } });
  expect(await copies()).toEqual({ c: "two" });
});

test("a Secret that is not replicable is not even fetched, and loses its copies", async () => {
  const { kit, status, copies } = start(source, replication);
  await kit.settle();
  kit.update(source, { metadata: { annotations: { [REPLICABLE]: null } } });
  expect((await kit.settle()).flatMap(({ fetches = [] }) => fetches)).toEqual([]);
  expect(await copies()).toEqual({});
  expect(status()).toMatchObject({ copies: 0, conditions: [{ status: "False", reason: "NoSource" }] });
});

test("a service account's token is never copied, nor a Secret in a namespace that is not listed", async () => {
  const token = secret("platform", "one", { [REPLICABLE]: "true" }, "kubernetes.io/service-account-token");
  const unlisted = { ...replication, metadata: { name: "share", namespace: "a" } };
  const own = secret("a", "own", { [REPLICABLE]: "true" });
  const { copies } = start(token, replication, unlisted, own, namespace("c", { tier: "web" }, "a"));
  expect(await copies()).toEqual({ a: "own" });
});

test("a source that is made again with another type gets new copies", async () => {
  const { kit, copies } = start(source, replication);
  await kit.settle();
  const before = kit.get(kinds.Secret, "login", "a").metadata.uid;
  kit.delete(source);
  kit.create(secret("platform", "two", { [REPLICABLE]: "true" }, "example.com/token"));
  expect(await copies()).toEqual({ a: "two", b: "two" });
  expect(kit.get(kinds.Secret, "login", "a").metadata.uid).not.toBe(before);
  expect(kit.runs.map(({ outcome }) => outcome)).not.toContain("retry");
});

test("a namespace that refuses, or has its own Secret of that name, is named and blocks no other", async () => {
  const { kit, status, copies } = start(source, replication, namespace("c"), secret("b", "theirs"));
  kit.failWrite({ when: (write) => write.namespace === "a", reason: "Forbidden", message: "No room.", times: 3 });
  expect(await copies()).toEqual({ b: "theirs", c: "one" });
  expect(status()).toMatchObject({
    copies: 1,
    failures: [
      { namespace: "b", reason: "AlreadyExists" },
      { namespace: "a", reason: "Forbidden", message: expect.stringContaining("No room.") },
    ],
    conditions: [{ status: "False", message: expect.stringContaining("Failed in b, a.") }],
  });

  kit.delete(secret("b", ""));
  await kit.advance("1m");
  expect(await copies()).toEqual({ a: "one", b: "one", c: "one" });
  expect(status()).toMatchObject({ copies: 3, failures: [], conditions: [{ status: "True" }] });
});

test("a refused fetch sets Ready to False with the server's reason, and keeps the copies", async () => {
  const { kit, status, copies } = start(source, replication);
  await kit.settle();
  kit.failFetch({ reason: "Forbidden", code: 403 });
  kit.enqueue(replication.metadata);
  expect(await copies()).toEqual({ a: "one", b: "one" });
  expect(status().conditions).toMatchObject([{ status: "False", reason: "Forbidden" }]);
});

test("deletion waits until every copy is gone", async () => {
  const { kit, status, copies } = start(source, replication);
  await kit.settle();
  kit.failWrite({ when: (write) => write.namespace === "a", reason: "Forbidden", code: 403, times: 2 });
  kit.delete(replication);
  expect(await copies()).toEqual({ a: "one" });
  expect(status().conditions).toMatchObject([{ status: "False", reason: "Forbidden" }]);
  await kit.advance("1m");
  expect([await copies(), kit.list(SecretReplication)]).toEqual([{}, []]);
});
