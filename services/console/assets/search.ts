import type { SearchResult } from "../object-index.js";
import { param } from "./address.js";
import { use } from "./data.js";
import { h, type Child } from "./dom.js";
import { ago, count, number } from "./format.js";
import { badge, chips, empty, leftOutNotice, loaded, more, objectLink, table, type Page } from "./parts.js";

export const NO_OBJECTS = ["The log has no objects yet", "They appear once a watcher has listed their kind."] as const;

function results({ rows, total }: SearchResult): Child {
  const lines = rows.map(({ object, type, atMs }) =>
    h(
      "tr",
      { "data-key": JSON.stringify(object) },
      h("td.wide", objectLink(object, { stop: true }), type === "delete" && [" ", badge("plain", "gone")]),
      h("td.dim", object.apiVersion),
      h("td.number.dim", ago(atMs)),
    ),
  );
  return [table(["Object", "API version", "#Last event"], lines), more(rows.length, total)];
}

export function searchPage(): Page {
  const [q, kind] = [param("q"), param("kind")];
  const data = use("objects", { q, kind, limit: param("limit") }, true);
  const kinds = (data.value?.kinds ?? []).map((one): [string, Child] => [
    one.kind,
    [one.kind, h("span.dim", number(one.count))],
  ]);
  const nothing =
    (q ?? kind ?? data.value?.leftOut[0])
      ? empty(
          "No object matches",
          "Search looks at the kind, namespace and name of the objects that a controller watches.",
        )
      : empty(...NO_OBJECTS);
  const content = [
    h("h1", "Objects", data.value && h("small", count(data.value.total, q ? "result" : "object"))),
    h(".notices", leftOutNotice(data.value?.leftOut ?? [])),
    chips("Kind", "kind", kind, kinds),
    h(
      "section.card.results",
      loaded(data, (value) => (value.total === 0 ? nothing : results(value))),
    ),
  ];
  return { title: q ? `Search: ${q}` : "Objects", content };
}
