import { expect, test } from "vitest";
import { installationOn, useStack } from "../support/installation.js";
import { mirrorOn } from "../support/mirror.js";
import { plantFaults } from "../support/planted-faults.js";

const stack = useStack();

test("status shows who does what, then that everything died", async () => {
  const mirror = await mirrorOn(stack);
  const { namespace } = mirror;
  await mirror.put("fine", { text: "a" });
  await mirror.put("broken", { fail: "boom \u001b[2J" });
  await mirror.put("hopeless", { terminal: "never" });
  const services = await mirror.start("run", "reconciler");
  const status = async () => JSON.parse((await mirror.run("status", "--json")).stdout);

  await expect.poll(status).toMatchObject({
    problems: [],
    services: [{ service: "watcher" }, { service: "reconciler" }, { service: "reconciler" }, { service: "writer" }],
    sources: [
      { description: `configmaps in ${namespace}`, state: "watching", objects: 4 },
      { description: `configmaps in ${namespace} with mirror=yes`, state: "watching", objects: 3 },
    ],
    controllers: [
      { name: "mirror", workers: [{ partitions: 16 }, { partitions: 16 }], lag: 0, sleeping: 1, failing: 2 },
    ],
    failing: { total: 2, keys: [{ key: `${namespace}/broken` }, { key: `${namespace}/hopeless`, error: "never" }] },
    sleeping: { total: 1, keys: [{ controller: "mirror", key: `${namespace}/fine` }] },
  });

  const { code, stdout } = await mirror.run("status", "--limit", "1");
  expect(code).toBe(0);
  expect(stdout).toContain("is running, with 2 failing keys");
  expect(stdout).toMatch(/broken +mirror .* boom \\u001b\[2J\nand 1 more/);
  expect(stdout).toMatch(/fine +mirror +in (59m|1h)/);

  expect(await mirror.run("forget", "mirror")).toMatchObject({ code: 1, stderr: expect.stringContaining("in use") });

  await Promise.all(services.map((service) => service.kill()));
  const [dead, asked] = await Promise.all([mirror.run("status"), mirror.run("requeue", "cm/fine", "-n", namespace)]);
  expect(asked.stdout).toContain("No worker of mirror has configmap/fine");
  expect(dead.stdout).toMatch(/mirror +unknown +unknown +0 +1 +2 +3 unattended/);
  expect(dead.code).toBe(1);
  expect(dead.stdout).toContain("No service is running");
  expect(dead.stdout).toMatch(/no owner +0-31/);

  expect((await mirror.run("forget", "mirror")).stdout).toContain("removed 3 timers, 32 checkpoints, 1 lease table.");
  expect(await mirror.recorded.timer("mirror", `${namespace}/fine`)).toBeUndefined();
});

test("a key that asks for requeueAfter(0) leaves few records, and status and why name each kind of fault", async () => {
  const mirror = await mirrorOn(stack);
  const key = `${mirror.namespace}/hot`;
  await mirror.put("hot", { again: "yes" });
  const [reckon] = await mirror.start("run");
  const runs = () => reckon.metric("controller_runtime_reconcile_total", { result: "requeue" });
  await expect.poll(runs).toBeGreaterThanOrEqual(90);
  await reckon.stop();
  const replayed = JSON.parse((await mirror.run("replay", "--json")).stdout);
  expect(replayed).toMatchObject({ ok: true, runs: expect.toSatisfy((count) => count < 12) });
  expect(replayed.runs + replayed.folded).toBeGreaterThanOrEqual(90);
  expect(JSON.parse((await mirror.run("status", "--json")).stdout).history).toEqual({
    sinceMs: expect.toSatisfy((atMs) => Date.now() - atMs < 600_000),
    windowMs: 86_400_000,
    cutShort: false,
    users: [{ controller: "mirror", share: 1 }],
  });

  await plantFaults(stack, mirror.name, key, "\u001b[2J");
  const [status, why] = await Promise.all([mirror.run("status"), mirror.run("why", "cm/hot", "-n", mirror.namespace)]);
  expect(status.code).toBe(1);
  for (const text of [
    "! backup is stuck on reconciler-old: no CRD \\u001b[2J",
    "! mirror: the rollout of revision r2 is halted: 3 keys fail \\u001b[2J",
    "website: the rollout of revision r2 is under way, on 4 of 32 partitions.",
    `by mirror for ${key}: It called process.exit \\u001b[2J`,
    /hot +mirror +2h ago +1 +in \w+, quarantined +It called/,
    /History goes back 2\dm\w*; the window is 1d. It was cut short/,
  ])
    expect(status.stdout).toMatch(text);
  expect(why.stdout).toMatch(/Quarantined.*has no record[^]*triggers wait for its timer[^]*`reckon requeue` lifts/);
  expect(status.stdout + why.stdout).not.toContain("\u001b");

  await mirror.run("requeue", "cm/hot", "-n", mirror.namespace);
  expect(await mirror.recorded.timer("mirror", key)).not.toHaveProperty("quarantined");
});

test("status names a missing installation and a bad flag", async () => {
  const { run } = installationOn(stack);
  expect(await run("status", "--name", "absent")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"absent"'),
  });
  expect(await run("status", "--limit", "many")).toMatchObject({ code: 2, stderr: expect.stringContaining("--limit") });
});
