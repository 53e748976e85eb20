import { expect, test } from "vitest";
import { installationOn, useStack } from "../support/installation.js";
import { mirrorOn } from "../support/mirror.js";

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

  await Promise.all(services.map((service) => service.kill()));
  const dead = await mirror.run("status");
  expect(dead.code).toBe(1);
  expect(dead.stdout).toContain("No service is running");
  expect(dead.stdout).toMatch(/no owner +0-31/);
});

test("status names a missing installation and a bad flag", async () => {
  const { run } = installationOn(stack);
  expect(await run("status", "--name", "absent")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"absent"'),
  });
  expect(await run("status", "--limit", "many")).toMatchObject({ code: 2, stderr: expect.stringContaining("--limit") });
});
