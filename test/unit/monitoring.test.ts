// deploy/alerts.yaml and deploy/dashboard.json, evaluated by promtool.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { createRegistry } from "../../libs/runtime/host/metric-families.js";
import { NO_PROMTOOL, firing, testRules } from "../support/promtool.js";
import { MINUTES, SHAPES, rising, scraped, steady } from "../support/scraped.js";

const read = (path) => readFileSync(resolve(import.meta.dirname, "../..", path), "utf8");
const rules = parse(read("deploy/alerts.yaml")).groups.flatMap((group) => group.rules);
const dashboard = JSON.parse(read("deploy/dashboard.json"));
const targets = dashboard.panels.flatMap((panel) => panel.targets ?? []);

const set = (pattern, values) => (series) => (pattern.test(series) ? values : undefined);
const both = (first, second) => (series) => first(series) ?? second(series);
const GONE = "1+0x5 stale";

/** Each fault, with every alert that it fires. The first is the one that it tests. */
const FAULTS = [
  ["a process is down", ["TargetDown"], set(/^up.*"(h0|beside)"/, steady(0))],
  ["no writer reports", ["Absent"], set(/^reckon_writer_stuck/, null)],
  ["no watcher holds a source", ["Absent"], set(/^reckon_(watch_age|cluster_ready)/, null)],
  ["all sources are in other clusters", [], set(/^reckon_watch_age/, null)],
  ["a cluster is down", ["ClusterNotReady"], set(/^reckon_cluster_ready/, steady(0))],
  ["no worker reports", ["Absent"], set(/^reckon_owned/, null)],
  ["every Pod has gone", ["Absent"], (_, values) => GONE.replace("1", values.split("+")[0]), 30],
  ["a worker has no partition", ["PartitionsUnowned"], set(/^reckon_owned.*"(r0|small)"/, steady(0))],
  ["a watch is silent", ["WatchStale"], set(/^reckon_watch_age/, rising(60))],
  ["the API server gives no answer", ["ApiUnreachable", "ApiErrors"], set(/^rest.*code="\d+"/, steady(7))],
  ["a worker lags", ["Lagging"], set(/^reckon_lag.*"(r0|small)"/, steady(1500))],
  ["keys wait for over 5 s", ["QueueSlow"], set(/^workqueue_queue.*le="5"/, rising(90))],
  ["a fifth of the runs fail", ["ReconcileErrors"], set(/^controller_runtime_reconcile_errors/, rising(20))],
  ["a key keeps failing", ["KeysFailing"], set(/^reckon_failing.*"(r0|small)"/, steady(1)), MINUTES],
  ["a key ends its worker", ["KeyQuarantined"], set(/^reckon_quarantined.*"(r0|small)"/, steady(1))],
  ["a worker is stuck", ["ControllerStuck"], set(/^reckon_stuck.*"(r0|small)"/, steady(1))],
  ["a writer is stuck", ["ControllerStuck"], set(/^reckon_writer_stuck.*"(x0|small)"/, steady(1))],
  ["a rollout halts", ["RolloutHalted"], set(/^reckon_rollout_halted/, steady(1))],
  ["a crowded stream cuts history", ["HistoryShort"], set(/^reckon_history_seconds/, steady(3600)), 35],
  [
    "a young installation has room",
    [],
    both(set(/^reckon_history_sec/, rising(60)), set(/^reckon_stream_bytes/, steady(10))),
    35,
  ],
  ["many requests are refused", ["ApiErrors"], set(/code="<error>"/, rising(30))],
  ["publishers have stopped", ["StreamNearlyFull"], set(/^reckon_stream_bytes/, steady(899))],
  ["compaction cannot keep up", ["StreamNearlyFull"], set(/^reckon_stream_bytes/, steady(810))],
  ["a stream has no cap", [], set(/^reckon_stream_max/, steady(-1))],
  ["a service keeps rejoining", ["BusUnstable"], set(/^reckon_bus_joins.*"writer"/, rising(1))],
  ["a webhook throws", ["WebhookFailing"], set(/result="error"/, rising(1))],
  ["the registration is out of reach", ["WebhookUnregistered"], set(/^reckon_webhook_registered/, steady(0))],
  ["the certificate has a day left", ["WebhookCertificateExpiring"], set(/_expiry_/, steady(86_400)), MINUTES],
];
/** This series begins with the first unreadable message. */
const UNREADABLE = [
  ["the first unreadable message", ["UnreadableMessages"], "_x15 1+0x10"],
  ["a further one", ["UnreadableMessages"], "1+0x15 2+0x10"],
  ["one long ago", [], "1+0x25"],
];

