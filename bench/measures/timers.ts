import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "../../libs/sdk/index.js";
import { waitFor, type LogRecord } from "../../libs/tooling/stack/index.js";
import { Cluster, configMap } from "../cluster.js";
import { inParallel } from "../in-parallel.js";
import { Installation, PATIENTLY, sum } from "../installation.js";
import { progress, type Measure } from "../measure.js";
import { median, quantile } from "../statistics.js";
import { meterCpu, residentMb } from "../usage.js";

/** 400 keys that each wake every 2 s are 200 a second. */
const [WAKERS, PERIOD_MS] = [400, 2000];
/** V8 collects the garbage of a start for up to half a minute after it, which is no cost of resting. */
const SETTLE_FOR_WATCHES = 4;

const waker = (index: number): object =>
  configMap(`waker-${index}`, { periodMs: String(PERIOD_MS), phaseMs: String((index * PERIOD_MS) / WAKERS) });

/** Every timer is set by a run of a real object. The runs write nothing, so all rounds can share one API server. */
export const timers: Measure = {
  name: "timers",
  sizes: ["timers", "seconds"],
  run: ({ timers: count, seconds, rounds, profile }, note) =>
    Cluster.with(async (cluster) => {
      await cluster.populate(kinds.ConfigMap, count, (index) => configMap(`sleeper-${index}`, {}));
      for (let round = 0; round < rounds; round++) {
        const lateMs: number[] = [];
        const onLog = (record: LogRecord): void => void (record.msg === "Woke" && lateMs.push(Number(record.lateMs)));
        await Installation.with(cluster, { controller: "sleeper", onLog, label: "timers", profile }, async (reckon) => {
          const startedAtMs = performance.now();
          reckon.launchAll();
          await reckon.ready();
          await waitFor("every timer to be set", async () => (await reckon.total("reckon_timers")) >= count, PATIENTLY);
          const setMs = performance.now() - startedAtMs;
          progress(`  ${count} timers sleep`);
          await sleep(SETTLE_FOR_WATCHES * seconds * 1000);

          const [services, bus] = [meterCpu(reckon.services), meterCpu({ bus: reckon.nats.process })];
          await sleep(seconds * 1000);
          const percent = (meter: typeof bus): number => sum(Object.values(meter(seconds * 1000))) * 100;
          const idle = { idlePercent: percent(services), natsIdlePercent: percent(bus) };
          const wokenSleepers = (await reckon.runs()) - count;

          await cluster.populate(kinds.ConfigMap, WAKERS, waker);
          await sleep(PERIOD_MS);
          const before = lateMs.length;
          await sleep(seconds * 1000);
          const timed = lateMs.slice(before);
          note("reckon", {
            early: lateMs.filter((ms) => ms < 0).length + wokenSleepers,
            medianLateMs: median(timed),
            p99LateMs: quantile(timed, 0.99),
            firedPerSecond: timed.length / seconds,
            ...idle,
            setMs,
            workerResidentMb: residentMb(reckon.services.reconciler.pid),
            natsResidentMb: residentMb(reckon.nats.process.pid),
          });
        });
        await inParallel(WAKERS, 32, (index) => cluster.delete(kinds.ConfigMap, `waker-${index}`));
      }
    }),
};
