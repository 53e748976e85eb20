import { keyOf } from "../../protocol/key.js";
import type { Log, Reader } from "../../sdk/context.js";
import { delayMs } from "../../sdk/duration.js";
import type { HandlerContext } from "../../sdk/input.js";
import { groupOf } from "../../sdk/kind.js";
import type { KubeObject, ObjectKey } from "../../sdk/object.js";
import type { WatchEvent } from "../../sdk/predicate.js";
import { describeError } from "../controller/errors.js";
import type { Input, Plan } from "../controller/plan.js";
import { redactFor } from "../run/redact.js";
import { Clusters } from "../view/clusters.js";
import { shownBy } from "../view/partial.js";
import { StateReader, type Chosen, type ViewProvider } from "../view/reader.js";
import { InvalidObjectError } from "../view/typed.js";
import { ownerOf, remoteFinalizer } from "../writes/remote-owner.js";

export type Request =
  | { readonly type: "now" | "reset-backoff"; readonly key: string }
  | { readonly type: "after"; readonly key: string; readonly delayMs: number };

export interface Routing {
  /** In the order made. */
  readonly requests: readonly Request[];
  /** If there are no requests: the filters that dropped the event. Empty for a source that is only read. */
  readonly dropped: readonly string[];
}

export interface TriggerHost {
  readonly view: ViewProvider;
  readonly log: Log;
  nowMs(): number;
  random(): number;
}

const LONGEST_KEY = 4096;

const isKeyPart = (part: unknown): boolean =>
  typeof part === "string" && /^[^/]+$/.test(part) && part.length <= LONGEST_KEY;

/** The parts that the keys of this controller have. `near` is the cluster to take if the key names none. */
function partsOf({ primary: { kind, source } }: Plan, key: ObjectKey, near: string | undefined): ObjectKey {
  const cluster = source.across === "cluster" ? source.cluster : (key?.cluster ?? near);
  return { name: key?.name, ...(kind.namespaced && { namespace: key?.namespace }), ...(source.across && { cluster }) };
}

export function checkedKey(plan: Plan, key: ObjectKey, near?: string): string {
  const parts = partsOf(plan, key, near);
  if (Object.values(parts).every(isKeyPart)) return keyOf(parts);
  throw new TypeError(
    `${JSON.stringify(key)} is not the key of a ${plan.primary.kind.kind}. Give { ${Object.keys(parts).join(", ")} }.`,
  );
}

export function ownerKey(plan: Plan, child: KubeObject): string | undefined {
  const [{ primary }, owner] = [plan, ownerOf(child)];
  if (owner?.kind !== primary.kind.kind || groupOf(owner.apiVersion) !== groupOf(primary.kind.apiVersion))
    return undefined;
  const parts = partsOf(plan, owner, undefined);
  return parts.cluster === owner.cluster && Object.values(parts).every(isKeyPart) ? keyOf(parts) : undefined;
}

/** The event as the input's kind types it. Becoming valid reads as a create. */
function typedEvent(input: Input, event: WatchEvent): WatchEvent | InvalidObjectError {
  const object = shownBy(input, event.object);
  if (object instanceof InvalidObjectError) return object;
  if (event.type !== "update") return { type: event.type, object };
  const old = shownBy(input, event.old);
  return old instanceof InvalidObjectError ? { type: "create", object } : { type: "update", old, object };
}

/** With `ownOnly`, a child leaves one owner and comes to another, whether or not the two share a partition. */
function eventsFor(plan: Plan, { source }: Input, event: WatchEvent): WatchEvent[] {
  if (!source.owner || event.type !== "update" || ownerKey(plan, event.old) === ownerKey(plan, event.object))
    return [event];
  return [
    { type: "delete", object: event.old },
    { type: "create", object: event.object },
  ];
}

/** A declared finalizer must be added and released whatever the predicate says. */
function finalizerNeedsRun({ name: controller, definition }: Plan, event: WatchEvent): boolean {
  const { deletionTimestamp, finalizers } = event.object.metadata;
  if (event.type !== "delete" && deletionTimestamp && finalizers?.includes(remoteFinalizer(controller))) return true;
  if (!definition.finalizer || event.type === "delete") return false;
  const { name } = definition.finalizer;
  const has = ({ metadata }: KubeObject): boolean => metadata.finalizers?.includes(name) ?? false;
  const old = event.type === "update" ? event.old : undefined;
  return event.object.metadata.deletionTimestamp === undefined
    ? old !== undefined && has(old) && !has(event.object)
    : has(event.object) && old?.metadata.deletionTimestamp === undefined;
}

