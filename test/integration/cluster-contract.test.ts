// What the watcher and the writer rely on in a cluster, on a real API server and on the simulator's.
import { kinds } from "kube-reckon";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { KubeClient } from "../../libs/cluster/client.js";
import { UnreachableError } from "../../libs/cluster/errors.js";
import { firstObject, listPages, watch } from "../../libs/cluster/list-watch.js";
import { takeManagedFields } from "../../libs/cluster/managed-fields.js";
import { MemoryApiServer } from "../../libs/cluster/memory/memory-api-server.js";
import { MemoryClient } from "../../libs/cluster/memory/memory-client.js";
import { systemClock } from "../../libs/platform/clock.js";
import { faultlessNetwork } from "../../libs/platform/wire.js";
import { startKube } from "../../libs/tooling/stack/index.js";
import { callFor } from "../../services/writer/requests.js";
import { CRDS, Widget } from "../chaos/kinds.js";

const SERVERS = {
  async "kube-apiserver"() {
    const kube = await startKube({ crds: CRDS, apiServerFlags: ["--watch-cache=false"] });
    const client = new KubeClient("default", { kubeconfig: kube.kubeconfig });
    return { client, compact: kube.compact, kill: kube.stopApiServer, stop: kube.stop };
  },
  async memory() {
    const server = new MemoryApiServer({ clock: systemClock, kinds: [Widget, kinds.ConfigMap, kinds.Namespace] });
    const [compact, stop] = [() => server.compact(), () => server.stop()];
    return { client: new MemoryClient(server, faultlessNetwork(systemClock)), compact, kill: stop, stop };
  },
};
const { signal } = new AbortController();
const OTHER_UID = "99999999-0000-4000-8000-000000000000";

