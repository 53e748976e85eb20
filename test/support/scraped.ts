// What Prometheus holds of an installation, a sample a minute, as promtool takes it.
import { seriesName } from "./promtool.js";

export const MINUTES = 70;
export const steady = (value) => `${value}+0x${MINUTES}`;
export const rising = (perMinute) => `0+${perMinute}x${MINUTES}`;

/** The processes of each service. */
export const SHAPES = {
  "separate services": { watcher: ["w0", "w1"], reconciler: ["r0", "r1", "r2"], writer: ["x0", "x1"], webhook: ["h0"] },
  "one Pod": { watcher: ["small"], reconciler: ["small"], writer: ["small"], webhook: ["beside"] },
};

const [web, host, webhook] = [{ controller: "web" }, { host: "api" }, { webhook: "/check" }];
const buckets = (metric, labels, bounds) => bounds.map((le) => [`${metric}_bucket`, { ...labels, le }, rising(100)]);
const onBus = (service) => [["reckon_bus_joins_total", { service }, steady(1)]];
const calls = [
  ["rest_client_requests_total", { ...host, code: "200" }, rising(100)],
  ["rest_client_requests_total", { ...host, code: "409" }, rising(30)],
  ["rest_client_requests_total", { ...host, code: "<error>" }, rising(1)],
];
const fromFirstWatcher = [
  ["reckon_watch_age_seconds", { source: "sites" }, steady(45)],
  ["reckon_cluster_ready", { fleet: "spokes", cluster: "east" }, steady(1)],
  ["reckon_events_total", { source: "sites" }, rising(100)],
  ["reckon_stream_bytes", { stream: "events" }, steady(700)],
  ["reckon_stream_max_bytes", { stream: "events" }, steady(1000)],
  ["reckon_history_seconds", {}, steady(40_000)],
  ["reckon_history_window_seconds", {}, steady(86_400)],
];

/** A busy installation with nothing wrong. */
const HEALTHY = {
  watcher: (index) => [...onBus("watcher"), ...calls, ...(index === 0 ? fromFirstWatcher : [])],
  reconciler: (index, count) => [
    ...onBus("reconciler"),
    ["reckon_owned_partitions", web, steady(Math.floor((32 + index) / count))],
    ["reckon_lag_events", web, steady(600)],
    ...["reckon_timers", "workqueue_depth", "controller_runtime_active_workers"].map((one) => [one, web, steady(5)]),
    ...["failing_keys", "quarantined_keys", "stuck_controllers", "rollout_halted"].map((one) => [
      `reckon_${one}`,
      web,
      steady(0),
    ]),
    ["controller_runtime_reconcile_total", { ...web, result: "success" }, rising(100)],
    ["controller_runtime_reconcile_errors_total", web, rising(2)],
    ...buckets("workqueue_queue_duration_seconds", web, ["5", "10", "+Inf"]),
    ...buckets("controller_runtime_reconcile_time_seconds", web, ["1", "+Inf"]),
  ],
  writer: () => [
    ...onBus("writer"),
    ...calls,
    ["reckon_writer_stuck_controllers", web, steady(0)],
    ["reckon_writes_total", { ...web, result: "applied" }, rising(100)],
  ],
  webhook: () => [
    ["reckon_webhook_reviews_total", { ...webhook, result: "refused" }, rising(10)],
    ["reckon_webhook_reviews_total", { ...webhook, result: "error" }, steady(0)],
    ["reckon_webhook_registered", { cluster: "default" }, steady(1)],
    ["reckon_webhook_certificate_expiry_timestamp_seconds", {}, steady(30 * 86_400)],
    ...buckets("controller_runtime_webhook_latency_seconds", webhook, ["1", "+Inf"]),
  ],
};
const OF_ANY_PROCESS = [
  ["up", {}, steady(1)],
  ["process_resident_memory_bytes", {}, steady(1e8)],
  ["process_cpu_seconds_total", {}, rising(6)],
];

/** `change` gets each series as a selector and its values, and gives other values, or `null` to leave it out. */
export function scraped(shape, namespace = "shop", change?) {
  const all = new Map<string, string>();
  for (const [service, instances] of Object.entries<string[]>(shape)) {
    for (const [index, instance] of instances.entries()) {
      for (const [metric, labels, values] of [...OF_ANY_PROCESS, ...HEALTHY[service](index, instances.length)])
        all.set(seriesName(metric, { namespace, installation: "demo", job: "reckon", instance, ...labels }), values);
    }
  }
  return [...all].flatMap(([series, values]) => {
    const changed = change?.(series, values);
    return changed === null ? [] : { series, values: changed ?? values };
  });
}
