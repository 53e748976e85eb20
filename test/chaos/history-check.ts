import { controllerOf, type KubeObject, type ObjectOf, type kinds } from "../../libs/sdk/index.js";
import { FOREIGN, type Alarm, type Widget } from "./kinds.js";
import { violation, type Violation } from "./violation.js";

/** `missing`: it was gone from a list, and its last versions were not seen. */
export interface SeenVersion {
  readonly type: "present" | "deleted" | "missing";
  readonly object: KubeObject;
}

export type Child = ObjectOf<typeof kinds.ConfigMap>;

export const conditionOf = ({ status }: Widget, type: string): string | undefined =>
  status?.conditions?.find((one) => one.type === type)?.message;

/** The numbers in an object that only ever rise, and never go away. */
function countersOf(object: KubeObject): Record<string, number | string | undefined> {
  if (object.kind === "ConfigMap") return { "data.value": (object as Child).data?.value };
  if (object.kind === "Role") return { echo: object.metadata.annotations?.echo };
  if (object.kind !== "Widget") return {};
  const widget = object as Widget;
  return {
    "status.value": widget.status?.value,
    Ready: conditionOf(widget, "Ready"),
    [FOREIGN.condition]: conditionOf(widget, FOREIGN.condition),
  };
}

/** For faults that the guarantees make room for. */
export interface Allowances {
  /** How far two workers' clocks can be apart. */
  clockSlackMs(): number;
  /** Whether the run that made a child was bound to know of its sibling. */
  mustKnowOf(child: string, sibling: string): boolean;
}

const NO_ALLOWANCES: Allowances = { clockSlackMs: () => 0, mustKnowOf: () => true };

/** Rules that hold at every moment. It does no I/O, and stays sound when versions are missed. */
export class HistoryCheck {
  readonly violations: Violation[] = [];
  /** By UID. */
  readonly #last = new Map<string, KubeObject>();
  /** Living children's names, by their owner's UID. */
  readonly #children = new Map<string, Set<string>>();
  readonly #deletedChildren = new Set<string>();

  constructor(private readonly allowances = NO_ALLOWANCES) {}

  see({ type, object }: SeenVersion): void {
    const before = this.#last.get(object.metadata.uid);
    if (type === "present") this.#last.set(object.metadata.uid, object);
    else this.#last.delete(object.metadata.uid);

    if (before) this.#checkCounters(before, object);
    if (object.kind === "Widget") this.#checkWidget(type, object as Widget, before as Widget | undefined);
    if (object.kind === "ConfigMap") this.#checkChild(type, object);
    if (object.kind === "Alarm") this.#checkAlarm(object as Alarm, before as Alarm | undefined);
  }

  #report(...what: Parameters<typeof violation>): void {
    this.violations.push(violation(...what));
  }

  #checkCounters(before: KubeObject, object: KubeObject): void {
    const now = countersOf(object);
    for (const [field, was] of Object.entries(countersOf(before))) {
      if (was === undefined || Number(now[field]) >= Number(was)) continue;
      this.#report(
        field === FOREIGN.condition ? "foreign condition lost" : "went backwards",
        object,
        `${field} went from ${was} to ${now[field] ?? "nothing"}`,
      );
    }
  }

  #checkWidget(type: SeenVersion["type"], widget: Widget, before: Widget | undefined): void {
    const { uid, annotations, finalizers } = widget.metadata;
    const writtenFor = widget.status?.writtenFor ?? uid;
    if (writtenFor !== uid && writtenFor !== before?.status?.writtenFor) {
      this.#report("wrong object", widget, `its UID is ${uid}, and its status was written for ${writtenFor}`);
    }
    if (annotations?.[FOREIGN.annotation] !== "held") return;
    if (type === "deleted") this.#report("foreign finalizer lost", widget, "it was deleted while held");
    else if (!finalizers?.includes(FOREIGN.finalizer))
      this.#report("foreign finalizer lost", widget, "it is gone while held");
  }

  #checkChild(type: SeenVersion["type"], child: KubeObject): void {
    const { name } = child.metadata;
    const owner = controllerOf(child)?.uid;
    if (owner === undefined) return;
    const siblings = this.#children.get(owner) ?? new Set();
    this.#children.set(owner, siblings);
    if (type !== "present") {
      siblings.delete(name);
      this.#deletedChildren.add(name);
      return;
    }
    // A create that a stalled writer had begun can land after its repeat was made and deleted: no guard can stop that.
    if (siblings.has(name) || this.#deletedChildren.has(name)) return;
    if ([...siblings].some((sibling) => this.allowances.mustKnowOf(name, sibling)))
      this.#report("duplicate child", child, `its owner already has ${[...siblings].join(", ")}`);
    siblings.add(name);
  }

  #checkAlarm(alarm: Alarm, before: Alarm | undefined): void {
    for (const ring of ["firstAtMs", "secondAtMs"] as const) {
      const [rangAtMs, was] = [alarm.status?.[ring], before?.status?.[ring]];
      if (rangAtMs === was) continue;
      if (was !== undefined)
        this.#report("went backwards", alarm, `${ring} was set to ${was}, and a stale run made it ${rangAtMs}`);
      else if (rangAtMs! < alarm.spec[ring] - this.allowances.clockSlackMs())
        this.#report("timer early", alarm, `it rang ${alarm.spec[ring] - rangAtMs!} ms before ${ring}`);
    }
  }
}
