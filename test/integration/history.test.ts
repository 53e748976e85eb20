import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { historyFloor, recordedMembers } from "../../libs/inspect/history/catalog.js";
import { History } from "../../libs/inspect/history/history.js";
import { findObject } from "../../libs/inspect/history/object-name.js";
import { timelineOf } from "../../libs/inspect/history/timeline.js";
import { explain } from "../../libs/inspect/history/why.js";
import { startReckon } from "../../libs/tooling/stack/index.js";
import { editedWebsite, ESCAPES, fixture, jsonLines, PASSWORD } from "../support/history-fixture.js";
import { installationOn, useStack } from "../support/installation.js";

const stack = useStack({ kube: { crds: fixture("crd.yaml") } });
const RECKON_KEY = readFileSync(fixture("test.key"), "utf8");
const use = (...names) => names.map((name) => ({ use: fixture(`${name}.mjs`) }));

const site = (name, spec?) => ({
  apiVersion: "example.com/v1",
  kind: "Website",
  metadata: { name, namespace: "shop" },
  spec,
});
const map = (name, data?, labels?) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, namespace: "shop", labels },
  data,
});
const dataOf = async (name) => (await stack.kube.api.get(map(name)))?.data;

beforeAll(() => stack.kube.api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "shop" } }));

async function running(values, env = {}) {
  for (const one of await stack.kube.api.list("example.com/v1", "Website")) await stack.kube.api.delete(one);
  const installation = installationOn({ env: { ...stack.env, RECKON_KEY, ...env } });
  installation.configure(values);
  const [reckon] = await installation.start("run");
  const bus = await installation.bus();
  const history = History.ofBus(bus);
  const runsOf = async (object) =>
    (await timelineOf(history, await findObject(history, { object }))).entries.flatMap((entry) =>
      entry.type === "run" ? [entry.run] : [],
    );
  /** Does something, and waits for the run that then finds nothing left to write. */
  async function settled(object, action) {
    const sinceMs = Date.now();
    await action();
    const quiet = async () => (await runsOf(object)).filter(({ atMs }) => atMs >= sinceMs).at(-1)?.writes;
    await expect.poll(quiet).toEqual([]);
  }
  const json = async (...args) => JSON.parse((await installation.run(...args, "--json")).stdout);
  return { ...installation, reckon, bus, history, runsOf, settled, json };
}

