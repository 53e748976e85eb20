import { defineKind, type KubeObject } from "../../sdk/index.js";

export type OperationType = "Create" | "Reconcile" | "Delete" | "Migrate" | "Restore";

export interface LastOperation {
  readonly type?: OperationType;
  readonly state?: "Pending" | "Processing" | "Succeeded" | "Error" | "Failed" | "Aborted";
  readonly progress?: number;
  readonly description?: string;
  readonly lastUpdateTime?: string;
}

export interface LastError {
  readonly description: string;
  readonly taskID?: string;
  readonly codes?: readonly string[];
}

export interface ShootCondition {
  readonly type: string;
  readonly status?: string;
  readonly lastUpdateTime?: string;
}

export interface TimeWindow {
  readonly begin?: string;
  readonly end?: string;
}

export interface ShootStatus {
  readonly uid?: string;
  readonly technicalID?: string;
  readonly seedName?: string;
  readonly observedGeneration?: number;
  readonly gardener?: { readonly id?: string; readonly name?: string; readonly version?: string };
  readonly lastOperation?: LastOperation;
  readonly lastErrors?: readonly LastError[];
  readonly retryCycleStartTime?: string;
  readonly hibernated?: boolean;
  readonly conditions?: readonly ShootCondition[];
  readonly constraints?: readonly ShootCondition[];
}

export interface Shoot extends KubeObject {
  readonly spec?: {
    readonly seedName?: string;
    readonly hibernation?: { readonly enabled?: boolean };
    readonly maintenance?: { readonly confineSpecUpdateRollout?: boolean; readonly timeWindow?: TimeWindow };
  };
  readonly status?: ShootStatus;
}

export const Shoot = defineKind<Shoot>({
  apiVersion: "core.gardener.cloud/v1beta1",
  kind: "Shoot",
  plural: "shoots",
  namespaced: true,
  external: true,
});

export const OPERATION = "gardener.cloud/operation";

export function isDeleting({ metadata }: Shoot): boolean {
  return metadata.deletionTimestamp !== undefined;
}

export function responsibleSeed({ spec, status }: Shoot): string | undefined {
  return spec?.seedName ? status?.seedName || spec.seedName : undefined;
}

export function isChangingSeed({ spec, status }: Shoot): boolean {
  return Boolean(spec?.seedName && status?.seedName && spec.seedName !== status.seedName);
}

export function hasEndedMigration({ status }: Shoot): boolean {
  const last = status?.lastOperation;
  return last?.type === "Migrate" && (last.state === "Succeeded" || last.state === "Aborted");
}

/** The operation annotation, if it is one that Gardener's own API server would turn into a new generation. */
export function requestedRun({ metadata, status }: Shoot): "reconcile" | "retry" | undefined {
  const last = status?.lastOperation;
  const accepted = last && (last.state === "Failed" ? "retry" : "reconcile");
  return metadata.annotations?.[OPERATION] === accepted ? accepted : undefined;
}
