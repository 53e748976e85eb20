import { DefinitionError } from "../../sdk/errors.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";

export interface FieldTerm {
  readonly path: string;
  readonly equal: boolean;
  readonly value: string;
}

const TERM = /^\s*\.?([A-Za-z_][\w-]*(?:\.[\w-]+)*)\s*(!=|==|=)((?:[^\\,=]|\\[\\,=])*)$/;

/** What the API server compares where a built-in kind's field is unset, if that is not empty text. */
const UNSET: Readonly<Record<string, string>> = {
  "v1 Secret type": "Opaque",
  "v1 Service spec.type": "ClusterIP",
  "v1 Node spec.unschedulable": "false",
  "v1 Pod spec.hostNetwork": "false",
  "v1 Pod spec.restartPolicy": "Always",
  "v1 Pod spec.schedulerName": "default-scheduler",
  "v1 Pod status.phase": "Pending",
  "v1 Namespace status.phase": "Active",
  "v1 ReplicationController status.replicas": "0",
  "apps/v1 ReplicaSet status.replicas": "0",
  "batch/v1 Job status.successful": "0",
};

/** Selectors that are not named like the field that they test. */
const PATHS: Readonly<Record<string, string>> = {
  "v1 Event source": "source.component",
  "batch/v1 Job status.successful": "status.succeeded",
};

/** Throws if it is malformed. Only the API server knows which fields a kind can be selected by. */
export function parseFields(selector: unknown): FieldTerm[] {
  const refusal = (): DefinitionError =>
    new DefinitionError(
      `Bad field selector ${JSON.stringify(selector)}. Write it like "spec.nodeName=a,status.phase!=Failed".`,
    );
  if (typeof selector !== "string") throw refusal();
  return (selector.trim().match(/(?:[^\\,]|\\.?)+/g) ?? []).map((term) => {
    const [, path, sign, value] = TERM.exec(term) ?? [];
    if (path === undefined || value === undefined) throw refusal();
    return { path, equal: sign !== "!=", value: value.trim().replace(/\\(.)/g, "$1") };
  });
}

/** One spelling for each selector, so that equal selectors share a watch. */
export function formatFields(terms: readonly FieldTerm[]): string {
  return terms
    .map(({ path, equal, value }) => `${path}${equal ? "=" : "!="}${value.replace(/[\\,=]/g, "\\$&")}`)
    .sort()
    .join();
}

export function meetsFields(terms: readonly FieldTerm[], object: KubeObject): boolean {
  return terms.every(({ path, equal, value }) => {
    const name = `${object.apiVersion} ${object.kind} ${path}`;
    const found = (PATHS[name] ?? path).split(".").reduce<unknown>(fieldOf, object);
    return (String(found ?? UNSET[name] ?? "") === value) === equal;
  });
}