// With RECKON_NEW_FIXTURE set, this saves its export there. The unit tests on format-1.jsonl check the details.
test("the commands tell the same story from the bus as from its export", async () => {
  const { api } = stack.kube;
  const { name, dir, run, json, settled, runsOf, history, reckon } = await running({
    controllers: use("website", "secret-copy", "counter"),
  });
  const tail = startReckon(["tail", "--name", name, "website/home", "--json"], { env: { ...stack.env, RECKON_KEY } });
  onTestFinished(() => tail.kill());
  await tail.waitForLine(/^Following/);

  await settled("website/home", () =>
    api.create(site("home", { html: "<h1>Shop</h1>\n<p>Open</p>\n", domain: "shop.example.com" })),
  );
  await settled("website/blog", () => api.create(site("blog", { html: "news" })));
  await settled("website/old", () => api.create(site("old", { html: "bye" })));
  await settled("website/odd", () => api.create(site("odd", { html: ESCAPES, broken: true, [ESCAPES]: 1 })));
  const middle = new Date().toISOString();
  await settled("website/home", () => api.patch(site("home"), { spec: { html: "<h1>Shop</h1>\n<p>Closed</p>\n" } }));
  await api.patch(site("home"), { metadata: { labels: { team: "web" } } });
  for (let edits = 0; edits < 2; edits++)
    await settled("website/blog", () => api.patch(map("blog"), { data: { "index.html": "by hand" } }));
  await settled("website/old", () => api.delete(site("old")));
  await settled("cm/count", () => api.create(map("count", { count: "0" }, { count: "true" })));
  const secret = {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "db", namespace: "shop", labels: { copy: "true" } },
  };
  await settled("secret/db", () => api.create({ ...secret, stringData: { password: PASSWORD } }));

  expect(await json("requeue", "website/blog")).toMatchObject({ controllers: ["website"] });
  await expect.poll(async () => (await runsOf("website/blog")).at(-1).causes).toEqual([{ type: "manual" }]);
  expect(await run("requeue", "secret/db-copy")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("Requeue its owner"),
  });

  await tail.waitForLine(/metadata\.labels\.team/);
  expect(await tail.stop()).toMatchObject({ code: 0 });
  const followed = jsonLines(tail.lines.filter((line) => line.startsWith("{")).join("\n"));
  expect(followed[0]).toMatchObject({ type: "change", change: { type: "create" } });
  expect([...new Set(followed.map((entry) => (entry.object ?? entry.run.object).name))]).toEqual(["home"]);
  expect(followed.filter(({ type }) => type === "run")).toHaveLength((await runsOf("website/home")).length);

  await reckon.stop();
  const file = join(dir, "all.jsonl");
  expect((await json("export", file)).encrypted).toBeGreaterThan(0);
  if (process.env.RECKON_NEW_FIXTURE) copyFileSync(file, process.env.RECKON_NEW_FIXTURE);
  const exported = readFileSync(file, "utf8");
  for (const text of [PASSWORD, btoa(PASSWORD)]) expect(exported).not.toContain(text);

  const [why, timeline, report] = await Promise.all([
    json("why", "cm/home", "data"),
    json("history", "website/home"),
    json("replay"),
  ]);
  expect(why.chain).toMatchObject({
    origin: "outside",
    links: [{ object: { kind: "ConfigMap" } }, { type: "run" }, { object: { kind: "Website" } }],
  });
  expect(timeline.timers).toMatchObject([{ controller: "website", cause: { type: "requeue" } }]);
  expect(report).toMatchObject({ ok: true, skipped: { aborted: 0, unfinished: 0, expired: 0 } });
  expect(await json("why", "cm/home", "data", "--from", file)).toEqual(why);
  expect(await json("history", "website/home", "--from", file)).toEqual(timeline);
  expect(await json("replay", "--from", file)).toEqual({ ...report, elapsedMs: expect.any(Number) });
  expect(history.leftOut).toEqual([]);

  // A part of the history keeps the older states that its runs read.
  await run("export", "late.jsonl", "--since", middle);
  const late = await json("replay", "--since", middle);
  expect(late.runs).toBeLessThan(report.runs);
  expect(await json("replay", "--from", "late.jsonl")).toMatchObject({ ok: true, runs: late.runs });
});

test("why names two controllers that fight over a field", async () => {
  const installation = installationOn(stack);
  const painter = (color) => ({
    use: installation.file(
      `${color}.mjs`,
      `import { defineController, kinds } from "kube-reckon";
       export default defineController({
         name: "${color}",
         for: { kind: kinds.ConfigMap, labels: { paint: "true" } },
         reconcile: (map, ctx) => void ctx.patch(map, { data: { color: "${color}" } }),
       });`,
    ),
  });
  installation.configure({ controllers: [painter("red"), painter("blue")] });
  const [reckon] = await installation.start("run");
  await stack.kube.api.create(map("wall", {}, { paint: "true" }));
  const history = History.ofBus(await installation.bus());
  await expect
    .poll(async () => (await explain(history, await findObject(history, { object: "cm/wall" }))).fights)
    .toHaveLength(1);
  await reckon.stop();

  const { stdout } = await installation.run("why", "cm/wall");
  for (const line of ["A fight over data.color", 'red wants "red"', 'blue wants "blue"'])
    expect(stdout).toContain(line);
});

