// The three stages, and the controllers that run on them.
import type { ControllerStatus } from "../../../libs/inspect/status/controllers.js";
import type { ServiceStatus } from "../../../libs/inspect/status/pipeline.js";
import type { Rate } from "../rates.js";
import type { LivePipeline } from "../session.js";
import { withQuery } from "./address.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { keyCount, type KeyListName } from "./keys.js";
import { badge, card, empty, table } from "./parts.js";

const [CHART_SECONDS, AVERAGED_SECONDS, COLOURS] = [60, 5, 8];

function sparkline(values: readonly number[]): Element {
  const top = Math.max(1, ...values);
  const start = CHART_SECONDS - values.length;
  const line = values.map((value, at) => `${start + at},${(38 - (35 * value) / top).toFixed(1)}`).join(" L");
  const box = { viewBox: `0 0 ${CHART_SECONDS - 1} 40`, preserveAspectRatio: "none" };
  return h(
    "svg.spark",
    { ...box, role: "img", "aria-label": `The last minute, with a peak of ${number(Math.max(0, ...values))} a second` },
    h("path.unknown", { d: `M0,38 H${start}` }),
    line && [h("path.area", { d: `M${start},40 L${line} V40 Z` }), h("path.line", { d: `M${line}` })],
  );
}

function stage(pipeline: LivePipeline, service: ServiceStatus["service"], unit: keyof Rate, facts: string[]): Element {
  const replicas = pipeline.services.filter((one) => one.service === service && one.state !== "silent");
  const tone = replicas.length === 0 ? "bad" : replicas.some(({ problems }) => problems.length > 0) ? "warn" : "good";
  const values = pipeline.rates.slice(-CHART_SECONDS).map((rate) => rate[unit]);
  const latest = values.slice(-AVERAGED_SECONDS);
  const rate = latest.length > 0 ? number(latest.reduce((sum, value) => sum + value) / latest.length) : "–";
  return h(
    "section.card.stage",
    { "aria-label": service },
    h(
      "header",
      h("h2", service),
      badge(tone, replicas.length === 0 ? "not running" : count(replicas.length, "replica")),
    ),
    h("p.rate", h("strong", rate), ` ${unit}/s`),
    h("p.dim", facts.join(" · ")),
    sparkline(values),
  );
}

export function stages(pipeline: LivePipeline): Element {
  const { sources, controllers, rates } = pipeline;
  const total = (field: "queued" | "running"): string => number(controllers.reduce((sum, one) => sum + one[field], 0));
  const objects = sources.reduce((sum, one) => sum + (one.objects ?? 0), 0);
  const lag = Math.max(0, ...controllers.map((one) => one.lag));
  const written = Math.round(rates.slice(-CHART_SECONDS).reduce((sum, { writes }) => sum + writes, 0));
  const isCounted = sources.length > 0 && sources.every((one) => one.objects !== undefined);
  const work = [`lag ${number(lag)}`, `${total("queued")} queued`, `${total("running")} running`];
  const hasWorkers = controllers.some(({ workers }) => workers.length > 0);
  const arrow = (stream: string): Element => h(".arrow", { "aria-hidden": true }, stream);
  return h(
    ".stages",
    stage(pipeline, "watcher", "events", [
      isCounted ? count(objects, "object") : "objects unknown",
      count(sources.length, "source"),
    ]),
    arrow("events"),
    stage(pipeline, "reconciler", "runs", hasWorkers ? work : ["lag and queue unknown"]),
    arrow("decisions"),
    stage(pipeline, "writer", "writes", [`${count(written, "write")} in the last minute`]),
  );
}

/** A worker has one colour everywhere. */
export function swatch({ services }: LivePipeline, id: string | null, title?: string): Element {
  const at = services.filter(({ service }) => service === "reconciler").findIndex((one) => one.id === id);
  return h(`i.swatch.${at < 0 ? "free" : `worker-${at % COLOURS}`}`, { title });
}

function controllerRow(pipeline: LivePipeline, controller: ControllerStatus): Element {
  const { name, owners, workers, lag, queued, running, quarantined, unattended, retired, stuck, rollout } = controller;
  const shares = workers.map(({ id, partitions }) => `${id} has ${partitions}`).join(", ") || "No worker has any";
  const figure = (text: string): Element => h(["0", "unknown"].includes(text) ? "td.number.dim" : "td.number", text);
  const reported = (value: number): Element => figure(workers.length > 0 ? number(value) : "unknown");
  const keys = (list: KeyListName): Element => {
    const [text, href] = [keyCount(controller, list), withQuery(`/${list}`, { controller: name })];
    return text === "0" ? figure(text) : h("td.number", h(`a.${list}`, { href }, text));
  };
  const revisions = new Set(workers.map(({ revision }) => revision));
  const rolling = rollout && revisions.has(rollout.revision);
  const badges = [
    retired ? badge("warn", "retired") : unattended > 0 && badge("bad", `${number(unattended)} unattended`),
    stuck.length > 0 && badge("bad", "stuck"),
    rolling
      ? badge(rollout.halted ? "bad" : "info", rollout.halted ? "rollout halted" : "rolling out")
      : revisions.size > 1 && badge("info", `${revisions.size} revisions`),
    quarantined > 0 && badge("bad", `${number(quarantined)} quarantined`),
  ];
  return h(
    "tr",
    { "data-key": name },
    h(
      "td",
      h("strong", name),
      badges.map((one) => one && [" ", one]),
    ),
    h(
      "td.owners",
      h(
        ".partitions",
        { role: "img", "aria-label": shares },
        owners.map((owner, partition) => swatch(pipeline, owner, `Partition ${partition}: ${owner ?? "no owner"}`)),
      ),
    ),
    [reported(lag), reported(queued), figure(number(running)), keys("timers"), keys("failing")],
  );
}

export function controllersCard(pipeline: LivePipeline): Element {
  const { controllers, services } = pipeline;
  const workers = services.filter(({ service, state }) => service === "reconciler" && state !== "silent");
  return card(
    "Controllers",
    workers.map(({ id }) => h("span.legend", swatch(pipeline, id), id)),
    controllers.length === 0
      ? empty("No controller is running", "They appear here once a reconciler has loaded them.")
      : table(
          ["Controller", "Partition owners", "#Lag", "#Queued", "#Running", "#Sleeping", "#Failing"],
          controllers.map((one) => controllerRow(pipeline, one)),
        ),
  );
}