describe.each(Object.keys(SERVERS))("%s", (name) => {
  let [server, namespaces] = [undefined, 0];
  beforeAll(async () => void (server = await SERVERS[name]()));
  afterAll(() => server.stop());

  /** A namespace of its own, written to with the writer's own requests. */
  async function place({ apiVersion, kind, plural } = Widget) {
    const { client } = server;
    const namespace = `contract-${++namespaces}`;
    await client.call({ verb: "create", resource: kinds.Namespace, body: { metadata: { name: namespace } } });
    const source = { apiVersion, kind, plural, namespace };
    const send = (verb, name, more, guard = {}) =>
      client.call(callFor({ verb, target: { ...source, name }, ...more }, guard, "reckon/test"));
    const whole = (name, body) => ({ apiVersion, kind, ...body, metadata: { name, ...body?.metadata } });
    return {
      client,
      source,
      get: (name) => client.call({ verb: "get", resource: { ...source, name } }),
      create: (name, body) => send("create", name, { body: whole(name, body) }),
      apply: (name, body, guard, absent) => send("apply", name, { body: whole(name, body), absent }, guard),
      patch: (name, body, guard, subresource) =>
        send("patch", name, { body, subresource, type: Array.isArray(body) ? "json" : "merge" }, guard),
      remove: (name, guard) => send("delete", name, { propagationPolicy: "Background" }, guard),
    };
  }
  const statusOf = (request) =>
    request.then(
      () => 200,
      ({ status }) => status,
    );
  const guardOf = ({ metadata: { uid, resourceVersion } }) => ({ uid, resourceVersion });
  async function notices(batches) {
    const all = [];
    for await (const batch of batches) all.push(...batch.filter(({ type }) => type !== "BOOKMARK"));
    return all;
  }

  test("a create gives a UID and a version, drops the status, and is refused a second time", async () => {
    const { create, get, client, source } = await place();
    const created = await create("a", { spec: { value: 1 }, status: { value: 1 } });
    expect(created.metadata).toMatchObject({ generation: 1, resourceVersion: expect.stringMatching(/^\d+$/) });
    expect([created.status, await get("a")]).toEqual([undefined, created]);
    await expect(create("a")).rejects.toMatchObject({ status: 409, reason: "AlreadyExists" });
    const unserved = client.call({ verb: "list", resource: { ...source, plural: "nothings" } });
    expect(await Promise.all([get("b"), unserved].map(statusOf))).toEqual([404, 404]);
  });

  test("only a change makes a version, only the spec a generation, and the status is written apart", async () => {
    const { create, patch } = await place();
    const created = await create("a", { spec: { value: 1 } });
    expect(guardOf(await patch("a", { spec: { value: 1 }, status: { value: 9 } }))).toEqual(guardOf(created));
    const withStatus = await patch("a", { spec: { value: 9 }, status: { value: 1 } }, {}, "status");
    expect(withStatus).toMatchObject({ metadata: { generation: 1 }, spec: { value: 1 }, status: { value: 1 } });
    const edited = await patch("a", { spec: { value: 2 } });
    expect(edited).toMatchObject({ metadata: { generation: 2 }, status: { value: 1 } });
    expect(Number(edited.metadata.resourceVersion)).toBeGreaterThan(Number(withStatus.metadata.resourceVersion));
  });

  test.each([Widget, kinds.ConfigMap])("each guard on a $kind is refused with its own status", async (kind) => {
    const { create, patch, apply, remove } = await place(kind);
    const stale = guardOf(await create("a"));
    const fresh = guardOf(await patch("a", { metadata: { labels: { a: "1" } } }));
    const [change, steps] = [
      { metadata: { labels: { a: "2" } } },
      [{ op: "add", path: "/metadata/labels/a", value: "2" }],
    ];
    const statuses = {};
    for (const [what, send] of Object.entries({
      merge: (name, guard) => patch(name, change, guard),
      json: (name, guard) => patch(name, steps, guard),
      apply: (name, guard) => apply(name, change, guard),
      delete: remove,
    }))
      statuses[what] = await Promise.all(
        [send("a", stale), send("a", { uid: OTHER_UID }), send("b", fresh)].map(statusOf),
      );
    // For an old version, another UID, and an object that is gone.
    expect(statuses).toEqual({
      merge: [409, 422, 404],
      json: [409, 422, 404],
      apply: [409, 422, 409],
      delete: [409, 409, 404],
    });
    expect(await statusOf(patch("a", change, fresh))).toBe(200);
  });

  test("the status subresource of a custom resource heeds the version and not the UID", async () => {
    const { create, patch } = await place();
    const guard = guardOf(await create("a"));
    expect(await statusOf(patch("a", { status: { value: 1 } }, { uid: OTHER_UID }, "status"))).toBe(200);
    expect(await statusOf(patch("a", { status: { value: 2 } }, guard, "status"))).toBe(409);
  });

  test("an apply can insist on being the first, owns what it set, and loses what another changes", async () => {
    const { apply, client, source } = await place(kinds.ConfigMap);
    await apply("a", { data: { kept: "1", taken: "1", dropped: "1" } }, {}, true);
    expect(await statusOf(apply("a", {}, {}, true))).toBe(409);
    await apply("a", { data: { kept: "1", taken: "1" } });
    const request = { verb: "patch", resource: { ...source, name: "a" }, contentType: "application/merge-patch+json" };
    const edited = await client.call({ ...request, body: { data: { taken: "2" } } });
    expect(edited.data).toEqual({ kept: "1", taken: "2" });
    expect(takeManagedFields(edited).applied.test.fields).toEqual({ "f:data": { "f:kept": {} } });
  });

  test("a watch tells each change once and in order, with finalizers, deletions and a selector's edge", async () => {
    const { client, source, create, patch, remove } = await place();
    const { resourceVersion: from } = await firstObject(client, source, {}, signal);
    await create("a", { metadata: { labels: { in: "yes" } } });
    await patch("a", { metadata: { labels: { in: "no" } } });
    await patch("a", { metadata: { labels: { in: "yes" }, finalizers: ["example.com/hold"] } });
    expect((await remove("a")).metadata.deletionTimestamp).toBeDefined();
    await patch("a", { metadata: { finalizers: null } });
    const seen = await notices(watch(client, { ...source, selector: "in=yes" }, from, 1000, signal));
    expect(
      seen.map(({ type, object: { metadata } }) => [type, metadata.labels.in, metadata.finalizers?.length]),
    ).toEqual([
      ["ADDED", "yes", undefined],
      ["DELETED", "yes", undefined],
      ["ADDED", "yes", 1],
      ["MODIFIED", "yes", 1],
      ["DELETED", "yes", 1],
    ]);
    const versions = seen.map(({ object }) => Number(object.metadata.resourceVersion));
    expect(versions).toEqual([...new Set(versions)].sort((a, b) => a - b));
  });

  test("the pages of a list show one moment, which can be read again until it is compacted", async () => {
    const { client, source, create, remove } = await place();
    const names = Array.from({ length: 20 }, (_, index) => `w${index + 10}`);
    await Promise.all(names.map((one) => create(one)));
    const [pages, abandoned] = [1, 2].map(() => listPages(client, source, 10_000, signal));
    const { value: first } = await pages.next();
    await abandoned.next();
    await Promise.all([remove("w29"), create("w99")]);
    const { value: second } = await pages.next();
    expect([...first.objects, ...second.objects].map(({ metadata }) => metadata.name)).toEqual(names);
    const [key, at] = [{ name: "w29", namespace: source.namespace }, first.resourceVersion];
    expect(second.resourceVersion).toBe(at);
    expect((await firstObject(client, source, { key }, signal)).object).toBeUndefined();
    expect(await firstObject(client, source, { key, at }, signal)).toMatchObject({
      object: { metadata: key },
      resourceVersion: at,
    });

    await server.compact();
    const late = [
      abandoned.next(),
      firstObject(client, source, { key, at }, signal),
      notices(watch(client, source, at, 5000, signal)),
    ];
    expect(await Promise.all(late.map(statusOf))).toEqual([410, 410, 410]);
  });

  test("a request can be called off before it is sent, and a server that is killed is unreachable", async () => {
    const { client, source, get } = await place();
    const beforeSend = () => expect.unreachable("called off");
    const call = { verb: "create", resource: source, body: { ...Widget, metadata: { name: "a" } }, beforeSend };
    await expect(client.call(call)).rejects.toThrow("called off");
    expect(await statusOf(get("a"))).toBe(404);
    const batches = watch(
      client,
      source,
      (await firstObject(client, source, {}, signal)).resourceVersion,
      60_000,
      signal,
    );
    await batches.next();
    await server.kill();
    await expect(notices(batches)).rejects.toThrow(UnreachableError);
    await expect(get("a")).rejects.toThrow(UnreachableError);
  });
});
