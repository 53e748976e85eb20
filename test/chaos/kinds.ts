import { defineKind, type Kind, type KubeObject, type StoredCondition } from "kube-reckon";
import type { StackObject } from "../../libs/tooling/stack/index.js";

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

/** What the drills work with. An Errand is the same, under a CRD that comes and goes. */
export interface Chore extends KubeObject {
  readonly spec: {
    readonly value: number;
    /** What its run does before it has copied the value, or with `poll`, after. */
    readonly does?: "compute" | "slow-filter" | "exit" | "spin" | "exhaust" | "kill" | "fail" | "poll" | "effect";
    /** The file in which each effect notes that it began. */
    readonly journal?: string;
    readonly child?: boolean;
    readonly wakeAtMs?: number;
    readonly padding?: string;
  };
  readonly status?: { readonly value?: number };
}

const group = { apiVersion: "chaos.example/v1", namespaced: true };
export const Widget = defineKind<Widget>({ ...group, kind: "Widget", plural: "widgets" });
export const Alarm = defineKind<Alarm>({ ...group, kind: "Alarm", plural: "alarms" });
export const Chore = defineKind<Chore>({ ...group, kind: "Chore", plural: "chores" });
export const Errand = defineKind<Chore>({ ...group, kind: "Errand", plural: "errands" });

export const crdOf = ({ kind, plural }: Kind): StackObject => ({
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
});

export const CRDS = [Widget, Alarm].map(crdOf);
