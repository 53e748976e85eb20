import { planController, type Plan } from "../../../libs/core/controller/plan.js";
import type { Clock } from "../../../libs/platform/clock.js";
import {
  controllerOf,
  defineController,
  type Kind,
  generationChanged,
  kinds,
  requeueAfter,
  type Context,
  type KubeObject,
} from "../../../libs/sdk/index.js";
import type { Child } from "../../chaos/history-check.js";
import { Alarm, NAMESPACE, OWN_FINALIZER, PARENT_LABEL, Widget } from "../../chaos/kinds.js";

/** Marks ConfigMaps that exist from the start and never change. A view that lacks one is partial. */
export const ANCHOR_LABEL = "chaos.example/anchor";
/** Takes a Widget out of the controller's selector. */
export const RETIRED_LABEL = "chaos.example/retired";

/** A key fails this many times in a row, succeeds, and does so again: at once by this chance, and else after a sleep. */
export interface Script {
  readonly failures: number;
  readonly againChance: number;
  readonly sleepMs: number;
}

/** An Alarm with a script never rings and never rests. */
export interface ScriptedAlarm extends Alarm {
  readonly spec: Alarm["spec"] & { readonly script?: Script };
}

/** Tells the checks what the controllers see. */
export interface Probe {
  widgetRan(widget: Widget, children: readonly Child[], anchors: number): void;
  scriptRan(key: string, attempt: number, fails: boolean): void;
}

export interface ControllerOptions {
  /** One below 0 throws on every Widget. */
  readonly release: number;
  readonly concurrency: number;
  /** The longest that a Widget's run waits between its reads and its writes. */
  readonly runMs: number;
  /** Absent in a replay. */
  readonly live?: { readonly clock: Clock; readonly probe: Probe };
}

const childrenOf = (ctx: Context): Child[] => ctx.list(kinds.ConfigMap, { labels: { [PARENT_LABEL]: ctx.key.name } });

function deleteChildren(_: unknown, ctx: Context): void {
  for (const child of childrenOf(ctx)) ctx.delete(child);
}

/** Like the one of the chaos test, it never requeues, gives its child a generated name, and trusts what it reads. */
function widgetController({ release, runMs, live }: ControllerOptions): unknown {
  return defineController({
    name: "widget",

    for: { kind: Widget, namespace: NAMESPACE, labels: `!${RETIRED_LABEL}`, when: generationChanged },
    owns: [{ kind: kinds.ConfigMap, namespace: NAMESPACE }],
    finalizer: { name: OWN_FINALIZER, cleanup: deleteChildren },
    gone: deleteChildren,
    async reconcile(widget, ctx) {
      if (release < 0) throw new Error("A bug.");
      const { name, uid } = widget.metadata;
      const { value } = widget.spec;
      const [children, anchors] = [childrenOf(ctx), ctx.list(kinds.ConfigMap, { labels: { [ANCHOR_LABEL]: "yes" } })];
      const waitMs = runMs * (1 - ctx.random() / 2);
      live?.probe.widgetRan(widget, children, anchors.length);
      // This is no effect, since the first effect makes Node track every promise, which slows the simulator by a third.
      await live?.clock.pause(waitMs);

      const child = children.find((one) => controllerOf(one)?.uid === uid);
      const data = { value: String(value) };
      const metadata = { generateName: `${name}-`, labels: { [PARENT_LABEL]: name } };
      for (const other of children) if (other !== child) ctx.delete(other);
      if (child) ctx.patch(child, { data });
      else ctx.create(kinds.ConfigMap, { metadata, data }, { owner: widget });
      if (value % 4 === 0) await ctx.flush();
      ctx.patch(widget, { status: { value, writtenFor: uid, release } }, { subresource: "status" });
      ctx.setCondition(widget, { type: "Ready", status: "True", reason: "Copied", message: data.value });
    },
  });
}

/** Only timers run an Alarm: first a delayed trigger, whose time it takes on trust, then a requeue. */
function alarmController({ live }: ControllerOptions): unknown {
  return defineController({
    name: "alarm",
    for: {
      kind: Alarm as Kind<ScriptedAlarm>,
      namespace: NAMESPACE,
      handler({ type, object: { metadata, spec } }, ctx) {
        if (type === "create") ctx.enqueueAfter(metadata, `${Math.max(0, spec.firstAtMs - ctx.now().getTime())}ms`);
      },
    },
    reconcile(alarm, ctx) {
      const { script } = alarm.spec;
      if (script) {
        const fails = ctx.attempt < script.failures;
        live?.probe.scriptRan(`${NAMESPACE}/${ctx.key.name}`, ctx.attempt, fails);
        if (fails) throw new Error(`Failed at attempt ${ctx.attempt}`);
        return requeueAfter(ctx.random() < script.againChance ? 0 : `${script.sleepMs}ms`);
      }
      const nowMs = ctx.now().getTime();
      const { firstAtMs = nowMs, secondAtMs = nowMs >= alarm.spec.secondAtMs ? nowMs : undefined } = alarm.status ?? {};
      ctx.patch(alarm, { status: { firstAtMs, ...(secondAtMs && { secondAtMs }) } }, { subresource: "status" });
      return secondAtMs === undefined ? requeueAfter(`${alarm.spec.secondAtMs - nowMs}ms`) : undefined;
    },
  });
}

export const KINDS = [Widget, Alarm, kinds.ConfigMap];

export const isScripted = (object: KubeObject): boolean => (object as ScriptedAlarm).spec?.script !== undefined;

/** A deploy changes the Widgets' controller, and leaves the Alarms' as it is. */
export function plansFor(options: ControllerOptions): Plan[] {
  const { release, concurrency } = options;
  return [
    planController(widgetController(options), { revision: `r${release}`, concurrency }),
    planController(alarmController(options), { revision: "r1", concurrency }),
  ];
}
