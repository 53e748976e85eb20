import { expect, test } from "vitest";
import { render } from "../../../cli/history/text/lines.js";
import { timelineLines } from "../../../cli/history/text/timeline.js";
import { findObject } from "../../../libs/inspect/history/object-name.js";
import { timelineOf } from "../../../libs/inspect/history/timeline.js";
import { plantedHistory } from "../../support/planted-history.js";

const page = (text) => ({ "cm/page": { data: { text } } });

/** A Website whose controller has run once, has read cm/theme and listed Deployments, and has made cm/page. */
function published() {
  const log = plantedHistory();
  const inputs = { reads: ["cm/theme"], lists: [["deploy", { labels: "app=web" }]] };
  const run = (causes, writes) => log.run("website", "site/a", causes, { ...inputs, writes });
  log.change("cm/theme", { data: { color: "grey" } });
  log.change("deploy/web", { metadata: { labels: { app: "web" } }, spec: { replicas: 1 } });
  const [own] = run([log.change("site/a", { spec: { title: "Old" } })], page("Old, grey"));
  return { log, run, own };
}

test("of several events, the chain follows the one that has the written value, and shows them all", async () => {
  const { log, run, own } = published();
  const causes = [own, log.change("cm/theme", { data: { color: "green" } })];
  causes.push(log.change("site/a", { metadata: { labels: { team: "shop" } } }));
  run(causes, page("Old, green"));
  const { verdict, text, chain } = await log.why("cm/page", { field: "data.text" });
  expect(verdict).toMatch(/by website, because someone changed configmap\/theme/);
  expect(text).toMatch(/woken by website\/a -n shop updated by unknown[^]*metadata\.labels\.team/);
  expect(text).toMatch(/woken by configmap\/page -n shop created by website/);
  expect(chain.links[1].inputs.map(({ object, woke }) => [object.name, woke])).toEqual([
    ["page", true],
    ["theme", true],
    ["a", true],
  ]);
});

test("where no event has the written value, none is called the cause", async () => {
  const { log, run } = published();
  run(
    [log.change("cm/theme", { data: { color: "green" } }), log.change("site/a", { spec: { on: true } })],
    page("9f3a"),
  );
  const { verdict, text, chain } = await log.why("cm/page");
  expect(verdict).not.toContain("because");
  expect(text).toContain("The log does not say which");
  expect(chain.links[1].undecided).toBe(true);
});

test("the echo of its own write is no rival to the one change from outside", async () => {
  const { log, run, own } = published();
  run([log.change("cm/theme", { data: { color: "green" } }), own], page("9f3a"));
  expect((await log.why("cm/page")).verdict).toMatch(/because someone changed configmap\/theme/);
});

test("a read that changed without waking the key is shown, and followed if it has the value", async () => {
  const { log, run } = published();
  const before = log.lastRun();
  log.change("cm/theme", { data: { color: "green" } });
  log.change("cm/unread", { data: { color: "green" } });
  log.change("deploy/other", { spec: { replicas: 1 } });
  log.change("deploy/web", { spec: { replicas: 4 } });
  run([{ type: "requeue", run: before }], page("Old, green"));
  const { verdict, text, chain } = await log.why("cm/page");
  expect(verdict).toMatch(/because someone changed configmap\/theme/);
  expect(text).toMatch(/since its last run: deployment\/web -n shop updated[^]*spec\.replicas: 1 → 4/);
  expect(chain.links[1].inputs.map(({ object }) => object.name)).toEqual(["theme", "web"]);
});

test("a small number counts as the written value only if it changed from the same one", async () => {
  const { log, run } = published();
  run([log.change("site/a", { spec: { size: 2 } })], { "cm/page": { data: { size: "2" } } });
  const causes = [log.change("site/a", { spec: { size: 3 } }), log.change("deploy/web", { spec: { replicas: 3 } })];
  run(causes, { "cm/page": { data: { size: "3" } } });
  expect((await log.why("cm/page")).verdict).toMatch(/because someone changed website\/a/);
});

test("a value that is put back after a conflict is traced to the edit that it undoes", async () => {
  const { log, run } = published();
  run([log.change("deploy/web", { spec: { replicas: 3 } })]);
  const causes = [{ type: "conflict", run: log.lastRun() }, log.change("deploy/web", { status: { replicas: 3 } })];
  run(causes, { "deploy/web": { spec: { replicas: 1 } } });
  const { verdict, chain } = await log.why("deploy/web", { field: "spec.replicas" });
  expect(verdict).toMatch(/by website, because someone changed deployment\/web/);
  expect(chain.links.at(-1).change.fields).toEqual([{ field: "spec.replicas", before: 1, after: 3 }]);
});

test("a child that is made again is traced to its deletion", async () => {
  const { log, run } = published();
  run([log.change("cm/page", null), log.change("site/a", { metadata: { labels: { a: "b" } } })], page("Old, grey"));
  expect((await log.why("cm/page")).verdict).toMatch(/by website, because someone deleted configmap\/page/);
});

test("beyond 5,000 runs, history says that it stopped reading, and why still finds an early cause", async () => {
  const { log, run } = published();
  const [early] = run([log.change("site/a", { spec: { title: "New" } })], page("New, grey"));
  log.wait(60_000);
  for (let runs = 0; runs < 5010; runs++) log.run("website", "site/a", [{ type: "requeue", run: log.lastRun() }]);
  log.run("website", "site/a", [{ type: "requeue", run: log.lastRun() }], { writes: page("late") });

  const first = await log.why("cm/page", { seq: early.seq });
  expect(first.verdict).toMatch(/by website, because someone changed website\/a/);
  const { chain, text } = await log.why("cm/page");
  expect(chain).toMatchObject({ origin: "long", gap: "limit" });
  expect(text).toMatch(/latest 5,000 runs.*--until 2026-/);

  const history = await log.open();
  const timeline = await timelineOf(history, await findObject(history, { object: "site/a" }), { limit: 2 });
  expect(render(timelineLines(timeline, new Map(), 0, {}), false)).toMatch(/latest 5,000 runs.*13 .*--until 2026-/);
});

test("without the key, why says what is encrypted, and not that nothing changed", async () => {
  const log = plantedHistory();
  const secret = log.change("secret/db", { data: { a: "YQ==" } });
  log.run("copier", "secret/db", [secret], { writes: { "cm/copy": {} }, sealed: true });
  expect((await log.why("secret/db", { key: false })).verdict).toMatch(/is not known.*encrypted/);
  const { chain, text } = await log.why("cm/copy", { key: false });
  expect(chain).toMatchObject({ origin: "lost", gap: "encrypted" });
  expect(text).toContain("--key-file");
});
