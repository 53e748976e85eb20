import { pino } from "pino";
import { Registry } from "prom-client";
import { expect, test } from "vitest";
import { Bus } from "../../../libs/bus/bus.js";
import { Keyring } from "../../../libs/bus/keyring.js";
import { MemoryBus } from "../../../libs/bus/memory/memory-bus.js";
import { provision } from "../../../libs/bus/provision.js";
import { planController } from "../../../libs/core/controller/plan.js";
import { systemClock } from "../../../libs/platform/clock.js";
import { faultlessNetwork } from "../../../libs/platform/wire.js";
import { systemPlatform } from "../../../libs/platform/platform.js";
import { startService } from "../../../libs/runtime/host/hosted.js";
import { defineController, kinds } from "../../../libs/sdk/index.js";
import { dryRun } from "../../../services/dry-run/dry-run.js";

test("a dry run whose new controller cannot be fed is not ready for a moment before it says so", async () => {
  const server = new MemoryBus({ clock: systemClock, maxPayloadBytes: 10_000 });
  const [busEndpoint, keyring] = [server.endpoint(faultlessNetwork(systemClock)), new Keyring()];
  const bus = await Bus.connect(busEndpoint, systemPlatform, { installation: "a", keyring, clientName: "test" });
  await provision(bus, { replicas: 1, maxBytes: 1e7 });
  const controller = defineController({ name: "maps", for: kinds.ConfigMap, reconcile() {} });
  const config = { name: "a", plans: [planController(controller, { cluster: "default", revision: "r1" })] };

  const [stop, probed] = [new AbortController(), []];
  const hosting = { log: pino({ level: "silent" }), metrics: new Registry(), stopping: stop.signal };
  const running = startService(dryRun, { config, busEndpoint, keyring }, hosting, (now) => probed.push(now));
  await expect.poll(() => running.problems().join()).toMatch(/^maps cannot be fed: it reads .*no watcher has recorded/);
  stop.abort();
  await running.done;
  bus.close();
  expect(probed).not.toContainEqual([]);
});
