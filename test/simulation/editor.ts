import type { ObjectStore, TestObject } from "../../libs/cluster/memory/object-store.js";
import { kinds, type Kind } from "../../libs/sdk/index.js";
import { applyMergePatch } from "../../libs/sdk/merge-patch.js";
import { Alarm, FOREIGN, NAMESPACE, PARENT_LABEL, Widget } from "../chaos/kinds.js";
import type { Edit, WidgetAction } from "./scenario.js";
import { ANCHOR_LABEL, RETIRED_LABEL, type Script } from "./world/controllers.js";
import { EPOCH_MS } from "./world/process.js";
import type { World } from "./world/world.js";

/** More than the first page of a list. */
export const ANCHORS = 18;
/** More than the smaller of the scenarios' limits on a message. */
const PADDING = "x".repeat(6000);

const refOf = ({ apiVersion, kind }: Kind, name: string): TestObject => ({
  apiVersion,
  kind,
  metadata: { name, namespace: NAMESPACE },
});

/** Makes an Alarm that follows a script. */
export function putScript({ apiServer }: World, name: string, script: Script): void {
  const alarm = { ...refOf(Alarm, name), spec: { firstAtMs: 0, secondAtMs: 0, script } };
  apiServer.store.put(alarm);
}

/** Plays the users, and another controller that shares the Widgets. It reaches the store through no network. */
export class Editor {
  readonly #store: ObjectStore;
  /** Each edit has a higher value than all before it. */
  #value = 0;

  constructor(private readonly world: World) {
    this.#store = world.apiServer.store;
    for (let index = 0; index < ANCHORS; index++)
      this.#put(refOf(kinds.ConfigMap, `anchor${index}`), { metadata: { labels: { [ANCHOR_LABEL]: "yes" } } });
  }

  make(edit: Edit): void {
    const { name, atMs, ...rest } = edit;
    this.world.note(`edit ${name}: ${edit.type === "widget" ? edit.action : JSON.stringify(rest)}`);
    if (edit.type === "widget") return this.#editWidget(name, edit.action);
    if (edit.type === "script") return putScript(this.world, name, edit.script);
    const nowMs = EPOCH_MS + Math.ceil(this.world.scheduler.nowMs);
    const spec = { firstAtMs: nowMs + edit.firstInMs, secondAtMs: nowMs + edit.firstInMs + edit.thenInMs };
    this.#put(refOf(Alarm, name), { spec });
  }

  /** Lets every deletion finish, and brings every Widget back into the selector. */
  finish(): void {
    for (const { kind, metadata } of this.#store.all()) {
      if (kind !== Widget.kind) continue;
      if (metadata.labels?.[RETIRED_LABEL]) this.#editWidget(metadata.name, "retire");
      if (metadata.deletionTimestamp) this.#editWidget(metadata.name, "release");
    }
  }

  #editWidget(name: string, action: WidgetAction): void {
    const ref = refOf(Widget, name);
    const widget = this.#store.get(ref) as Widget | undefined;
    const value = ++this.#value;
    if (!widget) return this.#put(ref, { spec: { value } });
    const { finalizers = [], deletionTimestamp, labels } = widget.metadata;
    const others = finalizers.filter((one) => one !== FOREIGN.finalizer);
    const mark = (state: string): object => ({ [FOREIGN.annotation]: state });
    switch (action) {
      case "set-value":
      case "set-large":
        return this.#put(ref, { spec: { value, padding: action === "set-large" ? PADDING : null } });
      case "condition": {
        const kept = widget.status?.conditions?.filter(({ type }) => type !== FOREIGN.condition) ?? [];
        const own = { type: FOREIGN.condition, status: "True", reason: "Set", message: String(value) };

        return this.#put(ref, { status: { conditions: [...kept, own] } });
      }
      case "hold":
        if (deletionTimestamp) return;
        return this.#put(ref, { metadata: { annotations: mark("held"), finalizers: [...others, FOREIGN.finalizer] } });
      case "release":
        // In two steps, because a deletion's event shows the object as it was before the last finalizer went.
        this.#put(ref, { metadata: { annotations: mark("released") } });
        return this.#put(ref, { metadata: { finalizers: others } });
      case "delete":
        return void this.#store.delete(widget);
      case "replace":
        this.#put(ref, { metadata: { annotations: mark("released") } });
        this.#put(ref, { metadata: { finalizers: null } });
        if (!deletionTimestamp) this.#editWidget(name, "delete");
        return this.#editWidget(name, "set-value");
      case "delete-child": {
        const child = this.#store.all().find(({ metadata }) => metadata.labels?.[PARENT_LABEL] === name);
        return void (child && this.#store.delete(child));
      }
      case "retire":
        return this.#put(ref, { metadata: { labels: { [RETIRED_LABEL]: labels?.[RETIRED_LABEL] ? null : "yes" } } });
    }
  }

  #put(ref: TestObject, patch: object): void {
    const stored = this.#store.get(ref);
    const edited = applyMergePatch(stored ?? ref, patch) as TestObject;
    if (stored) this.#store.edit(stored, edited);
    else this.#store.put(edited);
  }
}
