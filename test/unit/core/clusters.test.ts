import { defineController, defineKind, kinds, requeueAfter } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { describe, expect, test } from "vitest";
import { untrustedLogin } from "../../../libs/cluster/kubeconfig.js";
import { keyOf, parseKey } from "../../../libs/protocol/key.js";
import { keyIn, shardInSubject, subjects } from "../../../libs/protocol/subjects.js";
import { shareOf } from "../../../services/watcher/fleet/shares.js";
import { randomFor } from "../../chaos/random.js";

const Job = defineKind({ apiVersion: "example.com/v1", kind: "Job", plural: "jobs", namespaced: true });
const Apple = defineKind({ apiVersion: "goods.example/v1", kind: "Apple", plural: "apples", namespaced: true });
const object = ({ apiVersion, kind }, name, metadata = {}) => ({
  apiVersion,
  kind,
  metadata: { name, namespace: "default", ...metadata },
});
const map = (name) => ({ metadata: { name } });
const inFleet = { kind: kinds.ConfigMap, fleet: "spokes" };

async function run(definition, options = {}) {
  const kit = testController(defineController({ name: "job", for: Job, ...definition }), {
    objects: [object(Job, "a")],
    ...(JSON.stringify(definition).includes("spokes") && { fleets: { spokes: ["east", "west"] } }),
    ...options,
  });
  await kit.settle();
  return kit;
}
const outcomes = ({ writes }) => writes.map(({ cluster = "home", name, result }) => `${cluster} ${name} ${result}`);

describe("writes", () => {
  const reconcile = (_, ctx) => {
    for (const name of ["east", "west", "default"])
      for (const one of ["x", "y"]) ctx.in(name).apply(kinds.ConfigMap, map(one));
  };

  test("a failure ends those to its own cluster, and no others", async () => {
    const kit = await run({ writes: [inFleet, kinds.ConfigMap], reconcile }, { objects: [] });
    kit.setCluster("east", { ready: false });
    kit.create(object(Job, "a"));
    const first = await kit.step();
    expect([first.outcome, outcomes(first)]).toEqual([
      "retry",
      ["east x failed", "east y skipped", "west x applied", "west y applied", "home x applied", "home y applied"],
    ]);
  });

  test("no child is sent to another cluster unless its owner has got the finalizer", async () => {
    const apply = (job, ctx) => ctx.in("east").apply(kinds.ConfigMap, map("x"), { owner: job });
    const kit = await run({ owns: [inFleet], reconcile: apply }, { objects: [] });
    kit.failWrite({ when: ({ kind }) => kind === "Job" });
    kit.create(object(Job, "a"));
    expect(outcomes(await kit.step())).toEqual(["home a failed", "east x skipped"]);
  });

  test("a child that another cluster's owner of the same name controls is not taken", async () => {
    const apply = (job, ctx) => ctx.in("default").apply(kinds.ConfigMap, map("x"), { owner: job });
    const objects = ["east", "west"].map((cluster) => object(Job, "a", { cluster }));
    const kit = await run(
      { for: { kind: Job, fleet: "spokes" }, owns: [kinds.ConfigMap], reconcile: apply },
      { objects },
    );
    expect(kit.runs.flatMap(({ key, error }) => (error ? `${key}: ${error}` : []))).toContainEqual(
      expect.stringMatching(/^west\/default\/a: .*already controlled/),
    );
  });

  test.each([
    ["an unknown cluster", { reads: [inFleet] }, (_, ctx) => ctx.in("south"), 'no cluster "south" in the fleet spokes'],
    ["an undeclared cluster", {}, (_, ctx) => ctx.in("east"), 'did not declare the cluster "east"'],
    ["an undeclared fleet", {}, (_, ctx) => ctx.clusters("spokes"), "did not declare the fleet"],
    [
      "a read at home of a fleet's kind",
      { reads: [inFleet] },
      (_, ctx) => ctx.list(kinds.ConfigMap),
      "choose a cluster with `ctx.in`",
    ],
    [
      "a write to a fleet of a kind declared at home",
      { reads: [inFleet], writes: [kinds.ConfigMap] },
      (_, ctx) => ctx.in("east").apply(kinds.ConfigMap, map("x")),
      'did not declare "apply configmap/x -n default --cluster east"',
    ],
    [
      "a remote child that no `owns` selects",
      { writes: [inFleet] },
      (job, ctx) => ctx.in("east").apply(kinds.ConfigMap, map("x"), { owner: job }),
      "could not be removed with its owner",
    ],
    [
      "a write to a family without verbs",
      { families: [{ groups: ["goods.example"] }] },
      (_, ctx) => ctx.apply(Apple, map("x")),
      "did not declare",
    ],
    [
      "a kind's name that is no name",
      { families: [{ groups: ["*"] }] },
      (_, ctx) => ctx.watch({ apiVersion: "v1", kind: "../x" }),
      "names no kind",
    ],
  ])("%s is refused aloud", async (_, declared, code, message) => {
    const kit = await run({ ...declared, reconcile: (job, ctx) => void code(job, ctx) }, { served: [Apple] });
    expect(kit.runs.at(-1)).toMatchObject({ error: expect.stringContaining(message), writes: [] });
  });

  test("an object of one cluster is not written into another", async () => {
    const patch = (_, ctx) => ctx.in("west").patch(ctx.in("east").get(kinds.ConfigMap, "x"), { data: { a: "b" } });
    const kit = await run(
      { owns: [inFleet], reconcile: patch },
      { objects: [object(Job, "a"), object(kinds.ConfigMap, "x", { cluster: "east" })] },
    );
    expect(kit.runs.at(-1).error).toContain('of cluster "east"');
  });
});

