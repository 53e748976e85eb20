// format-1.jsonl was exported from a real installation. Every later release must give these answers from it.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { Keyring } from "../../../libs/bus/keyring.js";
import { objectAt } from "../../../libs/inspect/history/object-events.js";
import { findObject } from "../../../libs/inspect/history/object-name.js";
import { openHistoryFile } from "../../../libs/inspect/history/open-file.js";
import { timelineOf } from "../../../libs/inspect/history/timeline.js";
import { explain } from "../../../libs/inspect/history/why.js";
import { replay } from "../../../libs/inspect/replay/replay.js";
import { loadConfig } from "../../../libs/runtime/config/config.js";
import { scratchFolder } from "../../../libs/tooling/stack/index.js";
import {
  CONTROL_CHARACTERS,
  editedWebsite,
  ESCAPES,
  fixture,
  FIXTURES,
  jsonLines,
  PASSWORD,
} from "../../support/history-fixture.js";
import { runReckon } from "../../support/installation.js";

const FILE = fixture("format-1.jsonl");
const keyring = new Keyring(readFileSync(fixture("test.key"), "utf8"));
const folder = scratchFolder("reckon-test");
afterAll(() => folder.remove());

let files = 0;
function saved(extension, content) {
  const path = join(folder.path, `${++files}.${extension}`);
  writeFileSync(path, content);
  return path;
}
const configWith = (source) => saved("yaml", JSON.stringify({ controllers: [{ use: saved("mjs", source) }] }));

async function opened(path = FILE) {
  const history = await openHistoryFile(path, keyring);
  onTestFinished(() => history.log.close());
  return history;
}
async function why(object, field?) {
  const history = await opened();
  return explain(history, await findObject(history, { object }), { field });
}
const replayEdited = async (from, to) =>
  replay(await opened(), (await loadConfig(configWith(editedWebsite(from, to)))).plans);
const names = ({ objects }) => objects.map(({ object }) => object.name);
const withoutKey = (...args) => runReckon([...args, "--from", FILE], { cwd: FIXTURES, env: { TZ: "Asia/Kolkata" } });
const reckon = (...args) => withoutKey(...args, "--key-file", "test.key");

