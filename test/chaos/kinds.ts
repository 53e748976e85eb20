import { defineKind, type Kind, type KubeObject, type StoredCondition } from "kube-reckon";

export const NAMESPACE = "chaos";
/** On a child: its Widget's name. */
export const PARENT_LABEL = "chaos.example/widget";
export const OWN_FINALIZER = "chaos.example/children";

/** These belong to the editor, who plays another controller. The annotation is "held" while the finalizer must stay. */
export const FOREIGN = {
  finalizer: "foreign.example/hold",
  annotation: "foreign.example/hold",
  condition: "Foreign",
} as const;

export interface Widget extends KubeObject {
  /** Each edit gives a higher value. */
  readonly spec: { readonly value: number };
  readonly status?: {
    readonly value?: number;
    /** The UID of the object that the run had read. */
    readonly writtenFor?: string;
    /** The setting of the controller that wrote it. */
    readonly release?: number;
    readonly conditions?: readonly StoredCondition[];
  };
}

/** It rings twice: first by a delayed trigger, then by a requeue. */
export interface Alarm extends KubeObject {
  readonly spec: { readonly firstAtMs: number; readonly secondAtMs: number };
  readonly status?: { readonly firstAtMs?: number; readonly secondAtMs?: number };
}

const group = { apiVersion: "chaos.example/v1", namespaced: true };
export const Widget = defineKind<Widget>({ ...group, kind: "Widget", plural: "widgets" });
export const Alarm = defineKind<Alarm>({ ...group, kind: "Alarm", plural: "alarms" });

export const CRDS = [Widget, Alarm].map(({ kind, plural }: Kind) => ({
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: { name: `${plural}.chaos.example` },
  spec: {
    group: "chaos.example",
    scope: "Namespaced",
    names: { kind, plural },
    versions: [
      {
        name: "v1",
        served: true,
        storage: true,
        subresources: { status: {} },
        schema: { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } },
      },
    ],
  },
}));