test("a dry run shows where it would decide otherwise, and takes, writes and executes nothing", async () => {
  const { api } = stack.kube;
  const { dir, file, configure, launch, settled, bus, history, reckon, runsOf } = await running({
    controllers: use("website"),
  });
  file("changed.mjs", editedWebsite('"index.html": html', '"index.html": html.replace("draft", "final")'));
  file("new.mjs", editedWebsite('name: "website"', 'name: "newcomer"'));
  const config = configure({ controllers: [{ use: "./changed.mjs" }, { use: "./new.mjs" }] }, "next.yaml");
  const EFFECT_LOG = join(dir, "effects.log");
  const shadows = ["reconciler", "run"].map((command) =>
    launch(command, { config, args: ["--dry-run"], env: { EFFECT_LOG } }),
  );
  await Promise.all(shadows.map((shadow) => shadow.ready()));

  await settled("website/same", () => api.create(site("same", { html: "kept", domain: "same.example.com" })));
  await settled("website/other", () => api.create(site("other", { html: "draft" })));
  const liveRuns = (await runsOf("website/same")).length;
  for (const shadow of shadows) {
    await expect.poll(() => shadow.metric("reckon_dry_runs_total", { verdict: "different" })).toBeGreaterThan(0);
    expect(await shadow.waitForLog(/^Would decide otherwise/)).toMatchObject({
      key: "shop/other",
      writes: [{ type: "changed", fields: [{ before: "draft", after: "final" }] }],
    });
    await shadow.waitForLog(({ controller, key }) => controller === "newcomer" && key === "shop/other");
    expect(await shadow.metric("reckon_dry_runs_total", { controller: "website", verdict: "same" })).toBe(liveRuns);
  }
  expect(await reckon.metric("reckon_owned_partitions")).toBe(32);
  expect((await recordedMembers(history)).map(({ value }) => value.pid)).toEqual(Array(3).fill(reckon.pid));

  // With the live services gone, the shadows neither take over nor publish anything.
  await reckon.stop();
  const ends = () =>
    Promise.all([bus.events, bus.decisions, bus.results, bus.timers, bus.state].map((stream) => stream.info()));
  const before = await ends();
  await api.patch(site("other"), { spec: { html: "another draft" } });
  const late = launch("run", { config, args: ["--dry-run"], env: { EFFECT_LOG } });
  await late.ready();
  for (const shadow of [...shadows, late]) expect(await shadow.stop()).toMatchObject({ code: 0 });
  expect(await ends()).toEqual(before);
  expect(await dataOf("other")).toEqual({ "index.html": "draft" });
  expect(existsSync(EFFECT_LOG)).toBe(false);
});

test("after compaction, the runs in the window replay on states from before it", async () => {
  const { api } = stack.kube;
  const { run, json, settled, history, reckon, bus } = await running({
    controllers: use("website"),
    historyWindow: "4s",
  });
  await settled("website/quiet", () => api.create(site("quiet", { html: "one" })));
  await settled("website/quiet", () => api.patch(site("quiet"), { spec: { html: "two" } }));
  const early = new Date().toISOString();
  const { lastSeq } = await bus.decisions.info();
  await expect.poll(async () => (await bus.decisions.info()).firstSeq).toBeGreaterThan(lastSeq);

  await settled("website/quiet", () => api.patch(map("quiet"), { data: { "index.html": "by hand" } }));
  await reckon.stop();
  const report = await json("replay");
  expect(report).toMatchObject({ ok: true, different: 0, unanswerable: 0 });
  expect(report.runs).toBeGreaterThan(0);
  expect((await historyFloor(history)).atMs).toBeGreaterThan(Date.parse(early) - 4000);
  expect((await run("history", "website/quiet")).stdout).toMatch(
    /History before .* is no longer kept[^]*as the history begins/,
  );
  expect((await json("why", "website/quiet")).chain.origin).toBe("lost");
  await run("export", "cut.jsonl");
  expect(await json("replay", "--from", "cut.jsonl")).toMatchObject({ ok: true, runs: report.runs });
});