describe("history and why", () => {
  test("why follows a child's field back to the edit of its owner", async () => {
    const { stdout, code } = await reckon("why", "cm/home", "data.index.html");
    expect(stdout).toMatch(/by website, because \S+ changed website\/home -n shop\./);
    expect(stdout).toMatch(/- <p>Open<\/p>\n.*\+ <p>Closed<\/p>[^]*read website\/home[^]*came from outside Reckon/);
    expect(code).toBe(0);
  });

  test("why names the filter that dropped a change and a fight, and sees none where there is none", async () => {
    expect(await why("website/home")).toMatchObject({
      dropped: [{ fields: [{ field: "metadata.labels.team" }], notes: [{ detail: "for.when (generationChanged)" }] }],
      fights: [],
      loops: [],
    });
    expect((await why("cm/blog")).fights).toMatchObject([{ field: 'data["index.html"]', reversals: 3 }]);
    // It counted to six on its own writes, and then came to rest.
    expect((await why("cm/count")).loops).toEqual([]);
  });

  test("the times that history prints can be given to --at", async () => {
    const { stdout } = await reckon("history", "websites.example.com/home", "-n", "shop");
    expect(stdout).toMatch(/effect register returned "10\.0\.[^]*Next {2}website runs in/);
    const [, day] = /^(\S+) UTC\+05:30$/m.exec(stdout);
    const [, time] = /^(\S+) {2}● created/m.exec(stdout);
    expect((await reckon("history", "website/home", "--at", `${day}T${time}`)).stdout).toContain("<p>Open</p>");
  });

  test("an object's state is known from its creation to its deletion", async () => {
    const history = await opened();
    const old = await findObject(history, { object: "website/old" });
    const changes = (await timelineOf(history, old)).entries.filter(({ type }) => type === "change");
    const [created, deleted] = [changes[0].atMs, changes.at(-1).atMs];
    const states = await Promise.all(
      [created - 1, created, deleted - 1, deleted].map((at) => objectAt(history, old, at)),
    );
    expect(states.map(({ state }) => state)).toEqual(["unknown", "present", "present", "deleted"]);
  });

  test.each([
    ["home", undefined, "Write it like: deployment/web"],
    ["pod/home", undefined, "It has: configmaps, secrets, websites"],
    ["website/nope", undefined, "The log has no website/nope"],
    ["website/home", "spec.nope", "has no field spec.nope"],
    ["website/home", "spec[", "is not a field"],
  ])("%s %s is refused with the fix", (object, field, message) => expect(why(object, field)).rejects.toThrow(message));
});

describe("replay", () => {
  test("the recorded code makes the same decisions, and executes no effect", async () => {
    const EFFECT_LOG = join(folder.path, "effects.log");
    const { stdout, code } = await runReckon(["replay", "--from", FILE, "--key-file", "test.key"], {
      cwd: FIXTURES,
      env: { EFFECT_LOG },
    });
    expect(stdout).toMatch(/No difference in \d+ runs/);
    expect(code).toBe(0);
    expect(existsSync(EFFECT_LOG)).toBe(false);
  });

  test("runs that were recorded under the first write rules replay with no difference, faults included", async () => {
    const { plans } = await loadConfig(
      saved("yaml", JSON.stringify({ controllers: [{ use: fixture("quirks.mjs") }] })),
    );
    const { controllers } = await replay(await opened(fixture("write-rules-1.jsonl")), plans);
    expect(controllers).toMatchObject([{ runs: 24, same: 24 }]);
  });

  test("one changed line shows exactly the affected object, as a diff, and fails", async () => {
    const config = configWith(editedWebsite('"index.html": html', '"index.html": html.replace("Closed", "Back soon")'));
    const { stdout, code } = await reckon("replay", "--config", config);
    expect(stdout.match(/^✗ \S+\/\S+/gm)).toEqual(["✗ website/home"]);
    expect(stdout).toMatch(/changed write +apply configmap\/home[^]*- <p>Closed<\/p>\n +\+ <p>Back soon<\/p>/);
    expect(code).toBe(1);
    expect(await reckon("replay", "website/blog", "--config", config)).toMatchObject({ code: 0 });
  });

  test("a changed delay and a dropped effect are differences", async () => {
    const slower = await replayEdited('requeueAfter("10m")', 'requeueAfter(html === "bye" ? "1h" : "10m")');
    expect(slower.objects).toMatchObject([
      { object: { name: "old" }, firstDifference: { outcome: { after: { afterMs: 3_600_000 } } } },
    ]);
    const lazy = await replayEdited('await ctx.effect("register", ', "String(");
    expect(lazy.objects).toMatchObject([{ firstDifference: { droppedEffects: ["register"] } }]);
  });

  test("new code reads other objects as they were at the time", async () => {
    const peek =
      'if (html === "bye") return requeueAfter(ctx.get(kinds.ConfigMap, "home").data["index.html"].includes("Open") ? 1 : 2);';
    const { objects } = await replayEdited("if (broken)", `${peek} if (broken)`);
    expect(objects).toMatchObject([
      { object: { name: "old" }, firstDifference: { outcome: { after: { afterMs: 1 } } } },
    ]);
  });

  test("an effect or a kind that the record lacks is not guessed, even if the code catches the error", async () => {
    const effect = await replayEdited('ctx.effect("register"', 'ctx.effect("enrol"');
    expect(effect).toMatchObject({ ok: false, different: 0, unanswerable: 1 });
    expect(effect.objects[0].firstUnanswerable.reason).toContain('"enrol"');
    const read = await replayEdited(
      "async reconcile(site, ctx) {",
      "reads: [kinds.Pod], async reconcile(site, ctx) { try { if (site.spec.domain) ctx.list(kinds.Pod); } catch {}",
    );
    expect([names(read), read.different]).toEqual([["home"], 0]);
    expect(read.objects[0].firstUnanswerable.reason).toContain("reads pods");
  });

  test("--events drives a controller that never ran, with its timers on a virtual clock", async () => {
    const config = configWith(editedWebsite('name: "website"', 'name: "newcomer"'));
    expect(await reckon("replay", "--config", config)).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("use --events"),
    });
    const { stdout, code } = await reckon(
      "replay",
      "--events",
      "website/blog",
      "--config",
      config,
      "--until",
      "+35m",
      "--json",
    );
    const runs = jsonLines(stdout).filter(({ type }) => type === "run");
    expect(runs[0].writes.map(({ description }) => description)).toEqual([
      "apply configmap/blog -n shop",
      "patch website/blog status -n shop",
    ]);
    const last = runs.findLast(({ cause }) => cause === "event");
    expect(runs.filter(({ cause }) => cause === "requeue").map(({ atMs }) => (atMs - last.atMs) / 60_000)).toEqual([
      10, 20, 30,
    ]);
    expect(code).toBe(0);
  });
});