const fullNames = (alerts) => alerts.map((name) => `Reckon${name}`);
const selector = (name) => `reckon_unreadable_messages_total{namespace="${name}",service="writer",stream="decisions"}`;

describe.skipIf(NO_PROMTOOL)(NO_PROMTOOL ?? "under promtool", () => {
  test.each(Object.entries(SHAPES))("each fault fires its alerts and no other, with %s", async (_, shape) => {
    // Each has a namespace of its own, and must be neither hidden by the others nor blamed on them.
    const cases = [
      ...[5, 20, MINUTES].map((minute) => ({
        name: `healthy at ${minute}`,
        alerts: [],
        minute,
        of: (name) => scraped(shape, name),
      })),
      ...FAULTS.map(([name, alerts, change, minute]) => ({
        name,
        alerts,
        minute,
        of: () => scraped(shape, name, change),
      })),
      ...UNREADABLE.map(([name, alerts, values]) => ({ name, alerts, of: () => [{ series: selector(name), values }] })),
    ];
    const all = {
      input_series: cases.flatMap(({ name, of }) => of(name)),
      promql_expr_test: cases.map(({ name, alerts, minute = 20 }) =>
        firing(minute, fullNames(alerts), `namespace="${name}"`),
      ),
    };
    const nothingScraped = { promql_expr_test: [firing(10, ["ReckonAbsent"])] };
    expect(await testRules([all, nothingScraped])).toBe("");
  });

  test("each query of the dashboard parses, and gives data", async () => {
    const filled = (expr) =>
      expr.replaceAll("$namespace", "shop").replaceAll("$installation", ".*").replaceAll("$__rate_interval", "5m");
    const promql_expr_test = targets.map(({ expr }) => ({
      expr: `group(${filled(expr)})`,
      eval_time: "5m",
      exp_samples: [{ labels: "{}", value: 1 }],
    }));
    const tests = Object.values(SHAPES).map((shape) => ({ input_series: scraped(shape), promql_expr_test }));
    expect(await testRules(tests)).toBe("");
  });
});

test("every alert has a fault that fires it", () => {
  const tested = fullNames([...FAULTS, ...UNREADABLE].flatMap(([, alerts]) => alerts.slice(0, 1)));
  expect(new Set(tested)).toEqual(new Set(rules.map(({ alert }) => alert)));
});

describe("the names in queries", () => {
  // Another test holds the report to what the services serve.
  const reported = [...read("test/interface/report.txt").matchAll(/^metric (\S+)/gm)].map(([, name]) => name);
  const served = new Set([
    ...reported,
    "up",
    ...createRegistry()
      .getMetricsAsArray()
      .map(({ name }) => name),
  ]);
  const SCRAPERS = ["job", "namespace", "instance", "installation", "le"];

  function unserved(expr, texts = "") {
    const bare = expr.replace(/\bby \([^)]*\)|\{[^}]*\}|\[[^\]]*\]|\b(or|unless|offset \w+)\b/g, " ");
    const metrics = bare.match(/\b[a-z_]+\b(?!\s*\()/g).map((name) => name.replace(/_bucket$/, ""));
    const labels = [
      ...[...expr.matchAll(/\bby \(([^)]*)\)/g)].flatMap(([, list]) => list.split(", ")),
      ...[...`${expr} ${texts}`.matchAll(/(\w+)(?:=~?|!=)"|\$labels\.(\w+)|\{\{(\w+)\}\}/g)].map((one) =>
        one.slice(1).join(""),
      ),
    ].filter((label) => !SCRAPERS.includes(label));
    return metrics
      .flatMap((metric) => [metric, ...labels.map((label) => `${metric}{${label}}`)])
      .filter((one) => !served.has(one));
  }

  test("are those that the services serve", () => {
    expect(unserved("sum by (key) (reckon_timers) or reckon_timer")).toEqual([
      "reckon_timers{key}",
      "reckon_timer",
      "reckon_timer{key}",
    ]);
    expect(rules.flatMap(({ expr, annotations }) => unserved(expr, annotations.summary))).toEqual([]);
    expect(targets.flatMap(({ expr, legendFormat }) => unserved(expr, legendFormat))).toEqual([]);
  });

  test("of the dashboard follow its variables", () => {
    expect(dashboard.templating.list.map(({ name }) => name)).toEqual(["datasource", "namespace", "installation"]);
    for (const { datasource, targets: queries = [] } of dashboard.panels) {
      for (const { expr } of queries) {
        expect(datasource.uid).toBe("${datasource}");
        for (const matchers of expr.match(/\{[^}]*\}/g)) expect(matchers).toMatch(/"\$namespace".*"\$installation"/);
      }
    }
  });
});
