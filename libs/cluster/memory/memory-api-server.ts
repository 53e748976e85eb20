import { meetsFields, parseFields } from "../../core/controller/field-selector.js";
import { sameKind } from "../../core/controller/plan.js";
import type { Clock } from "../../platform/clock.js";
import { MANAGER_PREFIX } from "../../protocol/applied.js";
import { keyOf } from "../../protocol/key.js";
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import { meetsAll, parseSelector } from "../../sdk/selector.js";
import type { Call } from "../cluster.js";
import { answerForObject, StatusError } from "./object-requests.js";
import { ObjectStore } from "./object-store.js";

/** One version of one object, as it is served. A deletion has the last state, under a version of its own. */
export interface ClusterChange {
  readonly type: "create" | "update" | "delete";
  readonly object: KubeObject;
  readonly before: KubeObject | undefined;
}

/** The server's end of one request. */
export interface Responder {
  /** A watch sends its body afterwards. */
  head(status: number, body?: string): void;
  write(text: string): void;
  end(): void;
  /** The connection breaks. */
  reset(): void;
}

export interface MemoryApiServerOptions {
  readonly clock: Clock;
  readonly kinds: readonly Kind[];
  /** Sets its UIDs apart from those of other servers. */
  readonly serial?: number;
  readonly onChange?: (change: ClusterChange) => void;
}

const versionOf = ({ metadata }: KubeObject): number => Number(metadata.resourceVersion);
const atVersion = (object: KubeObject, version: number): KubeObject => ({
  ...object,
  metadata: { ...object.metadata, resourceVersion: String(version) },
});
const expired = (): StatusError => new StatusError(410, "Expired", "too old resource version");
const unserved = (): StatusError =>
  new StatusError(404, "NotFound", "the server could not find the requested resource");

/**
 * An API server in memory: lists, watches, and writes with their guards. It passes the same contract tests as the real
 * one. It has no defaults, validation, admission, namespaces or garbage collector.
 */
export class MemoryApiServer {
  readonly store: ObjectStore;
  readonly #served = new Map<string, KubeObject>();
  /** Since `#compactedAt`, oldest first. */
  #history: ClusterChange[] = [];
  #compactedAt = 0;
  #running = true;
  readonly #uninstalled = new Set<Kind>();
  readonly #watches = new Map<
    Responder,
    { readonly tell: (change: ClusterChange) => void; readonly stop: () => void }
  >();

  constructor(private readonly options: MemoryApiServerOptions) {
    const { clock, kinds, serial } = options;
    this.store = new ObjectStore({
      kinds,
      serial,
      nowMs: () => clock.nowMs(),
      onChange: (type, object) => this.#changed(type, object),
    });
    // Version 0 means "any" in a request, so no state may have it.
    this.store.nextVersion();
  }

  /** Breaks every watch, and refuses requests until `start`. */
  stop(): void {
    this.#running = false;
    for (const responder of this.#watches.keys()) {
      this.hangUp(responder);
      responder.reset();
    }
  }

  start(): void {
    this.#running = true;
  }

  /** As when the kind's CRD is made or deleted. It breaks every watch. */
  setInstalled(kind: Kind, installed: boolean): void {
    if (installed) return void this.#uninstalled.delete(kind);
    for (const object of this.store.all()) if (sameKind(kind, object)) this.store.remove(object);
    this.#uninstalled.add(kind);
    const running = this.#running;
    this.stop();
    this.#running = running;
  }

