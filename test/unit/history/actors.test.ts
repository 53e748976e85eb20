// The entries here are as a real API server leaves them. deletion.test.ts checks the same beside one.
import { expect, test } from "vitest";
import { plantedHistory, START_MS } from "../../support/planted-history.js";

const at = (second) => new Date(START_MS + second * 1000).toISOString().replace(".000", "");
const owning = (...names) => ({ "f:spec": Object.fromEntries(names.map((name) => [`f:${name}`, {}])) });
const entry = (manager, second, ...names) => ({
  ...{ manager, operation: "Update", time: second === undefined ? undefined : at(second) },
  fieldsV1: owning(...names),
});
const scaled = (manager) => ({ ...entry(manager, undefined, "replicas"), subresource: "scale" });
const state = (spec, ...managedFields) => ({ spec, metadata: { creationTimestamp: at(0), managedFields } });
const FIRST = state({ replicas: 1, paused: true }, entry("helm", 0, "replicas", "paused"));
const kept = entry("helm", 0, "paused");

async function actorOf(states, { more, waitMs = 0 } = {}) {
  const log = plantedHistory();
  for (const one of [FIRST, ...states]) {
    log.wait(waitMs);
    log.change("deploy/web", one, more);
  }
  return /by (\S+)\.$/.exec((await log.why("deploy/web")).verdict)?.[1];
}

test.each([
  ["a creation", "helm", []],
  ["a later edit", "edit", [state({ replicas: 2 }, kept, entry("edit", 5, "replicas"))]],
  ["an edit in the same second", "edit", [state({ replicas: 2 }, kept, entry("edit", 0, "replicas"))]],
  ["the same manager's edit in the same second", "helm", [{ ...FIRST, spec: { replicas: 2 } }]],
  ["a scaling", "kubectl", [state({ replicas: 2 }, kept, scaled("kubectl"))]],
  ["a second scaling", "kubectl", [2, 3].map((replicas) => state({ replicas }, kept, scaled("kubectl")))],
  ["a scaling to zero", "unknown", [state({ replicas: 0 }, kept)]],
  [
    "a scaling that splits the owner's entry",
    "unknown",
    [state({ replicas: 1 }, entry("helm", undefined, "replicas"), kept)],
  ],
  [
    "an item of a list that another manager made",
    "unknown",
    [["a"], ["b"]].map((list) => state({ list }, entry("helm", 0, "replicas", "paused", "list"))),
  ],
  ["a removal", "unknown", [state({ paused: null }, entry("helm", 0, "replicas"))]],
  ["a deletion that waits", "unknown", [{ metadata: { ...FIRST.metadata, deletionTimestamp: at(1) } }]],
  ["a deletion", "unknown", [null]],
  ["restored entries", "unknown", [state({ replicas: 2 }, kept, entry("older", -60, "replicas"))]],
  ["two new entries", "unknown", [state({ replicas: 2 }, entry("a", 1, "paused"), entry("b", 2, "replicas"))]],
  [
    "a first apply",
    "ssa",
    [state({ replicas: 2 }, entry("before-first-apply", 1, "paused"), entry("ssa", 1, "replicas"))],
  ],
])("%s is by %s", async (_, actor, states) => expect(await actorOf(states)).toBe(actor));

test("a value that a webhook changed is not put down to its owner", async () => {
  expect(await actorOf([{ ...FIRST, spec: { replicas: 2 } }], { waitMs: 60_000 })).toBe("unknown");
});

test("what a list found, or an earlier release stored, names no manager", async () => {
  const edit = state({ replicas: 2 }, kept, entry("edit", 5, "replicas"));
  expect(await actorOf([edit], { more: { listed: true } })).toBe("unknown");
  expect(await actorOf([edit], { more: { managers: undefined, manager: "helm" } })).toBe("unknown");
});

test("an object that a list found is not said to have changed then", async () => {
  const log = plantedHistory();
  log.change("deploy/web", FIRST, { listed: true });
  const { verdict, chain } = await log.why("deploy/web", { field: "spec.replicas" });
  expect(verdict).toMatch(/has not changed since it was first seen/);
  expect(chain.origin).toBe("lost");
});

test("the controller that removes the last finalizer has not deleted the object", async () => {
  const log = plantedHistory();
  log.change("site/a", { metadata: { finalizers: ["x"] } });
  const asked = log.change("site/a", { metadata: { deletionTimestamp: at(1) } });
  log.run("website", "site/a", [asked], { writes: { "site/a": { metadata: { finalizers: null } } } });
  const { verdict, text } = await log.why("site/a");
  expect(verdict).toMatch(/was deleted \S+ ago by unknown\.$/);
  expect(text).toContain("once website had removed the last finalizer");
});

test("a run that deletes an object is named, also if a finalizer held it", async () => {
  const log = plantedHistory();
  log.change("cm/a", { metadata: { finalizers: ["x"] } });
  const saw = () => (log.change("cm/a", { metadata: { deletionTimestamp: at(1) } }), { object: log.object("cm/a") });
  log.run("website", "site/a", [log.change("site/a", {})], { writes: { "cm/a": null }, saw });
  log.change("cm/a", null);
  expect((await log.why("cm/a")).verdict).toMatch(/was deleted \S+ ago by website, because/);
});

test.each([
  ["gone", (log) => (log.change("cm/a", null), { goneUid: log.object("cm/a").metadata.uid }), { code: 404 }],
  ["replaced", (log) => (log.change("cm/a", null), log.change("cm/a", {}), { object: log.object("cm/a") }), {}],
])("a run that finds an object already %s has not deleted it", async (how, race, answer) => {
  const log = plantedHistory();
  log.change("cm/a", {});
  log.run("website", "site/a", [log.change("site/a", {})], { writes: { "cm/a": null }, saw: () => race(log), answer });
  if (how === "replaced") log.change("cm/a", null);
  expect((await log.why("cm/a")).text).not.toContain("by website");
});

test("a write that changed nothing is not taken for the change that it was answered with", async () => {
  const log = plantedHistory();
  const writes = { "deploy/web": { spec: { replicas: 1 } } };
  const woken = log.change("site/a", {});
  const saw = () => ({ object: log.object("deploy/web") });
  log.change("deploy/web", FIRST);
  log.change("deploy/web", state({ paused: null }, entry("helm", 0, "replicas")));
  log.run("website", "site/a", [woken], { writes, saw });
  expect((await log.why("deploy/web")).verdict).toMatch(/by unknown\.$/);

  const edit = state({ paused: true }, entry("helm", 0, "replicas"), entry("edit", 9, "paused"));
  log.run("website", "site/a", [woken], { writes, saw: () => (log.change("deploy/web", edit), saw()) });
  expect((await log.why("deploy/web")).verdict).toMatch(/by edit\.$/);
});

test("a change is not said to be from outside while a write to the object has no result", async () => {
  const log = plantedHistory();
  log.run("website", "site/a", [log.change("site/a", {})], { writes: { "cm/a": {} }, answered: false });
  expect((await log.why("cm/a")).chain).toMatchObject({ origin: "lost", gap: "unanswered" });
});
