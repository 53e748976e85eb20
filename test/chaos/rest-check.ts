import { controllerOf, type KubeObject } from "../../libs/sdk/index.js";
import { conditionOf, type Child } from "./history-check.js";
import { OWN_FINALIZER, type Alarm, type Widget } from "./kinds.js";
import { violation, type Violation } from "./violation.js";

function checkWidget(widget: Widget, children: readonly Child[], release: number): Violation[] {
  const { metadata, spec, status } = widget;
  if (metadata.deletionTimestamp)
    return [violation("not converged", widget, `its deletion waits for ${metadata.finalizers?.join(", ")}`)];
  if (children.length > 1) return [violation("duplicate child", widget, `it has ${children.length} children`)];
  const expected = [
    ["status.value", status?.value, spec.value],
    ["status.release", status?.release, release],
    ["the Ready condition", conditionOf(widget, "Ready"), String(spec.value)],
    ["its child's value", children[0]?.data?.value, String(spec.value)],
    ["its finalizer", metadata.finalizers?.find((name) => name === OWN_FINALIZER), OWN_FINALIZER],
  ] as const;
  const wrong = expected
    .filter(([, is, wanted]) => is !== wanted)
    .map(([what, is, wanted]) => `${what} is ${is ?? "missing"}, not ${wanted}`);
  return wrong.length > 0 ? [violation("not converged", widget, wrong.join("; "))] : [];
}

/** Rules that hold once edits have stopped, faults are healed and every Alarm is due. */
export function checkRest(objects: readonly KubeObject[], release: number): Violation[] {
  const uids = new Set(objects.map(({ metadata }) => metadata.uid));
  const children = objects.filter(({ kind }) => kind === "ConfigMap") as Child[];
  return objects.flatMap((object) => {
    const { uid, annotations: { value, echo } = {} } = object.metadata;
    switch (object.kind) {
      case "Widget":
        return checkWidget(
          object as Widget,
          children.filter((child) => controllerOf(child)?.uid === uid),
          release,
        );
      case "ConfigMap":
        return uids.has(controllerOf(object)?.uid ?? "") ? [] : violation("not converged", object, "its owner is gone");
      case "Role":
        return echo === value ? [] : violation("not converged", object, `echo is ${echo ?? "missing"}, not ${value}`);
      case "Alarm": {
        const { spec, status } = object as Alarm;
        const silent = (["firstAtMs", "secondAtMs"] as const).find((ring) => status?.[ring] === undefined);
        return silent
          ? violation("timer lost", object, `it did not ring at ${silent}, ${new Date(spec[silent]).toISOString()}`)
          : [];
      }
      default:
        return [];
    }
  });
}
