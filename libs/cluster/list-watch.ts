import { formatFields } from "../core/controller/field-selector.js";
import { metadataOf } from "../core/view/partial.js";
import type { Source } from "../protocol/source.js";
import { fieldOf } from "../sdk/merge-patch.js";
import type { KubeObject, ObjectKey } from "../sdk/object.js";
import type { Call, Cluster } from "./cluster.js";
import { apiError } from "./errors.js";
import { describeAction } from "./resource.js";

export interface Page {
  readonly objects: readonly KubeObject[];
  /** The same on every page: the version to watch from. */
  readonly resourceVersion: string;
}

export interface WatchNotice {
  readonly type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  readonly object: KubeObject;
}

interface ListBody {
  readonly items: readonly KubeObject[] | null;
  readonly metadata?: { readonly resourceVersion?: string; readonly continue?: string };
}

/** Pages are sized in bytes, so that memory does not depend on how large the objects are. */
const PAGE_BYTES = 2 * 1024 * 1024;
const [FIRST_PAGE, LARGEST_PAGE] = [16, 500];
/** The server ends a watch at its timeout. If even that does not arrive, the connection is dead. */
const SILENCE_GRACE_MS = 2000;

/** Items in lists of built-in kinds come without `apiVersion` and `kind`, and metadata alone has a type of its own. */
function withType({ apiVersion, kind, metadataOnly }: Source, item: KubeObject): KubeObject {
  return metadataOnly ? metadataOf({ ...item, apiVersion, kind }) : Object.assign({ apiVersion, kind }, item);
}

export async function* listPages(
  client: Cluster,
  source: Source,
  silenceMs: number,
  signal: AbortSignal,
): AsyncGenerator<Page> {
  let limit = FIRST_PAGE;
  let next: string | undefined;
  do {
    const query = {
      limit: String(limit),
      continue: next,
      labelSelector: source.selector,
      fieldSelector: source.fields,
    };
    const { metadataOnly } = source;
    const text = await client.text({ verb: "list", resource: source, query, metadataOnly, signal, silenceMs });
    const { items, metadata = {} } = JSON.parse(text) as ListBody;
    if (items?.length)
      limit = Math.max(1, Math.min(LARGEST_PAGE, Math.floor((PAGE_BYTES * items.length) / text.length)));
    next = metadata.continue || undefined;
    yield {
      objects: (items ?? []).map((item) => withType(source, item)),
      resourceVersion: metadata.resourceVersion ?? "",
    };
  } while (next);
}

/**
 * The source's object with this key, or without a key its first one: now, or as it was at a version. It lists, so that
 * a watcher needs no `get` permission.
 */
export async function firstObject(
  client: Cluster,
  source: Source,
  { key, at }: { readonly key?: ObjectKey; readonly at?: string },
  signal: AbortSignal,
): Promise<{ object?: KubeObject; resourceVersion: string }> {
  const named = key && formatFields([{ path: "metadata.name", equal: true, value: key.name }]);
  const fieldSelector = [named, source.fields].filter(Boolean).join() || undefined;
  const exactly = at === undefined ? {} : { resourceVersion: at, resourceVersionMatch: "Exact" };
  const { items, metadata } = await client.call<ListBody>({
    verb: "list",
    resource: key ? { ...source, namespace: key.namespace } : source,
    query: { fieldSelector, labelSelector: source.selector, ...exactly, limit: key ? undefined : "1" },
    metadataOnly: source.metadataOnly,
    signal,
  });
  return { object: items?.[0] && withType(source, items[0]), resourceVersion: metadata?.resourceVersion ?? "" };
}

/**
 * The changes after a version, in batches, until the server ends the watch. The first batch is empty, and says that
 * the watch is open. The socket is read only as fast as the caller iterates. An ERROR event throws `ApiError`.
 */
export async function* watch(
  client: Cluster,
  source: Source,
  resourceVersion: string,
  timeoutMs: number,
  signal: AbortSignal,
): AsyncGenerator<WatchNotice[]> {
  const timeoutSeconds = Math.ceil(timeoutMs / 1000);
  const call: Call = {
    verb: "watch",
    resource: source,
    query: {
      watch: "true",
      resourceVersion,
      allowWatchBookmarks: "true",
      timeoutSeconds: String(timeoutSeconds),
      labelSelector: source.selector,
      fieldSelector: source.fields,
    },
    metadataOnly: source.metadataOnly,
    signal,
    silenceMs: timeoutSeconds * 1000 + SILENCE_GRACE_MS,
  };
  const response = await client.stream(call);
  try {
    yield [];
    let partial = "";
    for (;;) {
      const chunk = await response.read();
      if (chunk === undefined) return;
      const lines = chunk.split("\n");
      lines[0] = partial + (lines[0] ?? "");
      partial = lines.pop() ?? "";
      const notices: WatchNotice[] = [];
      for (const line of lines) {
        const notice = JSON.parse(line) as WatchNotice | { type: "ERROR"; object: unknown };
        if (notice.type !== "ERROR")
          notices.push(source.metadataOnly ? { ...notice, object: withType(source, notice.object) } : notice);
        else {
          yield notices;
          throw apiError(describeAction("watch", source), Number(fieldOf(notice.object, "code") ?? 500), notice.object);
        }
      }
      if (notices.length > 0) yield notices;
    }
  } finally {
    response.close();
  }
}
