import { testController } from "kube-reckon/testing";
import { expect } from "vitest";
import controller from "../../libs/controllers/node-critical-components/index.js";
import { eachCase, eventOf } from "./load.js";

const typed = (apiVersion, kind, objects = []) => objects.map((object) => ({ apiVersion, kind, ...object }));
const listed = (message) => (message.includes(": ") ? message.slice(message.indexOf(": ") + 2).split(", ") : []);

eachCase(
  "node-critical-components",
  ["reconciles", "events", "patch", "requeueAfterSeconds"],
  async (given, expected) => {
    const { before, fire } = eventOf(given.event, given.node, given.oldNode);
    const objects = [
      ...before,
      ...typed("apps/v1", "DaemonSet", given.daemonSets),
      ...typed("v1", "Pod", given.pods),
      ...typed("storage.k8s.io/v1", "CSINode", given.csiNodes),
    ];
    const kit = testController(controller, { objects, settings: given.config, now: given.now, resumed: true });
    fire(kit);
    const runs = await kit.settle();
    const about = { kind: "Node", name: given.node.metadata.name };

    const requeues = expected.requeueAfterSeconds !== null;
    expect(runs).toMatchObject(expected.reconciles ? [{ outcome: requeues ? "requeue" : "done" }] : []);
    expect(runs[0]?.delayMs).toBe(requeues ? expected.requeueAfterSeconds * 1000 : undefined);
    expect(kit.events.map(({ message, ...event }) => ({ ...event, lists: listed(message) }))).toEqual(
      expected.events.map((event) => ({ ...about, ...event })),
    );
    const writes = runs.flatMap((run) => run.writes);
    expect(writes.map(({ body, resourceVersion, ...write }) => write)).toEqual(
      expected.patch ? [{ ...about, verb: "patch", patchType: "merge", result: "applied" }] : [],
    );
    const [sent = null] = writes.map(({ body, resourceVersion }) => ({ metadata: { resourceVersion }, ...body }));
    expect(sent).toEqual(expected.patch);
  },
);