describe("reads", () => {
  test("a run that reads a cluster that was never listed is put off, whatever it catches, and writes nothing", async () => {
    const seen = [];
    const reconcile = (job, ctx) => {
      ctx.patch(job, { metadata: { labels: { tried: "yes" } } });
      try {
        seen.push(ctx.in("new").list(kinds.ConfigMap).length);
      } catch {
        ctx.patch(job, { metadata: { labels: { caught: "yes" } } });
      }
    };
    const kit = await run(
      { reads: [inFleet], reconcile },
      { objects: [object(kinds.ConfigMap, "x", { cluster: "new" })] },
    );
    kit.setCluster("new", { ready: false });
    kit.create(object(Job, "a"));
    await kit.settle();
    expect([kit.runs, seen]).toMatchObject([
      [{ putOff: expect.stringContaining('"new" is not listed'), writes: [] }],
      [],
    ]);
    kit.setCluster("new", { ready: true });
    await kit.settle();
    expect([seen[0], kit.get(Job, "a").metadata.labels]).toEqual([1, { tried: "yes" }]);
  });

  test("a change of the fleet runs only the keys that asked about it", async () => {
    const reconcile = ({ metadata }, ctx) => void (metadata.name === "a" && ctx.clusters("spokes"));
    const kit = await run({ reads: [inFleet], reconcile }, { objects: [object(Job, "a"), object(Job, "b")] });
    const before = kit.runs.length;
    kit.setCluster("north");
    await kit.settle();
    expect(kit.runs.slice(before).map(({ key }) => key)).toEqual(["default/a"]);
  });

  test("the keys of a removed cluster lose their timers, and no code runs for them", async () => {
    const calls = [];
    const definition = {
      for: { kind: Job, fleet: "spokes" },
      reconcile: () => requeueAfter("1h"),
      gone: () => void calls.push("gone"),
    };
    const kit = await run(definition, { objects: ["east", "west"].map((cluster) => object(Job, "a", { cluster })) });
    kit.removeCluster("east");
    await kit.settle();
    expect([kit.timers.map(({ key }) => key), calls, kit.in("east").list(Job).length]).toEqual([
      ["west/default/a"],
      [],
      1,
    ]);
  });

  test("a family's objects run the keys that read them, and no others", async () => {
    const reconcile = ({ metadata }, ctx) => void ctx.get(ctx.watch(Apple), metadata.name);
    const kit = await run(
      { families: [{ groups: ["goods.example"] }], reconcile },
      { served: [Apple], objects: [object(Job, "a"), object(Job, "b")] },
    );
    const before = kit.runs.length;
    kit.create(object(Apple, "b"));
    await kit.settle();
    expect([kit.runs[0].putOff, kit.runs.slice(before).map(({ key }) => key)]).toEqual([
      expect.stringContaining("Apple"),
      ["default/b"],
    ]);
  });
});

test("any key of any cluster comes back from its subject, which no other cluster's filter matches", () => {
  const random = randomFor(1, "keys");
  const text = () => Array.from({ length: random.between(1, 6) }, () => random.pick([..."ab.*> ~:é"])).join("");
  for (let round = 0; round < 500; round++) {
    const named = { cluster: text(), ...(random.chance(0.5) && { namespace: text() }), name: text() };
    const subject = subjects.event("source", keyOf(named));
    expect([parseKey(keyIn(subject)), shardInSubject(subject)]).toEqual([named, named.cluster]);
    expect(subject.split(".")[2]).toBe(subjects.source("source", named.cluster).split(".")[2]);
  }
});

test("the watchers' shares add up to the clusters, and differ by at most one", () => {
  const random = randomFor(1, "shares");
  for (let round = 0; round < 200; round++) {
    const watchers = Array.from({ length: random.between(1, 6) }, (_, index) => `w${index}`);
    const leases = Array.from({ length: random.between(0, 40) }, () => ({
      holder: random.pick([...watchers, "gone", undefined]),
    }));
    const shares = watchers.map((id) => shareOf(id, watchers, leases));
    expect([shares.reduce((a, b) => a + b), Math.max(...shares) - Math.min(...shares) <= 1]).toEqual([
      leases.length,
      true,
    ]);
  }
});

test.each([
  ["an unused user's plugin", "- {name: other, user: {exec: {command: x}}}", "`exec`"],
  ["a plugin behind a merge key", "- {name: other, user: {<<: {exec: {command: x}}}}", "`exec`"],
  ["a key file", "- {name: other, user: {client-key: /key}}", "`client-key`"],
  ["a certificate file", "- {name: other, user: {client-certificate: /crt}}", "`client-certificate`"],
])("a fleet's kubeconfig with %s is refused", (_, user, message) => {
  const usable =
    "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\ncontexts: [{name: x, context: {cluster: c, user: u}}]\nusers:\n- {name: u, user: {token: t}}\n";
  expect(untrustedLogin(usable).cluster.server).toBe("https://127.0.0.1:1");
  expect(() => untrustedLogin(usable + user)).toThrow(message);
});
