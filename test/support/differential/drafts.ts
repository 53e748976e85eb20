// Random drafts that the API server accepts, full of what it normalises, defaults, omits or treats as atomic.
import { defineKind, kinds } from "kube-reckon";
import { z } from "zod";
import { structuralSchema } from "../../../libs/core/controller/structural-schema.js";
import { openCrd } from "../widgets.js";

const listOf = (type, item, keys?) =>
  z.array(item).meta({ "x-kubernetes-list-type": type, "x-kubernetes-list-map-keys": keys });
const atomic = (schema) => schema.meta({ "x-kubernetes-map-type": "atomic" });
const flags = () => z.object({ on: z.boolean().optional(), count: z.int().optional(), note: z.string().optional() });
const texts = () => z.record(z.string(), z.string());

/** A custom kind with every type of list and map. */
export const Sampler = defineKind({
  apiVersion: "test.example.com/v1",
  kind: "Sampler",
  plural: "samplers",
  namespaced: true,
  spec: z
    .object({
      plainList: z.array(flags()),
      atomicList: listOf("atomic", z.string()),
      set: listOf("set", z.string()),
      keyed: listOf("map", flags().extend({ name: z.string(), tags: listOf("set", z.int()).optional() }), ["name"]),
      twoKeys: listOf("map", flags().extend({ port: z.int(), protocol: z.string().default("TCP") }), [
        "port",
        "protocol",
      ]),
      atomicItems: listOf("map", atomic(flags().extend({ name: z.string() })), ["name"]),
      granularMap: texts(),
      atomicMap: atomic(texts()),
      struct: flags(),
      atomicStruct: atomic(flags().extend({ mode: z.string().default("auto") })),
      mapOfStructs: z.record(z.string(), flags()),
      mapOfSets: z.record(z.string(), listOf("set", z.string())),
      free: z.looseObject({}),
    })
    .partial(),
});

/** Its status takes `phase`, and conditions that have no `observedGeneration`. */
export const SAMPLER_CRD = openCrd("Sampler");
const condition = z
  .object({ type: z.string() })
  .extend(
    Object.fromEntries(
      ["status", "reason", "message", "lastTransitionTime"].map((name) => [name, z.string().optional()]),
    ),
  );
const status = structuralSchema(z.object({ phase: z.string(), conditions: z.array(condition) }).partial());
SAMPLER_CRD.spec.versions[0].schema = {
  openAPIV3Schema: { type: "object", properties: { spec: structuralSchema(Sampler.spec), status } },
};

const labels = ({ some, pick }) => Object.fromEntries(some("a", "b", "c").map((name) => [name, pick("x", "y", "")]));
const selector = (c) => ({
  matchLabels: c.maybe(labels(c)),
  matchExpressions: c.maybe([], [{ key: "tier", operator: "Exists" }]),
});
const amounts = ({ maybe }) => ({ cpu: maybe("0.5", "500m", 1), memory: maybe("1024Mi", "1Gi") });
const APP = { app: "web" };

function container(c, name) {
  const { maybe, some, pick } = c;
  return {
    name,
    image: pick("web:1", "web:2"),
    imagePullPolicy: maybe("", "Always"),
    args: maybe(some("-a", "-b")),
    stdin: maybe(false, true),
    env: maybe(
      some(
        { name: "A", value: pick("1", "") },
        { name: "B", value: "$(A)" },
        { name: "C", valueFrom: { fieldRef: { fieldPath: "metadata.name" } } },
        { name: "D", valueFrom: { secretKeyRef: { name: "s", key: "k", optional: maybe(false) } } },
      ),
    ),
    ports: maybe(
      some({ containerPort: 53 }, { containerPort: 53, protocol: "UDP" }, { containerPort: 80, name: "web" }),
    ),
    resources: maybe({}, { requests: amounts(c) }),
    securityContext: maybe({}, { allowPrivilegeEscalation: false, capabilities: maybe({ drop: ["ALL"] }) }),
    volumeMounts: maybe(some({ name: "tmp", mountPath: "/tmp", readOnly: false }, { name: "tmp", mountPath: "/b" })),
  };
}

function template(c, restartPolicy?) {
  const { maybe, some, several } = c;
  return {
    metadata: { labels: APP, annotations: maybe(labels(c)), creationTimestamp: maybe(null) },
    spec: {
      restartPolicy,
      containers: several(container(c, "main"), container(c, "side")),
      volumes: several(
        { name: "tmp", emptyDir: { sizeLimit: maybe("1024Mi") } },
        { name: "conf", configMap: { name: "c" } },
      ),
      automountServiceAccountToken: maybe(false),
      hostNetwork: maybe(false),
      nodeSelector: maybe(labels(c)),
      securityContext: maybe({}, { fsGroup: 0, runAsNonRoot: maybe(false) }),
      tolerations: maybe(some({ operator: "Exists" }, { key: "a", value: "" })),
      imagePullSecrets: maybe(some({ name: "one" }, { name: "two" })),
      topologySpreadConstraints: maybe([
        { maxSkew: 1, topologyKey: "zone", whenUnsatisfiable: "DoNotSchedule", labelSelector: selector(c) },
      ]),
    },
  };
}

const workload = (c) => ({ selector: { matchLabels: APP }, template: template(c), minReadySeconds: c.maybe(0, 5) });
const peers = (c) => c.some({ namespaceSelector: {} }, { podSelector: selector(c), namespaceSelector: c.maybe({}) });
const flagged = ({ maybe }) => ({ on: maybe(false, true), count: maybe(0, 1), note: maybe("", "n") });
const backend = ({ pick }) => ({ service: { name: "web", port: pick({ number: 80 }, { name: "web" }) } });
const mapOf = (c, value) => Object.fromEntries(c.some("p", "q").map((name) => [name, value()]));

