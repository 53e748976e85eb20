import { expect, test } from "vitest";
import { Bus } from "../../libs/bus/bus.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { watchForSilence } from "../../libs/bus/silence.js";
import { HEARTBEAT_MS, LEASE_MS } from "../../libs/protocol/state.js";
import { play } from "./scripted.js";
import { membersOf } from "./side-controllers.js";
import { add, remove } from "./stagehands.js";
import { INSTALLATION } from "./world/world.js";

const SERVICES = ["watcher", "reconciler", "writer"] as const;

/** What a probe that never misses a change would have seen. */
const changesOf = (probed) =>
  probed.map((problems) => problems.length === 0).filter((ready, index, all) => ready !== all[index - 1]);

test.each(SERVICES)("a %s becomes ready once when it starts, and once after it has joined anew", (service) =>
  play({}, async (stage) => {
    const { probed, networks } = stage.first(service);
    expect(changesOf(probed)).toEqual([false, true]);
    networks.bus.cut(10_000);
    await stage.sleep(20_000);
    expect(changesOf(probed)).toEqual([false, true, false, true]);
  }),
);

test.each(["watcher", "writer"] as const)("a lone %s is not ready for a moment before its cluster answers", (service) =>
  play({}, async (stage) => {
    await remove(stage, stage.first(service));
    const { probed, networks } = add(stage, service);
    networks.api.cut(10_000);
    await stage.sleep(9000);
    expect(changesOf(probed)).toEqual([false]);
    await stage.sleep(30_000);
    expect(changesOf(probed)).toEqual([false, true]);
  }),
);

test.each([1, 2, 3, 4])("of watchers that race for the sources, each becomes ready once (seed %i)", (seed) =>
  play({ seed, replicas: { watcher: 3, reconciler: 1, writer: 1 } }, async (stage) => {
    add(stage, "watcher");
    await stage.sleep(1000);
    const watchers = stage.world.replicas.filter(({ service }) => service === "watcher");
    expect(watchers.map(({ instance }) => changesOf(instance.probed))).toEqual(Array(4).fill([false, true]));
  }),
);

test.each(SERVICES)("a %s whose bus has gone silent is not ready by the time that it can be evicted", (service) =>
  play({}, async (stage) => {
    const { probed, networks, readiness } = stage.first(service);
    networks.bus.silence(12_000);
    await stage.sleep(LEASE_MS + HEARTBEAT_MS + 50);
    expect(readiness.problems).toEqual([expect.stringContaining("no heartbeat")]);
    await stage.sleep(20_000);
    expect(changesOf(probed)).toEqual([false, true, false, true]);
  }),
);

test("services that all lose the bus for a while are ready again once it answers, as the same members", () =>
  play({}, async (stage) => {
    const idsNow = () => SERVICES.flatMap((service) => membersOf(stage, service).map(({ id }) => id));
    const ids = idsNow();
    for (const service of SERVICES) stage.first(service).networks.bus.silence(5000);
    await stage.sleep(7000);
    for (const service of SERVICES) expect(changesOf(stage.first(service).probed)).toEqual([false, true, false, true]);
    expect(idsNow()).toEqual(ids);
  }));

test("a reader that is no member is told of a silent bus within 3 s, and of its return", () =>
  play({}, async (stage) => {
    const { networks, process } = add(stage, "writer");
    const options = { installation: INSTALLATION, keyring: new Keyring(), clientName: "reader" };
    const bus = await Bus.connect(stage.world.bus.endpoint(networks.bus), process, options);
    const [told, done] = [[], new AbortController()];
    const watching = watchForSilence(bus, done.signal, (problem) => told.push(problem));
    await stage.sleep(5000);
    expect(told).toEqual([]);
    networks.bus.silence(8000);
    await stage.sleep(3050);
    expect(told).toEqual([expect.stringContaining("NATS has not answered since 2030-")]);
    await stage.sleep(6000);
    expect(told.slice(1)).toEqual([undefined]);
    done.abort();
    await watching;
    bus.close();
  }));
