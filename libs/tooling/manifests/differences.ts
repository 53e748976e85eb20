// What differs in the rights and the CRDs of two configurations.
import type { Plan } from "../../core/controller/plan.js";
import { diffValues } from "../../inspect/history/diff.js";
import type { BaseDifference } from "../../inspect/plan/report.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import { crdsFor } from "./crds.js";
import { partsOf } from "./parts.js";
import { watcherPermissions, writerPermissions } from "./rbac.js";

/** The verbs, by resource and scope. */
function rightsOf(plans: readonly Plan[]): Record<string, string> {
  const verbs = new Map<string, Set<string>>();
  for (const plan of plans.flatMap(partsOf)) {
    for (const { group, resource, verb, namespace, name: only } of [
      ...watcherPermissions(plan),
      ...writerPermissions(plan),
    ]) {
      const [plural, subresource] = resource.split("/");
      const name = [
        plural,
        group && `.${group}`,
        subresource && `/${subresource}`,
        only && ` named ${only}`,
        namespace && ` in ${namespace}`,
        plan.cluster !== "default" && ` (cluster ${plan.cluster})`,
      ]
        .filter(Boolean)
        .join("");
      verbs.set(name, (verbs.get(name) ?? new Set<string>()).add(verb));
    }
  }
  return Object.fromEntries([...verbs].map(([name, all]) => [name, [...all].sort().join(", ")]));
}

export function manifestDifferences(old: readonly Plan[], now: readonly Plan[]): BaseDifference[] {
  const rights = diffValues(rightsOf(old), rightsOf(now));
  const [before, after] = [old, now].map(
    (plans) => new Map(crdsFor({ plans }).map((crd) => [crd.metadata.name, fieldOf(crd, "spec")])),
  );
  const crds = [...new Set([...(before?.keys() ?? []), ...(after?.keys() ?? [])])].flatMap((name): BaseDifference[] => {
    const [was, is] = [before?.get(name), after?.get(name)];
    if (!was || !is) return [{ type: "crd", summary: `The CRD ${name} ${was ? "is no longer printed" : "is new"}` }];
    const fields = diffValues(was, is).map((one) => ({
      ...one,
      field: one.field.replace(/\.schema\.openAPIV3Schema|\.properties(?=[.[])/g, ""),
    }));
    return fields.length > 0 ? [{ type: "crd", summary: `The CRD ${name} has changed`, fields }] : [];
  });
  return [
    ...(rights.length > 0 ? [{ type: "rights" as const, summary: "The rights have changed", fields: rights }] : []),
    ...crds,
  ];
}
