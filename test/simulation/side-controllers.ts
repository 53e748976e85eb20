// Controllers and objects beside the usual ones, for scripts about the watcher. Each has a namespace of its own.
import type { Call } from "../../libs/cluster/cluster.js";
import type { TestObject } from "../../libs/cluster/memory/object-store.js";
import { planController, type Plan } from "../../libs/core/controller/plan.js";
import type { LogEntry, Marker, ObjectEvent } from "../../libs/protocol/event.js";
import type { Source } from "../../libs/protocol/source.js";
import type { Member, SourceState } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { defineController, kinds, type Context, type KubeObject } from "../../libs/sdk/index.js";
import { applyMergePatch } from "../../libs/sdk/merge-patch.js";
import type { ServiceName } from "../chaos/schedule.js";
import type { Stage } from "./scripted.js";
import { ANCHOR_LABEL } from "./world/controllers.js";

export type Item = KubeObject & { readonly data?: Record<string, string> };

export interface SideOptions {
  readonly namespace?: string;
  readonly labels?: string;
  readonly revision?: string;
  readonly reconcile?: (item: Item, ctx: Context) => void | Promise<void>;
  readonly gone?: (name: string) => void;
}

/** A controller of the ConfigMaps in a namespace, by default that of its own name. */
export function sidePlan(name: string, options: SideOptions = {}): Plan {
  const { namespace = name, labels, revision = "r1", reconcile = () => undefined, gone } = options;
  const controller = defineController({
    name,
    for: { kind: kinds.ConfigMap, namespace, labels },
    reconcile,
    gone: (_, ctx) => gone?.(ctx.key.name),
  });
  return planController(controller, { revision, concurrency: 32 });
}

/** Copies `value` to `copy`. */
export function copyValue(item: Item, ctx: Context): void {
  ctx.patch(item, { data: { copy: item.data?.value } });
}

export interface Items {
  get(name: string): Item | undefined;
  delete(name: string): void;
  put(name: string, data: object, labels?: object): void;
}

export function itemsIn({ world }: Stage, namespace: string): Items {
  const { store } = world.apiServer;
  const ref = (name: string): TestObject => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace } });
  return {
    get: (name: string) => store.get(ref(name)) as Item | undefined,
    delete: (name: string) => void store.delete(store.get(ref(name))!),
    put(name: string, data: object, labels: object = {}): void {
      const stored = store.get(ref(name));
      // The label keeps it from being taken for a Widget's child.
      const patch = { metadata: { labels: { [ANCHOR_LABEL]: "side", ...labels } }, data };
      const edited = applyMergePatch(stored ?? ref(name), patch) as TestObject;
      if (stored) store.edit(stored, edited);
      else store.put(edited);
    },
  };
}

/** Answers the matching calls with this status, or breaks their connections, until the result is called. */
export function refuse({ world: { apiServer } }: Stage, matches: (call: Call) => boolean, status?: number): () => void {
  const handle = apiServer.handle.bind(apiServer);
  apiServer.handle = (call, responder) => {
    if (!matches(call)) handle(call, responder);
    else if (status) responder.head(status, JSON.stringify({ message: "refused" }));
    else responder.reset();
  };
  return () => void (apiServer.handle = handle);
}

export function membersOf({ checks }: Stage, service: ServiceName): Member[] {
  const all = checks.bus.all<Member>("state", subjects.member("")).map(({ value }) => value);
  return all.filter((member) => member.state !== "left" && member.service === service);
}

/** What the watchers say of a source. */
export const statesOf = (stage: Stage, { id }: Source): SourceState[] =>
  membersOf(stage, "watcher").flatMap(({ sources }) => sources.filter(({ source }) => source.id === id));

export const entriesOf = ({ checks }: Stage, { id }: Source): (LogEntry & { seq: number })[] =>
  checks.bus.all<LogEntry>("events", `${id}.`).map(({ seq, value }) => ({ ...value, seq }));

export const eventsOf = (stage: Stage, source: Source): (ObjectEvent & { seq: number })[] =>
  entriesOf(stage, source).filter(({ type }) => type !== "marker") as (ObjectEvent & { seq: number })[];

export const markerOf = ({ checks }: Stage, { id }: Source): Marker | undefined =>
  checks.bus.last<Marker>("events", subjects.marker(id));
