import { metadataOf, type Manifest, type Site } from "./manifest.js";
import { podDefaults, probes, RESTRICTED_CONTAINER, selectorOf } from "./pod.js";

const SERVICES = {
  watcher: { replicas: 2, port: 8081, memoryLimit: "512Mi" },
  reconciler: { replicas: 3, port: 8082, memoryLimit: "1Gi" },
  writer: { replicas: 2, port: 8083, memoryLimit: "512Mi" },
  webhook: { replicas: 2, port: 8084, memoryLimit: "512Mi" },
} as const;
export type ServiceName = keyof typeof SERVICES;

export interface Mount {
  readonly name: string;
  readonly path: string;
  readonly source: object;
}

export interface Workload {
  readonly service: ServiceName;
  readonly image: string;
  readonly configMap: string;
  readonly drainTimeoutMs: number;
  /** Whether it calls the API server of the cluster that it runs in. */
  readonly needsToken: boolean;
  readonly args?: readonly string[];
  readonly env?: readonly object[];
  readonly ports?: readonly object[];
  readonly mounts: readonly Mount[];
}

const CONFIG_FOLDER = "/etc/reckon/config";
export const CONFIG_FILE = "reckon.yaml";

/** Kubernetes would expand `$(NAME)` in an argument or a variable. */
export const literal = (text: string): string => text.replaceAll("$", () => "$$");

export function deployment(site: Site, workload: Workload): Manifest {
  const { service, image, env, args = [], ports = [] } = workload;
  const { replicas, port, memoryLimit } = SERVICES[service];
  const metadata = metadataOf(site, service);
  const mounts = [
    { name: "config", path: CONFIG_FOLDER, source: { configMap: { name: workload.configMap } } },
    ...workload.mounts,
  ];
  const container = {
    name: service,
    image,
    args: [service, "--config", `${CONFIG_FOLDER}/${CONFIG_FILE}`, "--port", String(port), ...args.map(literal)],
    env,
    ports: [{ name: "metrics", containerPort: port }, ...ports],
    ...probes("metrics", { startup: "/healthz", live: "/healthz", ready: "/readyz" }),
    resources: { requests: { cpu: "100m", memory: "192Mi" }, limits: { memory: memoryLimit } },
    securityContext: RESTRICTED_CONTAINER,
    terminationMessagePolicy: "FallbackToLogsOnError",
    volumeMounts: [
      ...mounts.map(({ name, path }) => ({ name, mountPath: path, readOnly: true })),
      // Modules are compiled into a temporary folder.
      { name: "tmp", mountPath: "/tmp" },
    ],
  };
  return {
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata,
    spec: {
      replicas,
      selector: selectorOf(site, service),
      strategy: { type: "RollingUpdate", rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } },
      template: {
        metadata: {
          labels: metadata.labels,
          annotations: { "prometheus.io/scrape": "true", "prometheus.io/port": String(port) },
        },
        spec: {
          serviceAccountName: metadata.name,
          automountServiceAccountToken: workload.needsToken,
          terminationGracePeriodSeconds: 30 + Math.floor(workload.drainTimeoutMs / 1000),
          ...podDefaults(site, service),
          containers: [container],
          volumes: [
            ...mounts.map(({ name, source }) => ({ name, ...source })),
            { name: "tmp", emptyDir: { sizeLimit: "256Mi" } },
          ],
        },
      },
    },
  };
}
