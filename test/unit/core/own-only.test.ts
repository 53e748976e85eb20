import { defineController, kinds } from "kube-reckon";
import { describe, expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { Run } from "../../../libs/core/run/run.js";
import { Overlays } from "../../../libs/core/view/overlays.js";
import { SourceCache } from "../../../libs/core/view/source-cache.js";
import { coversOf } from "../../../libs/inspect/replay/cover.js";
import { partitionOf } from "../../../libs/protocol/key.js";
import { keyIn, subjects } from "../../../libs/protocol/subjects.js";
import { refusalOf } from "../../../services/watcher/wanted-sources.js";
import { configMap, controllerWith, kitWith, thing, Thing } from "./fixtures.js";

const owns = [{ kind: kinds.ConfigMap, ownOnly: true }];
const planWith = (definition) => planController(controllerWith({ owns, ...definition }));
const controlledBy = (name, kind = Thing) => ({
  ownerReferences: [{ apiVersion: kind.apiVersion, kind: kind.kind, name, uid: `uid-${name}`, controller: true }],
});
const owners = ["a", "b"].map((name) => thing(name, { uid: `uid-${name}` }));
const family = [
  ...owners,
  configMap("of-a", { ...controlledBy("a"), labels: { tier: "web" } }),
  configMap("of-b", { ...controlledBy("b"), labels: { tier: "web" } }),
  configMap("of-a-deployment", controlledBy("a", kinds.Deployment)),
  configMap("orphan"),
];
const namesOf = (objects) => objects.map(({ metadata }) => metadata.name);
const onlyA = (reconcile) => (one, ctx) => (one.metadata.name === "a" ? reconcile(one, ctx) : undefined);

describe("the source", () => {
  const [{ source }, { source: whole }] = [planWith({}).inputs[1], planWith({ owns: [kinds.ConfigMap] }).inputs[1]];
  const means = { clusters: ["default"], precedents: [whole], hasKey: true };

  test("is one for each kind of owner, and is not adopted by a watcher that does not know of owners", () => {
    expect(new Set([source.id, whole.id, planWith({ for: kinds.Deployment }).inputs[1].source.id]).size).toBe(3);
    expect(refusalOf(source, means)).toBeUndefined();
    expect(refusalOf({ ...source, owner: undefined }, means)).toMatch(/not valid/);
  });

  test("can be replayed from a whole one, but stands in for none", () => {
    expect([coversOf(source, [whole]), coversOf(whole, [source])]).toEqual([[whole], []]);
  });

  test("has a subject for an object in every partition, and one filter for them all", () => {
    expect(subjects.event(source.id, "shop/web")).toBe(`${source.id}.*.shop.web`);
    for (const partition of [0, 31]) expect(keyIn(subjects.event(source.id, "shop/web", partition))).toBe("shop/web");
  });

  test.each([
    [{ owns: [{ ...owns[0], fleet: "spokes" }] }, /ConfigMap cannot be `ownOnly`.* fleet/],
    [{ for: { kind: Thing, cluster: "east" } }, /ConfigMap cannot be `ownOnly`.* another cluster/],
    [{ owns: [{ kind: kinds.Node, ownOnly: true }] }, /Node cannot be `ownOnly`.* no namespace/],
    [{ reads: owns }, /ownOnly/],
  ])("is refused where it cannot work: %j", (definition, message) => {
    expect(() =>
      planController(
        defineController({ name: "a", for: Thing, reconcile() {}, ...definition, owns: definition.owns ?? owns }),
      ),
    ).toThrow(message);
  });
});

describe("reads", () => {
  async function seenByA(read, definition = {}) {
    let seen;
    await kitWith({ owns, ...definition, reconcile: onlyA((_, ctx) => void (seen = read(ctx))) }, family).settle();
    return seen;
  }

  test("give only the key's own children", async () => {
    const indexed = { owns: [{ ...owns[0], indexes: { all: () => "all" } }] };
    const queries = [{}, { labels: "tier=web" }, { index: { all: "all" } }, { owner: owners[0] }, { owner: owners[1] }];
    const listed = await seenByA((ctx) => queries.map((one) => namesOf(ctx.list(kinds.ConfigMap, one))), indexed);
    expect(listed).toEqual([["of-a"], ["of-a"], ["of-a"], ["of-a"], []]);
    expect(await seenByA((ctx) => namesOf(family).filter((name) => ctx.get(kinds.ConfigMap, name)))).toEqual(["of-a"]);
  });

  test("also give what another input of the kind shows", async () => {
    const reads = [{ kind: kinds.ConfigMap, labels: "!tier" }];
    const listed = await seenByA((ctx) => namesOf(ctx.list(kinds.ConfigMap)), { reads });
    expect(listed).toEqual(["of-a", "of-a-deployment", "orphan"]);
  });

  test("give a cluster-scoped owner its children in every namespace", async () => {
    const children = ["x", "y"].map((namespace) =>
      configMap(namespace, { namespace, ...controlledBy("n", kinds.Node) }),
    );
    let seen;
    const reconcile = (_, ctx) => void (seen = namesOf(ctx.list(kinds.ConfigMap)));
    const node = { apiVersion: "v1", kind: "Node", metadata: { name: "n" } };
    await kitWith({ for: kinds.Node, owns, reconcile }, [node, ...children, ...family]).settle();
    expect(seen).toEqual(["x", "y"]);
  });

  test("are refused in a trigger, which has no key", () => {
    const watches = [{ kind: kinds.Service, map: (_, ctx) => void ctx.list(kinds.ConfigMap) }];
    const kit = kitWith({ owns, watches }, family);
    kit.create({ apiVersion: "v1", kind: "Service", metadata: { name: "web" } });
    expect(JSON.stringify(kit.logs)).toMatch(/only a run can read them/);
  });
});

test("a change of owner is a delete and a create, so both owners run whatever `when` says of updates", async () => {
  const kit = kitWith({ owns: [{ ...owns[0], when: ({ type }) => type !== "update" }] }, family);
  await kit.settle();
  expect(kit.update(configMap("of-a"), { data: { a: "1" } }).enqueued).toEqual([]);
  expect(kit.update(configMap("of-a"), { metadata: controlledBy("b") }).enqueued).toHaveLength(2);
});

describe("a write to a name that the run cannot see", () => {
  async function outcomeOf(write) {
    const kit = kitWith({ owns, reconcile: onlyA(write) }, family);
    const run = await kit.step();
    return { kit, run, text: JSON.stringify(run) };
  }
  const draft = (name) => ({ metadata: { name }, data: { by: "a" } });

  test.each([true, false])("takes no child from another owner, with guard: %s", async (guard) => {
    const { kit, run, text } = await outcomeOf((owner, ctx) =>
      ctx.apply(kinds.ConfigMap, draft("of-b"), { owner, guard }),
    );
    expect([run.outcome, kit.get(kinds.ConfigMap, "of-b").data?.by]).toEqual(["retry", undefined]);
    expect(text).toMatch(/already controlled by Thing b/);
  });

  test("adopts an orphan by an apply, and is then quiet", async () => {
    const { kit, run } = await outcomeOf((owner, ctx) => ctx.apply(kinds.ConfigMap, draft("orphan"), { owner }));
    expect(run.outcome).toBe("done");
    expect(kit.get(kinds.ConfigMap, "orphan")).toMatchObject({ data: { by: "a" }, metadata: controlledBy("a") });
    expect((await kit.settle()).flatMap(({ writes }) => writes)).toEqual([]);
  });

  test("fails as a create, and says why", async () => {
    const { run, text } = await outcomeOf((owner, ctx) => ctx.create(kinds.ConfigMap, draft("orphan"), { owner }));
    expect([run.outcome, text]).toEqual(["retry", expect.stringMatching(/`ownOnly` hides it/)]);
  });

  test("is refused for another key's child", async () => {
    const { text } = await outcomeOf((_, ctx) => ctx.apply(kinds.ConfigMap, draft("of-b"), { owner: owners[1] }));
    expect(text).toMatch(/cannot apply a child of default\/b/);
  });
});

describe("on a worker", () => {
  const [key, id] = ["default/a", "v1 ConfigMap default/c"];
  const [here, there] = [partitionOf(key), partitionOf("default/b")];
  const child = (owner, resourceVersion) => configMap("c", { uid: "c", resourceVersion, ...controlledBy(owner) });

  /** The versions of the children that a run of the key sees, after these events and these responses to its writes. */
  async function versionsSeen(events, ...responses) {
    let seen;
    const plan = planWith({
      reconcile: (_, ctx) => void (seen = ctx.list(kinds.ConfigMap).map(({ metadata }) => metadata.resourceVersion)),
    });
    const [things, children] = [new SourceCache(), new SourceCache()];
    things.apply({ type: "create", object: thing("a", { uid: "uid-a", resourceVersion: "1" }) }, 1);
    for (const [index, [type, partition, object]] of events.entries())
      children.apply({ type, partition, object }, index + 2);
    const caches = new Map([things, children].map((cache, index) => [plan.sources[index].id, cache]));
    const overlays = new Overlays(plan, caches);
    const writes = responses.map((saw) => ({ status: "applied", saw: { id, ...saw } }));
    overlays.add({ key, run: "r", part: 0, status: "applied", writes }, 1);
    overlays.prune(key);
    const overlay = overlays.of(key).map(({ observed }) => observed);
    const view = (source) => caches.get(source.id).store;
    await new Run(plan, { key, attempt: 0, seed: 1, startedAtMs: 0, overlay, view }).start().report;
    return seen;
  }
  const created = ["create", here, child("a", "10")];

  test("another partition's events about a child change nothing", async () => {
    expect(there).not.toBe(here);
    const stale = ["create", "delete"].map((type) => [type, there, child("b", "5")]);
    expect(await versionsSeen([created, ...stale])).toEqual(["10"]);
  });

  test("a run sees that it has deleted a child or given it away, before the log does", async () => {
    expect(await versionsSeen([created], { goneUid: "c" })).toEqual([]);
    expect(await versionsSeen([created], { object: child("b", "11") })).toEqual([]);
  });

  test("a run's own write does not hide that the child has since moved", async () => {
    const written = { object: child("a", "11") };
    expect(await versionsSeen([created], written)).toEqual(["11"]);
    expect(await versionsSeen([created, ["delete", here, child("a", "12")]], written)).toEqual([]);
  });
});