const FIELDS = {
  ConfigMap: (c) => ({ data: c.maybe(labels(c)), binaryData: c.maybe({ raw: "AAE=" }), immutable: c.maybe(false) }),
  Secret: (c) => ({
    stringData: c.maybe(labels(c)),
    data: c.maybe({ raw: c.pick("1000", "1e03") }),
    type: c.maybe(""),
  }),
  Service: (c) => ({
    spec: {
      selector: c.maybe(labels(c)),
      publishNotReadyAddresses: c.maybe(false, true),
      ports: c.several(
        { name: "web", port: 80, targetPort: c.maybe(0, 8080, "web") },
        { name: "dns", port: 53 },
        { name: "udp", port: 53, protocol: "UDP" },
      ),
    },
  }),
  ServiceAccount: (c) => ({
    automountServiceAccountToken: c.maybe(false),
    secrets: c.maybe(c.some({ name: "one" }, { name: "two" })),
    imagePullSecrets: c.maybe(c.some({ name: "one" }, { name: "two" })),
  }),
  Deployment: (c) => ({
    spec: { ...workload(c), replicas: c.maybe(0, 2), paused: c.maybe(false), strategy: c.maybe({}) },
  }),
  DaemonSet: (c) => ({ spec: workload(c), status: c.maybe({}) }),
  StatefulSet: (c) => ({ spec: { ...workload(c), serviceName: "web", replicas: c.maybe(0, 1) } }),
  CronJob: (c) => ({
    spec: {
      schedule: c.pick("@daily", "@hourly"),
      suspend: c.maybe(false),
      jobTemplate: { spec: { backoffLimit: c.maybe(0), template: template(c, "Never") } },
    },
  }),
  NetworkPolicy: (c) => ({
    spec: {
      podSelector: c.pick({}, selector(c)),
      ingress: c.maybe([], [{}], [{ from: peers(c) }]),
      egress: c.maybe([{ to: peers(c), ports: c.maybe([{ port: 53 }]) }]),
    },
  }),
  Role: (c) => ({
    rules: c.some(
      { apiGroups: [""], resources: ["pods"], verbs: c.several("get", "list"), resourceNames: c.maybe([], ["a"]) },
      { apiGroups: ["apps"], resources: ["deployments"], verbs: ["get"] },
    ),
  }),
  RoleBinding: (c) => ({
    roleRef: { kind: "Role", name: "reader" },
    subjects: c.some({ kind: "Group", name: "readers" }, { kind: "ServiceAccount", name: "a", apiGroup: c.maybe("") }),
  }),
  HorizontalPodAutoscaler: (c) => ({
    spec: {
      scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name: "web" },
      maxReplicas: c.pick(3, 5),
      behavior: c.maybe({ scaleDown: { stabilizationWindowSeconds: 0 } }),
      metrics: c.maybe([
        {
          type: "Pods",
          pods: { metric: { name: "m" }, target: { type: "AverageValue", averageValue: c.pick("0.5", 2) } },
        },
      ]),
    },
  }),
  LimitRange: (c) => ({ spec: { limits: [{ type: "Container", max: amounts(c) }] } }),
  ResourceQuota: (c) => ({ spec: { hard: amounts(c), scopes: c.maybe([], ["NotTerminating"]) } }),
  PodDisruptionBudget: (c) => ({ spec: { selector: c.maybe({}, selector(c)), minAvailable: c.maybe(0, "50%") } }),
  Ingress: (c) => ({
    spec: {
      defaultBackend: backend(c),
      rules: c.maybe([
        { host: c.maybe(""), http: { paths: [{ path: "/", pathType: "Prefix", backend: backend(c) }] } },
      ]),
    },
  }),
  Lease: (c) => ({
    spec: { holderIdentity: c.maybe("", "a"), renewTime: c.maybe("2025-01-01T01:00:00.000000+01:00") },
  }),
  Sampler: (c) => ({
    spec: {
      plainList: c.maybe(c.some(flagged(c), flagged(c))),
      atomicList: c.maybe(c.some("a", "b")),
      set: c.maybe(c.some("a", "b", "c")),
      keyed: c.maybe(c.some(...["a", "b", "c"].map((name) => ({ name, ...flagged(c), tags: c.maybe(c.some(0, 1)) })))),
      twoKeys: c.maybe(c.some({ port: 1, ...flagged(c) }, { port: 1, protocol: "UDP" }, { port: 2 })),
      atomicItems: c.maybe(c.some({ name: "a", ...flagged(c) }, { name: "b" })),
      granularMap: c.maybe(labels(c)),
      atomicMap: c.maybe(labels(c)),
      struct: c.maybe(flagged(c)),
      atomicStruct: c.maybe(flagged(c)),
      mapOfStructs: c.maybe(mapOf(c, () => flagged(c))),
      mapOfSets: c.maybe(mapOf(c, () => c.some("a", "b"))),
      free: c.maybe(mapOf(c, () => c.pick(flagged(c), { deep: flagged(c) }, [false], 0))),
    },
  }),
};

export const KINDS = Object.keys(FIELDS).map((name) => kinds[name] ?? Sampler);

export function draftOf({ apiVersion, kind }, name: string, c) {
  const finalizers = c.maybe(c.some("example.com/a", "example.com/b", "example.com/c"));
  const metadata = { name, namespace: "default", labels: c.maybe(labels(c)), finalizers };
  return JSON.parse(JSON.stringify({ apiVersion, kind, metadata, ...FIELDS[kind](c) }));
}
