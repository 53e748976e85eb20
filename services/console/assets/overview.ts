import type { KeyRows, Overview } from "../status-routes.js";
import type { LivePipeline } from "../session.js";
import { use } from "./data.js";
import { h, type Child } from "./dom.js";
import { ago, bytes, duration, moment, now, number } from "./format.js";
import { keyBadges, keyLink, nextRun, noKeys } from "./keys.js";
import { pipelineNotices } from "./notices.js";
import { badge, card, empty, leftOutNotice, loaded, notice, objectLink, table, type Page } from "./parts.js";
import { controllersCard, stages, swatch } from "./pipeline.js";
import { NO_OBJECTS } from "./search.js";

/** Those that are not ready are all shown. */
const MOST_CLUSTERS = 10;

const SHORT = 6;

function digest<T extends { total: number }>(
  title: string,
  href: string,
  data: Parameters<typeof loaded<T>>[0],
  nothing: (value: T) => Element,
  items: (value: T) => Element[],
): Element {
  const total = data.value?.total ?? 0;
  return card(
    title,
    total > 0 && h("a", { href }, `All ${number(total)}`),
    loaded(data, (value) => (total === 0 ? nothing(value) : h("ul.digest", items(value)))),
  );
}

function keyItem(key: KeyRows["keys"][number]): Element {
  const { controller, error, attempt } = key;
  const when = error === undefined || attempt === 0 ? nextRun(key) : `${attempt}×`;
  return h(
    "li",
    { "data-key": `${controller} ${key.key}` },
    keyLink(key),
    h("span.dim", when, keyBadges(key)),
    error !== undefined && h("p.error", { title: error }, error),
  );
}

function servicesCard(pipeline: LivePipeline): Element {
  const rows = pipeline.services.map(({ id, service, state, host, pid, joinedAtMs, silentMs, problems }) =>
    h(
      "tr",
      { "data-key": id },
      h("td.mono", id, " ", service === "reconciler" && swatch(pipeline, id)),
      h(
        "td",
        state === "active" && problems.length > 0
          ? badge("warn", "not ready")
          : badge(
              ({ active: "good", draining: "info", silent: "bad" } as const)[state],
              silentMs === undefined ? state : `silent for ${duration(silentMs)}`,
            ),
      ),
      h("td.dim", `${host}, pid ${pid}`),
      h("td.number.dim", silentMs === undefined && duration(Math.max(1000, now() - joinedAtMs))),
    ),
  );
  const nothing = empty("No service is running", "Start them with ", h("code", "reckon run"), ".");
  return card("Services", undefined, rows.length > 0 ? table(["Member", "State", "Process", "#Up"], rows) : nothing);
}

function clustersCard({ clusters }: LivePipeline): Element | undefined {
  const unready = clusters.filter(({ ready }) => !ready).length;
  const shown = clusters.slice(0, Math.max(MOST_CLUSTERS, unready));
  const rows = shown.map(({ name, fleet = "", ready, watcher, problem }) =>
    h(
      "tr",
      { "data-key": `${fleet} ${name}` },
      h("td", name, problem && h("p.error", problem)),
      h("td.dim", fleet),
      h("td", { title: watcher }, ready ? badge("good", "ready") : badge("bad", "not ready")),
    ),
  );
  const more =
    clusters.length > shown.length && h("p.dim", `and ${number(clusters.length - shown.length)} more, all ready`);
  const summary = h("span.dim", `${number(clusters.length - unready)} of ${number(clusters.length)} ready`);
  return rows.length > 0 ? card("Clusters", summary, [table(["Cluster", "Fleet", "State"], rows), more]) : undefined;
}

function sourcesCard({ sources }: LivePipeline): Element {
  const tones = { watching: "good", listing: "info", waiting: "warn", unwatched: "bad" } as const;
  const rows = sources.map(({ source, description, state, absent, watcher, objects, problem }) =>
    h(
      "tr",
      { "data-key": source.id },
      h("td", description, problem && h(absent ? "p.dim" : "p.error", problem)),
      h("td", { title: watcher }, absent ? badge("plain", "absent") : badge(tones[state], state)),
      objects === undefined ? h("td.number.dim", "unknown") : h("td.number", number(objects)),
    ),
  );
  const nothing = empty("No source is watched", "They appear here once a watcher is running.");
  return card("Sources", undefined, rows.length > 0 ? table(["Source", "State", "#Objects"], rows) : nothing);
}

function historyFigure({ sinceMs, windowMs, users }: LivePipeline["history"]): Child {
  if (sinceMs === undefined) return undefined;
  const keptMs = Math.max(1000, now() - sinceMs);
  const shares = users.map(({ controller, share }) => `${controller} about ${Math.round(100 * share)}%`);
  return h(
    "p.reach",
    ["History goes back ", h("strong", duration(keptMs))],
    windowMs === undefined ? "; the window is not known. " : `; the window is ${duration(windowMs)}. `,
    users.length > 0 && h("span.dim", `Most of the decisions: ${shares.join(", ")}.`),
  );
}

function storageCard({ streams, history }: LivePipeline): Element {
  const figures = streams.map(({ name, bytes: used, maxBytes, messages }) =>
    h(
      "div",
      h("h3", name),
      h("p", h("strong", bytes(used)), maxBytes > 0 && h("span.dim", ` of ${bytes(maxBytes)}`)),
      h("p.dim", `${number(messages)} stored`),
      maxBytes > 0 && h("meter", { value: used, max: maxBytes, high: maxBytes * 0.8, optimum: 0, "aria-label": name }),
    ),
  );
  return card("Storage", undefined, historyFigure(history), h(".storage", figures));
}

export function overviewPage(overview: Overview): Page {
  const { pipeline, nowMs } = overview;
  const top: Child = pipeline
    ? [pipelineNotices(pipeline), stages(pipeline), controllersCard(pipeline)]
    : notice("info", "This is a history file that ends at ", moment(nowMs), ". Times count from then.");
  const query = { limit: SHORT };
  const failing = use("failing", { limit: SHORT / 2 + 1 });
  const keyItems = ({ keys }: KeyRows): Element[] => keys.map(keyItem);
  const content = [
    h("h1.unseen", "Overview"),
    top,
    leftOutNotice([failing, use("objects", query)].flatMap(({ value }) => value?.leftOut ?? [])),
    h(
      ".columns.three",
      digest("Failing", "/failing", failing, (rows) => noKeys("failing", rows, overview), keyItems),
      digest("Next timers", "/timers", use("timers", query), (rows) => noKeys("timers", rows, overview), keyItems),
      digest(
        "Latest changes",
        "/objects",
        use("objects", query),
        () => empty(...NO_OBJECTS),
        ({ rows }) =>
          rows.map(({ object, atMs }) =>
            h(
              "li",
              { "data-key": JSON.stringify(object) },
              objectLink(object, { stop: true }),
              h("span.dim", ago(atMs)),
            ),
          ),
      ),
    ),
    pipeline && [
      h(".columns", servicesCard(pipeline), sourcesCard(pipeline)),
      clustersCard(pipeline),
      storageCard(pipeline),
    ],
  ];
  return { title: "Overview", content };
}
