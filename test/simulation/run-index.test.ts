// The run index as the watcher keeps it, beside real workers, restarts and compaction.
import { expect, test } from "vitest";
import { timelineOf } from "../../libs/inspect/history/timeline.js";
import { explain } from "../../libs/inspect/history/why.js";
import { RUN_INDEX, runIndexSchema } from "../../libs/protocol/run-index.js";
import { chunksBySubject } from "../../services/watcher/compaction/sweep.js";
import { countedHistory } from "../support/counted-history.js";
import { play } from "./scripted.js";
import { copyValue, itemsIn, sidePlan } from "./side-controllers.js";

const copier = sidePlan("copier", { reconcile: copyValue });
const refOf = (name) => ({ cluster: "default", apiVersion: "v1", kind: "ConfigMap", namespace: "copier", name });

function withCopier(settings, script) {
  return play({ maxBytes: 2 ** 30, plans: (usual) => [...usual, copier], ...settings }, async (stage) => {
    const [bus, items] = [await stage.world.connect(), itemsIn(stage, "copier")];
    const segments = async () => (await bus.state.read(RUN_INDEX, runIndexSchema)).value?.segments ?? [];
    async function edit(count, value, everyMs = 100) {
      for (let n = 0; n < count; n++) {
        items.put(`item${n}`, { value });
        await stage.sleep(everyMs);
      }
    }
    /** Every page in STATE is one that the index names, and the other way round. */
    async function expectNoStrayPages() {
      const named = [(await bus.state.last(RUN_INDEX)).seq, ...(await segments()).flatMap(({ pages }) => pages)];
      expect(new Set((await chunksBySubject(bus.state)).get(RUN_INDEX))).toEqual(new Set(named));
    }
    await script({ ...stage, bus, segments, edit, expectNoStrayPages });
  });
}

test("across restarts and the removal of leftovers, the answers are those of a scan, from a few messages", () =>
  withCopier({}, async ({ bus, edit, restart, sleep, expectNoStrayPages }) => {
    await edit(150, "1");
    restart("watcher", "reconciler");
    await edit(150, "2");
    restart("writer");
    await edit(150, "3");
    await sleep(630_000);
    await expectNoStrayPages();
    for (const name of ["item0", "item20", "item149"]) {
      const [indexed, scanned] = [countedHistory(bus), countedHistory(bus, { indexed: false })];
      const why = await explain(indexed.history, refOf(name), { field: "data.copy" });
      expect(why.chain).toMatchObject({ origin: "outside", links: [{}, { run: { controller: "copier" } }, {}] });
      expect(why).toEqual(await explain(scanned.history, refOf(name), { field: "data.copy" }));
      expect(scanned.read.decisions).toBeGreaterThan(600);
      expect(indexed.read.decisions).toBeLessThan(50);
      expect(await timelineOf(indexed.history, refOf(name))).toEqual(await timelineOf(scanned.history, refOf(name)));
    }
  }));

test("it waits for a burst to end, and goes with the history", () =>
  withCopier({ historyWindowMs: 60_000 }, async ({ bus, edit, sleep, segments, expectNoStrayPages }) => {
    await edit(1200, "1", 5);
    expect(await segments()).toEqual([]);
    await sleep(10_000);
    expect((await segments()).at(-1).throughSeq).toBeGreaterThan((await bus.decisions.info()).lastSeq - 32);
    await sleep(120_000);
    expect(await segments()).toEqual([]);
    await expectNoStrayPages();
  }));
