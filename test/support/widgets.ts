import { resolve } from "node:path";
import { expect } from "vitest";
import { parseSummary } from "../../libs/protocol/event.js";
import { PARTITIONS, partitionOf } from "../../libs/protocol/key.js";
import { checkpointSchema } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { installationOn } from "./installation.js";

export const WIDGET_MODULE = resolve(import.meta.dirname, "../fixtures/widget.ts");

/** A CRD that accepts any spec and status. */
export function openCrd(kind: string, group = "test.example.com") {
  const plural = `${kind.toLowerCase()}s`;
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: "Namespaced",
      names: { kind, plural },
      versions: [{ name: "v1", served: true, storage: true, subresources: { status: {} }, schema }],
    },
  };
}

export const WIDGET_CRD = openCrd("Widget");

/** An installation of test/fixtures/widget.ts in a namespace of its own, with ways to drive and observe it. */
export async function widgetsOn(
  stack,
  { entry = {}, settings = {}, env = {}, ...config }: Record<string, object | string> = {},
) {
  const installation = installationOn({ env: { ...stack.env, ...(env as object) } });
  const { api } = stack.kube;
  const namespace = installation.name;
  await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  const controller = (more = {}) => ({
    use: WIDGET_MODULE,
    settings: { namespace, ...(settings as object), ...more },
    ...(entry as object),
  });
  installation.configure({ controllers: [controller()], ...config });

  const ref = (name) => ({ apiVersion: "test.example.com/v1", kind: "Widget", metadata: { name, namespace } });
  const childRef = (name) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace } });
  const children = () => api.list("v1", "ConfigMap", namespace);
  const values = async () =>
    Object.fromEntries((await children()).map(({ metadata, data }) => [metadata.name, data?.value]));
  const put = (name, spec = {}) => api.apply({ ...ref(name), spec });
  const converged = (names, value) =>
    expect.poll(values).toMatchObject(Object.fromEntries(names.map((name) => [name, String(value)])));
  const byPartition = new Map<number, string>();
  for (let index = 0; byPartition.size < PARTITIONS; index++)
    byPartition.set(partitionOf(`${namespace}/w${index}`), `w${index}`);

  return {
    ...installation,
    ...{ namespace, controller, ref, childRef, children, put, converged },
    /** One name in each partition. */
    spread: [...byPartition.values()],
    get: (name) => api.get(ref(name)),
    timer: (name) => installation.recorded.timer("widget", `${namespace}/${name}`),
    /** Sets these widgets' values, and waits until their children have them. */
    async settle(names, value) {
      await Promise.all(names.map((name) => put(name, { value })));
      await converged(names, value);
    },
  };
}

/**
 * Waits until the workers hold these numbers of partitions, in any order, by the leases on the bus and by their own
 * metrics. Each must be a member that could run the controller, so a share of 0 is not that of an absent worker.
 */
export function expectShares({ recorded }, workers, shares: number[]) {
  const held = async () => {
    const [members, { partitions }] = await Promise.all([recorded.members(), recorded.partitionLeases("widget")]);
    const counts = workers.map(async (worker) => {
      const member = members.findLast(({ pid, service }) => pid === worker.pid && service === "reconciler");
      return {
        leased: member?.controllers.widget && partitions.filter(({ holder }) => holder === member.id).length,
        reported: await worker.metric("reckon_owned_partitions", { controller: "widget" }),
      };
    });
    return (await Promise.all(counts)).sort((a, b) => a.leased - b.leased);
  };
  return expect
    .poll(held)
    .toEqual(shares.toSorted((a, b) => a - b).map((share) => ({ leased: share, reported: share })));
}

/** Waits until two watchers have one of the two sources each, up to date. Returns the one that has the Widgets first. */
export async function sharedBetween({ recorded }, watchers) {
  const held = async () => {
    const members = await recorded.members();
    return watchers.map(({ pid }) =>
      members
        .find((member) => member.pid === pid)
        ?.sources.flatMap(({ source, upToDateAt }) => (upToDateAt === undefined ? [] : source.kind))
        .join(),
    );
  };
  await expect.poll(async () => (await held()).sort()).toEqual(["ConfigMap", "Widget"]);
  return (await held())[0] === "Widget" ? watchers : watchers.toReversed();
}

/** Waits until every partition has a checkpoint with no unfinished key, past the last event. Nothing more will run. */
export async function atRest(installation, controller = "widget") {
  const bus = await installation.bus();
  const unsettled = async () => {
    const last = {};
    for await (const batch of bus.events.scan({ headersOnly: true }))
      for (const { subject, seq, summary } of batch)
        if ((parseSummary(summary)?.type ?? "marker") !== "marker") last[subject.split(".")[0]] = seq;
    const read = (number) => bus.state.read(subjects.checkpoint(controller, number), checkpointSchema);
    const checkpoints = await Promise.all(Array.from({ length: PARTITIONS }, (_, number) => read(number)));
    return checkpoints.filter(
      ({ value }) =>
        !value ||
        value.unfinished.length > 0 ||
        value.cursors ||
        Object.entries(value.positions).some(([source, seq]) => seq < (last[source] ?? 0)),
    ).length;
  };
  await expect.poll(unsettled, { interval: 200 }).toBe(0);
}
