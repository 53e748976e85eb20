import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { scratchFolder } from "../../libs/tooling/stack/watchdog.js";
import { debianProgram, reasonToSkip } from "./conda.js";

const ALERTS = resolve(import.meta.dirname, "../../deploy/alerts.yaml");
export const NO_PROMTOOL = reasonToSkip("promtool", "apt-get");

export const seriesName = (metric, labels) =>
  `${metric}{${Object.entries(labels).map(([name, value]) => `${name}=${JSON.stringify(value)}`)}}`;

/** Expects these alerts, and no others, to fire at this minute. `among` is a further matcher. */
export const firing = (minute, alerts, among = "") => ({
  expr: `group by (alertname) (ALERTS{alertstate="firing", ${among}})`,
  eval_time: `${minute}m`,
  exp_samples: alerts.map((alertname) => ({ labels: seriesName("", { alertname }), value: 1 })),
});

/** Runs `promtool test rules` on deploy/alerts.yaml, which it evaluates every 5 minutes. Gives what is wrong, or "". */
export async function testRules(tests: object[]): Promise<string> {
  // conda-forge's package lacks promtool, and Debian moved it to a package of its own.
  const promtool = await debianProgram(["promtool", "prometheus"], "promtool");
  const folder = scratchFolder("reckon-promtool");
  try {
    const file = join(folder.path, "tests.json");
    writeFileSync(
      file,
      JSON.stringify({
        rule_files: [ALERTS],
        evaluation_interval: "5m",
        tests: tests.map((one) => ({ interval: "1m", ...one })),
      }),
    );
    await promisify(execFile)(promtool, ["test", "rules", file]);
    return "";
  } catch (error) {
    return error.message;
  } finally {
    await folder.remove();
  }
}
