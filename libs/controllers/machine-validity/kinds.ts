import { defineKind, type KubeObject, type StoredCondition } from "../../sdk/index.js";

export interface Cluster extends KubeObject {
  readonly spec?: { readonly operatorflags?: Readonly<Record<string, string>> };
  readonly status?: { readonly conditions?: readonly StoredCondition[]; readonly operatorVersion?: string };
}

export interface Machine extends KubeObject {
  /** The API server does not check the provider spec, so it can hold anything. */
  readonly spec?: { readonly providerSpec?: { readonly value?: unknown } };
}

export interface MachineSet extends KubeObject {
  readonly spec?: { readonly replicas?: number };
}

export const Cluster = defineKind<Cluster>({
  apiVersion: "aro.openshift.io/v1alpha1",
  kind: "Cluster",
  plural: "clusters",
  namespaced: false,
  external: true,
});

const machineApi = { apiVersion: "machine.openshift.io/v1beta1", namespaced: true, external: true };
export const Machine = defineKind<Machine>({ ...machineApi, kind: "Machine", plural: "machines" });
export const MachineSet = defineKind<MachineSet>({ ...machineApi, kind: "MachineSet", plural: "machinesets" });
