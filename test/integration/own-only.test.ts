import { join, resolve } from "node:path";
import { expect, test, vi } from "vitest";
import { provision } from "../../libs/bus/provision.js";
import { PARTITIONS } from "../../libs/protocol/key.js";
import { defineSource } from "../../libs/protocol/source.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { kinds } from "../../libs/sdk/index.js";
import { SourceFeed } from "../../services/reconciler/feeds/source-feed.js";
import { installationOn, useStack } from "../support/installation.js";
import { WIDGET_CRD, atRest, expectShares, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

async function brood() {
  const widgets = await widgetsOn(stack, { entry: { use: resolve(import.meta.dirname, "../fixtures/brood.ts") } });
  const { api } = stack.kube;
  const statuses = async () => {
    const all = await api.list("test.example.com/v1", "Widget", widgets.namespace);
    return Object.fromEntries(all.map(({ metadata, status }) => [metadata.name, status?.children]));
  };
  return {
    ...widgets,
    /** Without an owner, the child becomes an orphan. */
    async give(name, owner) {
      const { apiVersion, kind, metadata } = owner ? await widgets.get(owner) : {};
      const ownerReferences = owner ? [{ apiVersion, kind, name: owner, uid: metadata.uid, controller: true }] : [];
      await api.patch(widgets.childRef(name), { metadata: { ownerReferences } });
    },
    expectChildren: (expected) => expect.poll(statuses).toEqual(expected),
  };
}

test("children move between the owners of two workers, also during a takeover, and history follows them", async () => {
  const widgets = await brood();
  const { spread: owners, namespace } = widgets;
  const [, , first, second] = await widgets.start("watcher", "writer", "reconciler", "reconciler");
  await expectShares(widgets, [first, second], [16, 16]);
  await Promise.all(
    owners.flatMap((name, at) => [widgets.put(name), stack.kube.api.create(widgets.childRef(`c${at}`))]),
  );
  const ownerAt = (at) => owners[at % owners.length];
  const shift = (by) => Promise.all(owners.map((_, at) => widgets.give(`c${at}`, ownerAt(at + by))));
  const expectShifted = (by) =>
    widgets.expectChildren(Object.fromEntries(owners.map((_, at) => [ownerAt(at + by), [`c${at}`]])));
  for (const by of [0, 1]) {
    await shift(by);
    await expectShifted(by);
  }
  await atRest(widgets);

  await first.kill();
  await Promise.all(owners.map((_, at) => widgets.give(`c${at}`)));
  await widgets.expectChildren(Object.fromEntries(owners.map((name) => [name, []])));
  await shift(2);
  await expectShifted(2);
  await atRest(widgets);

  const why = await widgets.run("why", "configmap/c0", "-n", namespace, "--json");
  const { change } = JSON.parse(why.stdout).chain.links[0];
  expect(change).toMatchObject({ type: "update", caused: [{ key: `${namespace}/${owners[2]}` }] });
  const ofOwner = await widgets.run("why", `widget/${owners[2]}`, "-n", namespace, "--full");
  expect(new Set(ofOwner.stdout.match(/configmap\/c\d+/g))).toEqual(new Set(["configmap/c0"]));
  const file = join(widgets.dir, "history.jsonl");
  expect(await widgets.run("export", file)).toMatchObject({ code: 0 });
  const exported = await widgets.run("why", "configmap/c0", "-n", namespace, "--json", "--from", file);
  expect(JSON.parse(exported.stdout).chain.links[0].change).toEqual(change);
  expect(await widgets.run("replay", "--config", widgets.config)).toMatchObject({ code: 0 });
  expect(await widgets.run("plan", "--config", widgets.config)).toMatchObject({ code: 0 });
});

test("an apply adopts an orphan that its run cannot see, and takes nothing from another owner", async () => {
  const widgets = await brood();
  await stack.kube.api.create(widgets.childRef("shared"));
  await widgets.start("run");
  await widgets.put("first", { child: "shared" });
  await widgets.expectChildren({ first: ["shared"] });
  await widgets.put("second", { child: "shared" });
  await expect.poll(async () => (await widgets.timer("second"))?.error).toMatch(/already controlled by Widget first/);
  expect((await stack.kube.api.get(widgets.childRef("shared"))).data).toEqual({ by: "first" });
  const replayed = JSON.parse((await widgets.run("replay", "--config", widgets.config, "--json")).stdout);
  expect([replayed.same > 2, replayed.objects]).toEqual([true, []]);
});

test("a worker fetches and keeps only the children in its own partitions of a large log", async () => {
  const bus = await installationOn(stack).bus();
  await provision(bus, { replicas: 1, maxBytes: 2 ** 26 });
  const { events } = bus;
  const owner = { group: "test.example.com", kind: "Widget", namespaced: true };
  const source = defineSource({ ...kinds.ConfigMap, cluster: "default", owner });
  const each = 320;
  for (let partition = 0; partition < PARTITIONS; partition++) {
    const publishes = Array.from({ length: each }, (_, index) => {
      const metadata = { name: `c${partition}-${index}`, namespace: "shop", uid: "u", resourceVersion: "1" };
      const object = { apiVersion: "v1", kind: "ConfigMap", metadata };
      const event = { v: 1, type: "create", id: "", source: source.id, atMs: 0, epoch: 1, prev: 0, partition, object };
      return events.publish(subjects.event(source.id, `shop/${metadata.name}`, partition), event);
    });
    await Promise.all(publishes);
  }
  let fetched = 0;
  const scan = events.scan.bind(events);
  vi.spyOn(events, "scan").mockImplementation(async function* (options) {
    for await (const batch of scan(options)) {
      fetched += batch.length;
      yield batch;
    }
  });

  const feed = new SourceFeed(source, "", 0);
  const subscriber = { partitions: new Set() };
  feed.subscribers.add(subscriber);
  await feed.hold(subscriber, [0, 1, 2, 3, 4, 5, 6, 7], { events, reach: async () => undefined });
  expect([fetched, feed.cache.store.size]).toEqual([8 * each, 8 * each]);
  feed.letGo(subscriber, [1, 2, 3, 4, 5, 6, 7]);
  feed.trim();
  expect([...feed.cache.store.keys()].filter((key) => key.includes("/c0-"))).toHaveLength(each);
  expect(feed.cache.store.size).toBe(each);
});
