import { defineKind, type KubeObject, type StoredCondition } from "../../sdk/index.js";

export type StringMap = Readonly<Record<string, string>>;

export interface RegistryStatus {
  readonly conditions?: readonly StoredCondition[];
  readonly managedResources?: readonly {
    readonly kind?: string;
    readonly name?: string;
    readonly namespace?: string;
  }[];
}

export interface Registry extends KubeObject {
  readonly spec?: {
    readonly configuration?: { readonly persistence?: string };
    readonly deployment?: {
      readonly affinity?: object;
      readonly image?: string;
      readonly imagePullSecrets?: readonly object[];
      readonly metadata?: { readonly labels?: StringMap; readonly annotations?: StringMap };
      readonly replicas?: number;
      readonly tolerations?: readonly object[];
    };
  };
  readonly status?: RegistryStatus;
}

export const Registry = defineKind<Registry>({
  apiVersion: "registry.apicur.io/v1",
  kind: "ApicurioRegistry",
  plural: "apicurioregistries",
  namespaced: true,
  external: true,
});

/** The name of the Deployment that the registry's status tracks. */
export function trackedName({ status }: Registry): string | undefined {
  return status?.managedResources?.find(({ kind }) => kind === "Deployment")?.name;
}