describe("what is printed", () => {
  test("a Secret's values are masked with the key, and left out with a word without it", async () => {
    const edited = readFileSync(fixture("secret-copy.mjs"), "utf8").replace(
      "data: secret.data",
      "data: { leak: secret.data.password }",
    );
    const commands = [
      ["tail", "--full"],
      ["tail", "--json"],
      ["history", "secret/db", "--at", "now"],
      ["why", "secret/db-copy", "data.password", "--json"],
      ["replay", "--config", configWith(edited), "--full"],
      ["replay", "--events", "--controller", "secret-copy", "--json"],
    ];
    for (const { stdout } of await Promise.all(commands.map((command) => reckon(...command)))) {
      expect(stdout).toContain("(masked)");
      expect(stdout).not.toMatch(new RegExp(`${PASSWORD}|${btoa(PASSWORD)}`));
    }
    expect(await withoutKey("replay")).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/secret-copy are left out.*--key-file/),
    });
  });

  test("terminal escapes in values, field names and errors stay text", async () => {
    const commands = [
      ["history", "website/odd"],
      ["tail", "--full"],
      ["replay", "--events"],
      ["history", "website/odd", "--at", "now"],
      ["history", "website/odd", "--at", "now", "--json"],
    ];
    const outputs = await Promise.all(commands.map((command) => reckon(...command)));
    for (const { stdout } of outputs) {
      expect(stdout).toContain("\\u009b31m");
      expect(stdout).not.toMatch(CONTROL_CHARACTERS);
    }
    expect(JSON.parse(outputs.at(-1).stdout).spec.html).toBe(ESCAPES);
  });
});

describe("the file", () => {
  const text = readFileSync(FILE, "utf8");

  test("reads the same with a byte order mark and CRLF", async () => {
    const history = await opened(saved("jsonl", `\uFEFF${text.replaceAll("\n", "\r\n")}`));
    expect(await explain(history, await findObject(history, { object: "cm/home" }))).toEqual(await why("cm/home"));
  });

  test.each([
    ["cut in a line", text.slice(0, text.length / 2), "is cut short"],
    ["cut at a line", text.slice(0, text.lastIndexOf('{"type":"end"')), "is cut short"],
    ["edited", text.replace("Closed", "closed"), "is damaged"],
    ["empty", "", "is not a Reckon history file"],
    ["foreign", "apiVersion: v1\nkind: List\n", "is not a Reckon history file"],
    ["gzipped", Buffer.from([0x1f, 0x8b, 8]), "gunzip"],
    ["from a later release", text.replace('"v":1', '"v":2'), "Upgrade Reckon"],
  ])("is refused when %s", (_, content, message) =>
    expect(opened(saved("jsonl", content))).rejects.toMatchObject({
      name: "UsageError",
      message: expect.stringContaining(message),
    }),
  );

  test("a bad time exits 2 with the fix", async () => {
    expect(await reckon("tail", "--since", "yesterday")).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("such as 90m"),
    });
  });
});
