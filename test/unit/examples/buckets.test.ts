import { kinds } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect, onTestFinished, test } from "vitest";
import buckets, { Bucket, Probe } from "../../../examples/buckets/buckets.js";
import { StorageServer } from "../../../examples/buckets/server.js";

const WAIT = { timeout: 30_000, interval: 10 };
const photos = { apiVersion: "example.com/v1", kind: "Bucket", metadata: { name: "photos" }, spec: { gigabytes: 5 } };
const credentials = { apiVersion: "v1", kind: "Secret", metadata: { name: "photos-credentials" } };

/** The kit's limits run on virtual time and the server's on real time, so the server gets none. */
async function start(options = {}) {
  const server = await new StorageServer({ burst: Infinity }).listen();
  const kit = testController(buckets, { objects: [photos], settings: { url: server.url }, ...options });
  onTestFinished(() => (kit.stop(), server.close()));
  await kit.settle();
  return {
    kit,
    server,
    stored: () => server.buckets.get("default/photos"),
    ready: () => kit.get(Bucket, "photos").status.conditions[0],
    password: () => atob(kit.get(kinds.Secret, "photos-credentials").data.password),
  };
}

test("a Bucket gets a bucket, and a password that stays until its Secret is deleted", async () => {
  const { kit, stored, ready, password } = await start();
  const first = password();
  expect([first.length, ready().status]).toEqual([32, "True"]);
  kit.update(photos, { spec: { gigabytes: 6 } });
  const [run] = await kit.settle();
  expect(run.effects).toEqual([{ name: "put the bucket", input: { id: "default/photos", gigabytes: 6 } }]);
  expect(stored()).toMatchObject({ gigabytes: 6, credentials: { password: first } });

  kit.delete(credentials);
  await kit.settle();
  expect(password()).not.toBe(first);
  expect(stored().credentials.password).toBe(password());
});

test("someone else's Secret is neither used nor changed", async () => {
  const { stored, ready, password } = await start({
    objects: [photos, { ...credentials, data: { password: btoa("theirs") } }],
  });
  expect([stored(), password()]).toEqual([undefined, "theirs"]);
  expect(ready()).toMatchObject({ status: "False", message: expect.stringContaining("does not belong") });
});

test("calls are spaced by the limit, and counted", async () => {
  const objects = ["a", "b", "c", "d"].map((name) => ({ ...photos, metadata: { name } }));
  const { kit, server } = await start({ objects });
  expect(kit.now.getTime() - Date.parse("2025-01-01T00:00:00Z")).toBe((server.stats.calls - 1) * 125);
  expect(await kit.metrics()).toMatch(new RegExp(`storage_requests_total\\{.*code="200".*\\} ${server.stats.calls}\n`));
});

test("a 429 is retried when the service says, and an outage with backoff", async () => {
  const { kit, server, ready } = await start();
  server.capacity.concurrency = 0;
  kit.update(photos, { spec: { gigabytes: 6 } });
  expect(await kit.settle()).toMatchObject([{ outcome: "retry", delayMs: 2000, attempt: 0 }]);
  expect(await kit.advance("2s")).toMatchObject([{ outcome: "retry", delayMs: 2000, attempt: 1 }]);
  expect(ready()).toMatchObject({ status: "False", message: expect.stringContaining("429") });
  server.close();
  expect(await kit.advance("2s")).toMatchObject([{ outcome: "retry", delayMs: 4000 }]);
});

test("a size that the service refuses is not retried", async () => {
  const { kit, ready } = await start();
  kit.update(photos, { spec: { gigabytes: 5000 } });
  expect(await kit.settle()).toMatchObject([{ outcome: "terminal" }]);
  expect(ready()).toMatchObject({ status: "False", message: expect.stringContaining("422") });
});

test("an outside change is undone at once if it is announced, and else at the resync", async () => {
  const { kit, server, stored, password } = await start();
  await expect.poll(() => server.subscribers.size, WAIT).toBe(1);
  await fetch(`${server.url}/buckets/default/photos`, { method: "DELETE" });
  await expect.poll(() => kit.settle().then(() => stored()?.credentials.password), WAIT).toBe(password());

  stored().gigabytes = 1;
  expect(await kit.advance("1h")).toHaveLength(1);
  expect(stored().gigabytes).toBe(5);
});

test("a broken event stream is opened again, and closed when the worker stops", async () => {
  const { kit, server } = await start();
  await expect.poll(() => server.subscribers.size, WAIT).toBe(1);
  const [first] = server.subscribers;
  first.destroy();
  await expect.poll(() => [...server.subscribers].map((one) => one === first), WAIT).toEqual([false]);
  kit.stop();
  await expect.poll(() => server.subscribers.size, WAIT).toBe(0);
});

test("a Bucket has a Probe only where the cluster has that kind", async () => {
  const { kit, ready } = await start({ missing: [Probe] });
  expect([ready().status, kit.list(Probe)]).toEqual(["True", []]);
  kit.setServed(Probe, true);
  await kit.settle();
  expect(kit.get(Probe, "photos").spec.url).toBe(kit.get(Bucket, "photos").status.url);
});

test("deletion waits until the service has removed the bucket", async () => {
  const { kit, server, stored } = await start();
  server.capacity.concurrency = 0;
  kit.delete(photos);
  await kit.settle();
  expect(kit.list(Bucket)).toHaveLength(1);
  server.capacity.concurrency = 1;
  await kit.advance("2s");
  expect([kit.list(Bucket), stored()]).toEqual([[], undefined]);
});
