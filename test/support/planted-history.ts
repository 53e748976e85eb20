import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { explanationLines } from "../../cli/history/text/explanation.js";
import { render } from "../../cli/history/text/lines.js";
import { encodeFrame } from "../../libs/bus/frame.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { takeManagedFields } from "../../libs/cluster/managed-fields.js";
import { FILE_TYPE, formatLine } from "../../libs/inspect/history/file-format.js";
import { findObject } from "../../libs/inspect/history/object-name.js";
import { openHistoryFile } from "../../libs/inspect/history/open-file.js";
import { explain } from "../../libs/inspect/history/why.js";
import { changeId, keyOf } from "../../libs/protocol/key.js";
import { defineSource } from "../../libs/protocol/source.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { applyMergePatch } from "../../libs/sdk/merge-patch.js";
import { scratchFolder } from "../../libs/tooling/stack/index.js";
import { fixture } from "./history-fixture.js";

export const START_MS = Date.UTC(2026, 2, 1);
const keyring = new Keyring(readFileSync(fixture("test.key"), "utf8"));
const KINDS = {
  cm: { apiVersion: "v1", kind: "ConfigMap", plural: "configmaps" },
  secret: { apiVersion: "v1", kind: "Secret", plural: "secrets" },
  deploy: { apiVersion: "apps/v1", kind: "Deployment", plural: "deployments" },
  site: { apiVersion: "example.com/v1", kind: "Website", plural: "websites", shortNames: ["site"] },
};
const sourceOf = (name) => defineSource({ cluster: "default", namespaced: true, ...KINDS[name.split("/")[0]] });
const keyIn = (name) => `shop/${name.split("/")[1]}`;

