import { kinds } from "kube-reckon";
import { describe, expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { seededRandom } from "../../../libs/core/run/random.js";
import { Clusters } from "../../../libs/core/view/clusters.js";
import { compileQuery } from "../../../libs/core/view/query.js";
import { StateReader } from "../../../libs/core/view/reader.js";
import { shardView } from "../../../libs/core/view/shard-view.js";
import { Store } from "../../../libs/core/view/store.js";
import { quietLog } from "../../../libs/inspect/replay/quiet-log.js";
import { SourcePast } from "../../../libs/inspect/replay/source-past.js";
import { shardName, storedKey } from "../../../libs/protocol/shard.js";
import { configMap, controllerWith, thing } from "./fixtures.js";

const indexes = { colour: ({ data }) => data.colours.split(" "), size: ({ data }) => data.size };
const plan = planController(controllerWith({ reads: [{ kind: kinds.ConfigMap, indexes }] }));
const keyOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
const ownerWith = (uid) => thing("owner", { uid });

function child(name, { namespace = "shop", labels = {}, owner = "all", colours = "red", size = "s", version = 1 }) {
  const ownerReferences = [{ apiVersion: "example.com/v1", kind: "Thing", name: "o", uid: owner, controller: true }];
  const metadata = { namespace, labels, ownerReferences, uid: name, resourceVersion: String(version) };
  return configMap(name, metadata, { colours, size });
}

/** Each takes changes in order, and gives a view of their outcome. A change without an object is a deletion. */
const VIEWS = {
  "a worker's store"() {
    const store = new Store();
    return {
      change: (key, seq, object?) => (object ? store.set(key, { object, seq }) : store.delete(key)),
      view: () => store,
    };
  },
  "a replay's past"() {
    const past = new SourcePast();
    return {
      change: (key, seq, object?) => past.add(key, { seq, atMs: seq }, object && { object, seq }),
      view: () => past.view({ seq: Infinity, atMs: 0 }, "things", () => expect.unreachable()),
    };
  },
};

function list(state, query, written = []) {
  const [view, reads] = [() => state, []];
  const overlay = new Map(written.map((object) => [`v1 ConfigMap ${keyOf(object)}`, { id: "", object }]));
  const clusters = new Clusters({ plan, view, near: undefined });
  const reader = new StateReader({ plan, view, clusters, overlay, log: quietLog, record: (read) => reads.push(read) });
  return { keys: reader.list(kinds.ConfigMap, query).map(keyOf), reads };
}

/** Counts the objects that are looked at, and the steps through the sets of keys. */
function counting(view) {
  const counts = { objects: 0, steps: 0 };
  function* walk(keys) {
    for (const key of keys) yield (counts.steps++, key);
  }
  const lookup = (...which) => walk(view.lookup(...which));
  return { counts, view: { ...view, lookup, get: (key) => (counts.objects++, view.get(key)) } };
}

describe.each(Object.keys(VIEWS))("in %s", (name) => {
  const wide = { labels: { app: "all" }, namespace: "shop", owner: ownerWith("all"), index: { colour: "red" } };
  test.each([
    ["the first label", { labels: "pick=me,app=all" }, { labels: { app: "all", pick: "me" } }],
    ["the last label", { ...wide, labels: "app=all,pick=me" }, { labels: { app: "all", pick: "me" } }],
    ["the namespace", { ...wide, namespace: "few" }, { namespace: "few" }],
    ["the owner", { ...wide, owner: ownerWith("few") }, { owner: "few" }],
    ["the second index", { ...wide, index: { colour: "red", size: "xl" } }, { size: "xl" }],
  ])("a list looks only at the objects of %s, if those are the fewest", (_, query, rare) => {
    const { change, view } = VIEWS[name]();
    for (let n = 1; n <= 1000; n++) {
      const object = child(`c${n}`, { labels: { app: "all" }, ...(n % 250 === 0 && rare) });
      change(keyOf(object), n, object);
    }
    const state = view();
    const counted = counting(state);
    expect(list(counted.view, query).keys).toHaveLength(4);
    expect(counted.counts.objects).toBe(4);
    expect(counted.counts.steps).toBeLessThan(40);
    expect([...compileQuery(kinds.ConfigMap, plan.inputs, query).candidates(state)]).toHaveLength(4);
  });

  test.each([1, 2, 3])("a list gives what a filter over all objects gives, under an overlay too: seed %i", (seed) => {
    const random = seededRandom(seed);
    const pick = (...values) => values[Math.floor(random() * values.length)];
    const some = (entries) => Object.fromEntries(Object.entries(entries).filter(() => random() < 0.45));
    const draw = () => ({
      namespace: pick("a", "a", "a", "b"),
      labels: some({ x: pick("1", "1", "2"), y: pick("1", "2", "3") }),
      owner: pick("p", "p", "q"),
      colours: pick("red", "blue", "red blue"),
      size: pick("s", "s", "l"),
    });
    const { change, view } = VIEWS[name]();
    const objects = new Map();
    let found = 0;
    for (let version = 1; version <= 600; version++) {
      const object = child(`c${Math.floor(random() * 40)}`, { ...draw(), version });
      const stays = random() < 0.85;
      change(keyOf(object), version, stays ? object : undefined);
      if (stays) objects.set(keyOf(object), object);
      else objects.delete(keyOf(object));

      const written = pick([], [child(`c${Math.floor(random() * 40)}`, { ...draw(), version: 1000 })]);
      const { labels, owner: uid, ...drawn } = draw();
      const index = some({ colour: pick("red", "blue"), size: drawn.size });
      const query = { labels, index, ...some({ namespace: drawn.namespace, owner: ownerWith(uid) }) };
      const wanted = [...new Map([...objects, ...written.map((one) => [keyOf(one), one] as const)]).values()].filter(
        ({ metadata, data }) =>
          Object.entries(labels).every(([key, value]) => metadata.labels[key] === value) &&
          [undefined, metadata.namespace].includes(query.namespace) &&
          (!query.owner || metadata.ownerReferences[0].uid === uid) &&
          [undefined, data.size].includes(index.size) &&
          [undefined, ...data.colours.split(" ")].includes(index.colour),
      );
      const { keys, reads } = list(view(), query, written);
      expect(keys).toEqual(wanted.map(keyOf).sort());
      expect(reads).toMatchObject([{ found: wanted.length }]);
      found += wanted.length;
    }
    expect(found).toBeGreaterThan(2000);
  });
});

test("a list in a family's shard does not walk the wide set either", () => {
  const source = { ...plan.inputs[1].source, across: "home", groups: [""], cluster: "default" };
  const shard = shardName(source, undefined, kinds.ConfigMap);
  const store = new Store();
  for (let seq = 1; seq <= 1000; seq++) {
    const object = child(`c${seq}`, { labels: { app: "all", pick: String(seq) } });
    store.set(storedKey(source, object, object.metadata), { object, seq });
  }
  const { view, counts } = counting(store);
  const { candidates } = compileQuery(kinds.ConfigMap, [], { labels: "app=all,pick=7" }, shard);
  expect([...candidates(shardView(view, source, shard))]).toEqual(["shop/c7"]);
  expect(counts.steps).toBeLessThan(10);
});

test("a list is recorded alike whichever lookup is the narrowest", () => {
  const query = { labels: { pick: "me", app: "all" }, namespace: "shop", owner: ownerWith("o"), index: { size: "s" } };
  expect(list(new Store(), query).reads[0].what).toBe(
    'list {"namespace":"shop","labels":"app=all,pick=me","owner":"o","index":{"size":"s"}}',
  );
});
