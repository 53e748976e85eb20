// A log for plans that need no server: objects as a deployed controller has left them.
import { Keyring } from "../../libs/bus/keyring.js";
import { matcherFor } from "../../libs/bus/memory/stored-stream.js";
import { ObjectStore } from "../../libs/cluster/memory/object-store.js";
import { planController } from "../../libs/core/controller/plan.js";
import { metadataOf } from "../../libs/core/view/partial.js";
import { History } from "../../libs/inspect/history/history.js";
import { planDeploy } from "../../libs/inspect/plan/plan.js";
import { wouldShow } from "../../libs/inspect/replay/cover.js";
import { keyOf } from "../../libs/protocol/key.js";
import { STREAMS, subjects } from "../../libs/protocol/subjects.js";
import { defineController } from "../../libs/sdk/index.js";

export const NOW_MS = Date.parse("2026-03-01T12:00:00Z");

export const planOf = (definition, options = {}) =>
  planController(defineController({ name: "test", ...definition }), options);

function streamOf(messages) {
  return {
    async *scan({ filter = ">", from, untilSeq = Infinity } = {}) {
      const found = messages.filter(({ subject, seq }) => matcherFor(filter)(subject) && seq <= untilSeq);
      yield from === "last-per-subject" ? [...new Map(found.map((one) => [one.subject, one])).values()] : found;
    },
    last: async (filter) => messages.findLast(({ subject }) => matcherFor(filter)(subject)),
  };
}

/** `deployed` are the definitions whose sources are watched. */
export function clusterWith(objects, ...deployed) {
  const plans = deployed.map((definition) => planOf(definition));
  const store = new ObjectStore({ kinds: [], nowMs: () => NOW_MS - 60_000, onChange: () => undefined });
  for (const object of objects) store.put(object);
  const extra = [];
  const watcher = { state: "watching", atMs: NOW_MS };

  function history() {
    const streams = Object.fromEntries(STREAMS.map((name) => [name, []]));
    const add = (stream, subject, value, atMs = NOW_MS) => {
      const data = Buffer.isBuffer(value) ? value : Buffer.from(JSON.stringify({ v: 1, ...value }));
      streams[stream].push({ subject, seq: streams[stream].length + 1, atMs, data });
    };
    const sources = plans.flatMap((plan) => plan.sources);
    const envelope = { atMs: NOW_MS, epoch: 1, prev: 0 };
    for (const source of sources) {
      for (const whole of store.all().filter((one) => wouldShow(source, one))) {
        const [object, applied] = [source.metadataOnly ? metadataOf(whole) : whole, store.appliedTo(whole)];
        const event = { ...envelope, type: "create", id: "", source: source.id, object, applied };
        add("events", subjects.event(source.id, keyOf(object.metadata)), event);
      }
      const marker = { type: "marker", source, generation: "g", listed: true, resourceVersion: "1", server: "" };
      add("events", subjects.marker(source.id), { ...envelope, ...marker });
    }
    const member = { id: "w", service: "watcher", host: "h", pid: 1, joinedAtMs: 0, beat: 1, state: "active" };
    const states = sources.map((source) => ({ source, state: watcher.state, objects: 0 }));
    add("state", subjects.member("w"), { ...member, problems: [], controllers: {}, sources: states }, watcher.atMs);
    for (const message of extra) add(...message);
    const readers = Object.fromEntries(STREAMS.map((name) => [name, streamOf(streams[name])]));
    return new History({ ...readers, installation: "test", keyring: new Keyring(), endMs: NOW_MS, close() {} });
  }

  return {
    store,
    watcher,
    plans,
    history,
    add: (stream, subject, value) => void extra.push([stream, subject, value]),
    timer: (key, timer) =>
      void extra.push([
        "timers",
        subjects.timer("test", key),
        { key, attempt: 0, cause: { type: "manual" }, ...timer },
      ]),
    memo(object, { effects = [], objects = [] }) {
      const { uid, ...metadata } = store.get(object).metadata;
      const key = keyOf(metadata);
      extra.push(["state", subjects.memo("test", key), { key, uid, cluster: "default", effects, objects }]);
    },
    plan: (definitions, base?) =>
      planDeploy(
        history(),
        { plans: [definitions].flat().map((one) => planOf(one)) },
        { base: base && { plans: [base].flat().map((one) => planOf(one)) } },
      ),
  };
}

/** Each change as `action Kind name`. */
export const changesOf = ({ changes }) =>
  changes.flatMap(({ action, kind, objects }) => objects.map(({ name }) => `${action} ${kind} ${name}`));

export const namesIn = (groups) => groups.flatMap(({ objects }) => objects.map(({ name }) => name));
