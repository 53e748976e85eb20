import { get } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { provision } from "../../libs/bus/provision.js";
import { FORMAT } from "../../libs/protocol/format.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { startNats } from "../../libs/tooling/stack/index.js";
import { installationOn, runReckon, useStack } from "../support/installation.js";
import { mirrorOn } from "../support/mirror.js";

const stack = useStack();
const TOKEN = "a-token-that-is-long-enough";
const SETTINGS = { replicas: 1, maxBytes: 1 << 20 };

const ask = async (service, path, options?) => fetch(`${await service.url()}${path}`, options);
const api = async (service, path) => (await ask(service, `/api/${path}`)).json();

async function statusFor(service, host) {
  const url = await service.url();
  return new Promise((resolve, reject) =>
    get(url, { headers: { host } }, (response) => resolve(response.resume().statusCode)).on("error", reject),
  );
}

test("it waits for the bus and the installation, stores nothing, and outlives a restart of the bus", async () => {
  const nats = await startNats();
  onTestFinished(() => nats.stop());
  await nats.kill();
  const installation = installationOn({ env: { NATS_URL: nats.url } });
  installation.configure({ controllers: [{ use: "./never-loaded.ts" }] });
  const service = installation.launch("console");
  await expect.poll(() => service.problems()).toEqual([expect.stringContaining("Cannot connect to NATS")]);
  expect((await ask(service, "/healthz")).status).toBe(200);
  expect((await ask(service, "/api/overview")).status).toBe(503);

  await nats.start();
  await expect.poll(() => service.problems()).toEqual([expect.stringContaining("has no installation named")]);
  const bus = await installation.bus();
  await provision(bus, SETTINGS);
  const timer = (key) => ({ v: FORMAT, key, dueAtMs: 1, attempt: 0, cause: { type: "manual" } });
  const first = await bus.timers.publish(subjects.timer("one", "a"), timer("a"));
  await bus.timers.publish(subjects.timer("one", "b"), timer("b"));
  await bus.timers.publish(subjects.timer("one", "garbage"), { v: 99 });
  await service.ready();
  expect(await api(service, "timers")).toMatchObject({ total: 2, leftOut: [{ name: "one", why: "unreadable" }] });
  await bus.timers.remove(first);
  await expect.poll(() => api(service, "timers")).toMatchObject({ total: 1, keys: [{ key: "b" }] });
  expect((await api(service, "overview")).pipeline.streams.map(({ lastSeq }) => lastSeq)).toEqual([0, 0, 0, 3, 0]);

  await nats.shutDown();
  await expect.poll(() => service.problems()).not.toEqual([]);
  await nats.start();
  await expect.poll(() => api(service, "timers")).toMatchObject({ total: 1 });
  expect(await service.metric("process_resident_memory_bytes")).toBeGreaterThan(0);
  expect((await service.stop()).code).toBe(0);
});

test("without a token it answers only to loopback's names; with one, only to the token", async () => {
  const installation = installationOn(stack);
  installation.configure({ controllers: [{ use: "node-resources" }] });
  await provision(await installation.bus(), SETTINGS);
  const open = installation.launch("console");
  const guarded = installation.launch("console", {
    env: { RECKON_CONSOLE_TOKEN: TOKEN },
    args: ["--log-level", "debug"],
  });
  await Promise.all([open.ready(), guarded.ready()]);

  expect(await statusFor(open, "localhost:1234")).toBe(200);
  expect(await statusFor(open, "console.example")).toBe(403);
  expect((await ask(open, "/api/overview", { method: "POST" })).status).toBe(405);
  expect((await ask(open, "/api/constructor")).status).toBe(404);
  expect((await ask(open, "/assets/tsconfig.json")).status).toBe(404);
  expect(await api(open, "objects?limit=many")).toEqual({ error: "In the address, limit must be a whole number." });
  expect((await ask(open, "/")).headers.get("content-security-policy")).toContain("default-src 'none'");

  const withToken = (token) => ask(guarded, "/api/overview", { headers: { authorization: `Bearer ${token}` } });
  expect(await statusFor(guarded, "console.example")).toBe(200);
  expect((await ask(guarded, "/api/overview")).status).toBe(401);
  expect((await withToken(`${TOKEN}x`)).status).toBe(401);
  expect((await withToken(TOKEN)).status).toBe(200);
  await guarded.stop();
  expect(guarded.lines.join("\n")).not.toContain(TOKEN);

  const refused = await installation.run("console", "--host", "0.0.0.0", "--port", "0");
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining("RECKON_CONSOLE_TOKEN") });
});

test("no answer has a Secret's value, from the bus or from a file", async () => {
  const env = { RECKON_KEY: (await runReckon(["keygen"])).stdout.trim() };
  const mirror = await mirrorOn(stack, { secrets: true, env });
  const { namespace } = mirror;
  const keyless = mirror.launch("console", { env: { RECKON_KEY: undefined } });
  const [, live] = await mirror.start("run", "console");
  const values = ["first-planted-value", "second-planted-value"];
  for (const password of values)
    await stack.kube.api.apply({
      apiVersion: "v1",
      kind: "Secret",
      metadata: { name: "db.v1", namespace },
      stringData: { password },
    });
  await mirror.put("site", { text: "a" });

  const which = `object=secret/db.v1&n=${namespace}`;
  await expect.poll(async () => (await api(live, `timeline?${which}`)).entries).toHaveLength(2);
  await expect.poll(() => api(live, "timers")).toMatchObject({ total: 1 });
  await expect.poll(() => api(keyless, "timers")).toMatchObject({ total: 0, leftOut: [{ why: "encrypted" }] });
  expect((await mirror.run("export", "log.jsonl")).code).toBe(0);
  const recorded = mirror.launch("console", {
    args: ["--from", `${mirror.dir}/log.jsonl`],
    env: { NATS_URL: undefined },
  });

  for (const service of [live, recorded]) {
    await expect
      .poll(() => api(service, "objects?q=secret/db."))
      .toMatchObject({ rows: [{ object: { name: "db.v1" } }] });
    expect((await api(service, "timers")).keys).toMatchObject([{ object: { kind: "ConfigMap", name: "site" } }]);
    const [seq] = (await api(service, `timeline?${which}`)).entries[0].change.seqs;
    for (const route of ["timeline?", "why?", "why?field=data.password&", "manifest?", `manifest?seq=${seq}&`]) {
      const text = JSON.stringify(await api(service, route + which));
      expect(text).toContain("(masked)");
      for (const value of values) expect(text).not.toMatch(new RegExp(`${value}|${btoa(value)}`));
    }
  }
  expect((await api(recorded, "overview")).pipeline).toBeUndefined();
});