  /** After this, every earlier version is answered with 410. */
  compact(): void {
    [this.#history, this.#compactedAt] = [[], this.store.nextVersion()];
  }

  hangUp(responder: Responder): void {
    this.#watches.get(responder)?.stop();
    this.#watches.delete(responder);
  }

  handle(call: Call, responder: Responder): void {
    const { verb, resource } = call;
    if (!this.#running) return responder.reset();
    if (!resource) return responder.head(200, "{}");
    try {
      if (resource.plural === undefined)
        return responder.head(200, JSON.stringify(this.#discover(resource.apiVersion)));
      const kind = this.options.kinds.find(
        (one) => one.apiVersion === resource.apiVersion && one.plural === resource.plural,
      );
      if (!kind || this.#uninstalled.has(kind)) throw unserved();
      if (verb === "watch") return this.#watch(kind, call, responder);
      if (verb === "list") return responder.head(200, JSON.stringify(this.#list(kind, call)));
      const object = answerForObject(this.store, kind, call);
      responder.head(200, JSON.stringify(object ? this.#withManagers(object) : { kind: "Status", status: "Success" }));
    } catch (error) {
      if (!(error instanceof StatusError)) throw error;
      responder.head(error.code, JSON.stringify(error.body));
    }
  }

  #discover(apiVersion: string): object {
    const served = this.options.kinds.filter((one) => one.apiVersion === apiVersion && !this.#uninstalled.has(one));
    if (served.length === 0) throw unserved();
    const resources = served.flatMap(({ kind, plural, namespaced, statusSubresource }) =>
      [plural, ...(statusSubresource ? [`${plural}/status`] : [])].map((name) => ({ name, kind, namespaced })),
    );
    return { resources };
  }

  /** Of `managedFields` it has only the entries that Reckon keeps. */
  #withManagers(object: KubeObject): KubeObject {
    const managedFields = Object.entries(this.store.appliedTo(object)).map(([name, { fields }]) => ({
      manager: MANAGER_PREFIX + name,
      operation: "Apply",
      fieldsV1: fields,
    }));
    return managedFields.length > 0
      ? { ...object, metadata: Object.assign({ managedFields }, object.metadata) }
      : object;
  }

  #changed(type: ClusterChange["type"], stored: KubeObject): void {
    const id = this.store.idOf(stored);
    const object = type === "delete" ? atVersion(stored, this.store.nextVersion()) : this.#withManagers(stored);
    const change = { type, object, before: this.#served.get(id) };
    if (type === "delete") this.#served.delete(id);
    else this.#served.set(id, object);
    this.#history.push(change);
    this.options.onChange?.(change);
    for (const { tell } of this.#watches.values()) tell(change);
  }

  #list(kind: Kind, call: Call): object {
    const { limit = Infinity, continue: token, resourceVersion = this.store.version } = call.query ?? {};
    const [version, offset] = token ? (JSON.parse(token) as [number, number]) : [Number(resourceVersion), 0];
    if (version < this.#compactedAt) throw expired();
    const then = new Map(this.#served);
    for (const { object, before } of this.#history.filter((one) => versionOf(one.object) > version).reverse()) {
      if (before) then.set(this.store.idOf(object), before);
      else then.delete(this.store.idOf(object));
    }
    const all = [...then.values()].filter(selectorOf(kind, call));
    const end = offset + Number(limit);
    return {
      items: all.sort((a, b) => (keyOf(a.metadata) < keyOf(b.metadata) ? -1 : 1)).slice(offset, end),
      metadata: {
        resourceVersion: String(version),
        continue: end < all.length ? JSON.stringify([version, end]) : undefined,
      },
    };
  }

  #watch(kind: Kind, call: Call, responder: Responder): void {
    const [from, selects] = [Number(call.query?.resourceVersion), selectorOf(kind, call)];
    const write = (type: string, object: object): void => responder.write(`${JSON.stringify({ type, object })}\n`);
    responder.head(200);
    if (from < this.#compactedAt) {
      write("ERROR", expired().body);
      return responder.end();
    }
    const tell = ({ type, object, before }: ClusterChange): void => {
      const was = before && selects(before) ? before : undefined;
      if (versionOf(object) <= from) return;
      if (type !== "delete" && selects(object)) write(was ? "MODIFIED" : "ADDED", object);
      else if (was) write("DELETED", atVersion(was, versionOf(object)));
    };
    const stop = this.options.clock.after(Number(call.query?.timeoutSeconds) * 1000, () => {
      this.hangUp(responder);
      write("BOOKMARK", { metadata: { resourceVersion: String(this.store.version) } });
      responder.end();
    });
    this.#history.forEach(tell);
    this.#watches.set(responder, { tell, stop });
  }
}

function selectorOf(kind: Kind, { resource, query }: Call): (object: KubeObject) => boolean {
  const requirements = parseSelector(query?.labelSelector ?? "");
  const terms = parseFields(query?.fieldSelector ?? "");
  return (object) =>
    sameKind(kind, object) &&
    (resource?.namespace ?? object.metadata.namespace) === object.metadata.namespace &&
    meetsFields(terms, object) &&
    meetsAll(requirements, object.metadata.labels);
}