/** Writes a history file, step by step. Objects are named like `cm/a`, and are in the namespace `shop`. */
export function plantedHistory() {
  const streams = { events: [], decisions: [], results: [] };
  const latest = new Map();
  let nowMs = START_MS;
  let runs = 0;

  function store(stream, subject, value, sealed = false) {
    const seq = streams[stream].length + 1;
    const frame = encodeFrame({ v: 1, atMs: (nowMs += 10), ...value }, subject, sealed ? keyring : undefined);
    streams[stream].push(formatLine(stream, { seq, atMs: nowMs, subject }, frame));
    return seq;
  }
  for (const name of Object.keys(KINDS)) {
    const source = sourceOf(name);
    const marker = { type: "marker", epoch: 1, prev: 0, source, generation: "g", listed: true };
    store("events", subjects.marker(source.id), { ...marker, resourceVersion: "1", server: "s" });
  }

  /** Creates or patches an object, or with `null` deletes it. Returns the cause of a run that this wakes. */
  function change(name, patch, more = {}) {
    const { id: source, apiVersion, kind } = sourceOf(name);
    const before = latest.get(name);
    const version = String(streams.events.length + 1);
    const old = before?.type === "delete" ? undefined : before?.object;
    const metadata = { name: name.split("/")[1], namespace: "shop", uid: `uid${version}` };
    const patched = applyMergePatch(old ?? { apiVersion, kind, metadata }, patch ?? {});
    const object = { ...patched, metadata: { ...patched.metadata, resourceVersion: version } };
    const type = patch === null ? "delete" : old ? "update" : "create";
    const event = { type, id: changeId(object), source, epoch: 1, prev: before?.seq ?? 0, object };
    const subject = subjects.event(source, keyOf(object.metadata));
    const seq = store("events", subject, { ...event, ...takeManagedFields(object), ...more }, kind === "Secret");
    latest.set(name, { seq, type, object });
    return { type: "event", source, seq, change: event.id };
  }

  /**
   * Records a run for the object `name`, and makes its `writes`, which map names to patches. Returns the cause for each.
   * With `saw`, its one write changes nothing and is answered with that. Other options go into the record.
   */
  function run(controller, name, causes, { writes = {}, reads = [], lists = [], saw, sealed, ...rest } = {}) {
    const { answer = {}, answered = true, ...fields } = rest;
    const [id, key, at] = [`run${++runs}`, keyIn(name), streams.events.length];
    const found = (one) => (latest.has(one) && latest.get(one).type !== "delete" ? latest.get(one).seq : 0);
    const record = {
      ...{ startedAtMs: (nowMs += 10), durationMs: 1, phase: "reconcile", causes, attempt: 0, seed: 1 },
      ...{ overlay: [], clock: [], effects: [], outcome: { type: "done" } },
      positions: Object.fromEntries(Object.keys(KINDS).map((kind) => [sourceOf(kind).id, at])),
      reads: [
        ...[name, ...reads].map((one) => ({ source: sourceOf(one).id, what: `get ${keyIn(one)}`, found: found(one) })),
        ...lists.map(([kind, query]) => ({
          source: sourceOf(kind).id,
          what: `list ${JSON.stringify(query)}`,
          found: 1,
        })),
      ].map((read) => ({ ...read, at })),
      ...fields,
    };
    const planned = Object.entries(writes).map(([one, body]) => {
      const { apiVersion, kind, plural } = sourceOf(one);
      const target = { apiVersion, kind, plural, namespace: "shop", name: one.split("/")[1] };
      const uid = found(one) ? latest.get(one).object.metadata.uid : undefined;
      if (body === null) return { verb: "delete", target, propagationPolicy: "Background", uid };
      return uid ? { verb: "patch", type: "merge", target, body, uid } : { verb: "create", target, body };
    });
    const decisions = [{ run: id, part: 0, key, token: "t", writes: planned, record }];
    const batch = { controller, revision: "r1", cluster: "default", primary: sourceOf(name).id, worker: "w" };
    const subject = subjects.decisions(controller, "r1", "write");
    const resultsAfter = streams.results.length;
    store("decisions", subject, { ...batch, generation: "g", resultsAfter, decisions, notes: [] }, sealed);

    const made = [];
    const results = Object.entries(writes).map(([one, body]) => {
      if (saw) return { status: "applied", saw: { id: one, ...saw() }, ...answer };
      made.push(change(one, body));
      const { object } = latest.get(one);
      const { deletionTimestamp, finalizers } = object.metadata;
      if (deletionTimestamp && !finalizers?.length) made.push(change(one, null));
      const gone = latest.get(one).type === "delete";
      return { status: "applied", saw: { id: one, ...(gone ? { goneUid: object.metadata.uid } : { object }) } };
    });
    const result = { run: id, part: 0, key, status: "applied", writes: results };
    if (answered && results.length > 0)
      store("results", subjects.results(controller, "w"), { controller, writer: "w", results: [result] }, sealed);
    return made;
  }

  function save() {
    const folder = scratchFolder("reckon-test");
    onTestFinished(() => folder.remove());
    const header = Buffer.from(JSON.stringify({ type: FILE_TYPE, v: 1, installation: "planted", endMs: nowMs }));
    const lines = [header, ...Object.values(streams).flat()];
    const sha256 = createHash("sha256").update(Buffer.concat(lines)).digest("hex");
    const path = join(folder.path, "history.jsonl");
    writeFileSync(path, [...lines, JSON.stringify({ type: "end", messages: lines.length - 1, sha256 }), ""].join("\n"));
    return path;
  }

  async function open({ key = true } = {}) {
    const history = await openHistoryFile(save(), key ? keyring : new Keyring(undefined));
    onTestFinished(() => history.log.close());
    return history;
  }

  async function why(object, { key, ...options } = {}) {
    const history = await open({ key });
    const explanation = await explain(history, await findObject(history, { object }), options);
    const text = render(explanationLines(explanation, nowMs, {}), false);
    return { ...explanation, text, verdict: text.split("\n", 1)[0] };
  }

  return {
    ...{ change, run, save, open, why },
    wait: (ms) => void (nowMs += ms),
    object: (name) => latest.get(name).object,
    lastRun: () => `run${runs}`,
  };
}
