import { controllerOf, kinds, type Draft, type ObjectOf, type Reader } from "../../sdk/index.js";
import { trackedName, type Registry, type StringMap } from "./registry.js";
import type { Settings } from "./settings.js";

export type Deployment = ObjectOf<typeof kinds.Deployment>;

export const CONTAINER = "registry";

export function commonLabels({ metadata: { name } }: Registry, settings: Settings): StringMap {
  return {
    app: name,
    "apicur.io/name": name,
    "apicur.io/type": "apicurio-registry",
    "apicur.io/version": settings.registryVersion,
    "app.kubernetes.io/instance": name,
    "app.kubernetes.io/name": "apicurio-registry",
    "app.kubernetes.io/version": settings.registryVersion,
    "app.kubernetes.io/managed-by": settings.operatorName,
  };
}

export function imageOf({ spec }: Registry, { images }: Settings): string | undefined {
  const persistence = spec?.configuration?.persistence || "mem";
  return spec?.deployment?.image || new Map(Object.entries(images)).get(persistence) || undefined;
}

export function trackedDeployment(registry: Registry, reader: Reader): Deployment | undefined {
  const name = trackedName(registry);
  return name ? reader.get(kinds.Deployment, name, registry.metadata.namespace) : undefined;
}

export function isCandidate(deployment: Deployment, { metadata: { name, uid } }: Registry): boolean {
  return (
    deployment.metadata.deletionTimestamp === undefined &&
    (controllerOf(deployment)?.uid ?? uid) === uid &&
    (deployment.spec?.template.spec?.containers ?? []).some((one) => one.name === CONTAINER || one.name === name)
  );
}

/** The Deployment that the registry tracks, or else one to adopt. */
export function findDeployment(registry: Registry, reader: Reader): Deployment | undefined {
  const tracked = trackedDeployment(registry, reader);
  if (tracked) return tracked;
  const { name, namespace } = registry.metadata;
  const candidates = reader
    .list(kinds.Deployment, { namespace, index: { app: name } })
    .filter((one) => isCandidate(one, registry));
  return candidates.length === 1
    ? candidates[0]
    : candidates.find(({ metadata }) => metadata.name === `${name}-deployment`);
}

/** A new Deployment, before the other control functions edit it. `ctx.create` adds the owner reference. */
export function newDeployment(registry: Registry, settings: Settings): Draft<Deployment> {
  const { name, namespace } = registry.metadata;
  const timing = {
    initialDelaySeconds: 15,
    timeoutSeconds: 5,
    periodSeconds: 10,
    successThreshold: 1,
    failureThreshold: 3,
  };
  const container = {
    name: CONTAINER,
    volumeMounts: [{ name: "tmp", mountPath: "/tmp" }],
    resources: { requests: { cpu: "500m", memory: "512Mi" }, limits: { cpu: "1", memory: "1300Mi" } },
    livenessProbe: { httpGet: { path: "/health/live", port: 8080 }, ...timing },
    readinessProbe: { httpGet: { path: "/health/ready", port: 8080 }, ...timing },
    securityContext: {
      capabilities: { drop: ["ALL"] },
      readOnlyRootFilesystem: false,
      allowPrivilegeEscalation: false,
      runAsNonRoot: true,
      seccompProfile: { type: "RuntimeDefault" },
    },
  };
  return {
    metadata: { name: `${name}-deployment`, namespace, labels: commonLabels(registry, settings) },
    spec: {
      replicas: 1,
      selector: { matchLabels: { app: name } },
      strategy: { type: "RollingUpdate", rollingUpdate: { maxUnavailable: 1, maxSurge: 1 } },
      template: {
        spec: { terminationGracePeriodSeconds: 30, volumes: [{ name: "tmp", emptyDir: {} }], containers: [container] },
      },
    },
  };
}