function handlerContext(
  plan: Plan,
  host: TriggerHost,
  input: Input,
  object: KubeObject,
  requests: Request[],
): HandlerContext {
  const [{ view, log }, { namespace, cluster: near }] = [host, object.metadata];
  const clusters = new Clusters({ plan, view, near });
  const reader = new StateReader({ plan, view, log, namespace, clusters });
  const readsIn = (chosen?: Chosen): Reader => ({
    get: (kind, name, given) => reader.get(kind, name, given, chosen),
    list: (kind, query) => reader.list(kind, query, chosen),
  });
  const checked = (key: ObjectKey): string => {
    const text = checkedKey(plan, key, near);
    // Only the owner of an object's partition sees its `for` events, and it could not queue another partition's key.
    if (input.role !== "for" || text === keyOf(object.metadata)) return text;
    throw new Error("A `for` handler can enqueue only its own object. Map to other keys in `watches`.");
  };
  return {
    settings: plan.settings,
    log: host.log,
    now: () => new Date(host.nowMs()),
    random: () => host.random(),
    ...readsIn(),
    clusters: (fleet) => clusters.list(fleet),
    in: (name) => readsIn({ cluster: clusters.named(name) }),
    enqueue: (key) => void requests.push({ type: "now", key: checked(key) }),
    enqueueAfter(key, delay) {
      const ms = delayMs(delay);
      requests.push(ms > 0 ? { type: "after", key: checked(key), delayMs: ms } : { type: "now", key: checked(key) });
    },
    resetBackoff: (key) => void requests.push({ type: "reset-backoff", key: checked(key) }),
  };
}

/** Adds the input's requests for this event. Returns the name of the filter to blame if there are none. */
function consult(plan: Plan, host: TriggerHost, input: Input, raw: WatchEvent, requests: Request[]): string {
  const { role, when, map, handler } = input;
  const event = typedEvent(input, raw);
  if (event instanceof InvalidObjectError) {
    if (role !== "owns") throw event;
  } else if (when && !when(event, plan.settings)) {
    return when.name && when.name !== "when" ? `${role}.when (${when.name})` : `${role}.when`;
  } else if (handler ?? map) {
    const ctx = handlerContext(plan, host, input, event.object, requests);
    handler?.(event, ctx);
    for (const object of event.type === "update" ? [event.old, event.object] : [event.object]) {
      for (const key of [map?.(object, ctx) ?? []].flat()) ctx.enqueue(key);
    }
    return `${role}.${handler ? "handler" : "map"} (enqueued nothing)`;
  }
  if (role === "for") requests.push({ type: "now", key: keyOf(raw.object.metadata) });
  else {
    for (const child of raw.type === "update" ? [raw.old, raw.object] : [raw.object]) {
      const key = ownerKey(plan, child);
      if (key) requests.push({ type: "now", key });
    }
  }
  return `owns (its controller owner is no ${plan.primary.kind.kind})`;
}

/**
 * Passes one event of one source through the controller's predicates and handlers. It never throws. An event that the
 * controller's own write caused is passed like any other: controllers rely on that run, as in controller-runtime.
 */
export function consultTriggers(plan: Plan, host: TriggerHost, sourceId: string, event: WatchEvent): Routing {
  const requests: Request[] = [];
  const filters: string[] = [];
  for (const input of plan.inputs) {
    if (input.source.id !== sourceId || input.role === "reads") continue;
    let mustRun = input.role === "for" && finalizerNeedsRun(plan, event);
    try {
      for (const one of eventsFor(plan, input, event)) filters.push(consult(plan, host, input, one, requests));
    } catch (error) {
      const message = redactFor([event.object, "old" in event && event.old], describeError(error));
      filters.push(`${input.role} (${message})`);
      // A needless run is harmless and a missed one is not. The run also reports a `for` object that is invalid.
      mustRun = input.role === "for";
      if (!(mustRun && error instanceof InvalidObjectError)) {
        const object = keyOf(event.object.metadata);
        host.log.error({ kind: input.kind.kind, object }, `A trigger in \`${input.role}\` failed: ${message}`);
      }
    }
    if (mustRun) requests.push({ type: "now", key: keyOf(event.object.metadata) });
  }
  return { requests, dropped: requests.length === 0 ? filters : [] };
}
