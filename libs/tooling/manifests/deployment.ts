import type { PodSettings } from "../../runtime/config/deploy-schema.js";
import type { Choices, ServiceName } from "./choices.js";
import { metadataOf, type Manifest, type Site } from "./manifest.js";
import { joined, podTemplate, probes, RESTRICTED_CONTAINER, selectorOf } from "./pod.js";

export const PORTS = { run: 8080, watcher: 8081, reconciler: 8082, writer: 8083, webhook: 8084 } as const;

export interface Mount {
  readonly name: string;
  readonly path: string;
  readonly source: object;
}

/** What a container needs to reach the bus or the clusters, or to be reached. */
export interface Access {
  readonly args?: readonly string[];
  readonly env?: readonly object[];
  readonly envFrom?: readonly object[];
  readonly ports?: readonly object[];
  readonly mounts: readonly Mount[];
}

const CONFIG_FOLDER = "/etc/reckon/config";
export const CONFIG_FILE = "reckon.yaml";

export const configMount = (name: string): Mount => ({
  name: "config",
  path: CONFIG_FOLDER,
  source: { configMap: { name } },
});

/** Kubernetes would expand `$(NAME)` in an argument or a variable. */
export const literal = (text: string): string => text.replaceAll("$", () => "$$");

export const graceSeconds = (drainTimeoutMs: number): number => 30 + Math.floor(drainTimeoutMs / 1000);

export const volumeMountsOf = (mounts: readonly Mount[]): object[] =>
  mounts.map(({ name, path }) => ({ name, mountPath: path, readOnly: true }));

export const volumesOf = (mounts: readonly Mount[]): object[] => [
  ...new Map(mounts.map(({ name, source }) => [name, { name, ...source }])).values(),
];

export const TMP_VOLUME = { name: "tmp", emptyDir: { sizeLimit: "256Mi" } } as const;

interface ContainerParts {
  readonly command: keyof typeof PORTS;
  readonly image: string;
  readonly access: Access;
  readonly settings: PodSettings;
  readonly resources: unknown;
  readonly portName?: string;
}

export function serviceContainer(parts: ContainerParts): object {
  const { command, access, settings, portName = "metrics" } = parts;
  const { args = [], ports = [] } = access;
  return {
    name: command,
    image: parts.image,
    args: [
      command,
      "--config",
      `${CONFIG_FOLDER}/${CONFIG_FILE}`,
      "--port",
      String(PORTS[command]),
      ...args.map(literal),
    ],
    env: joined(access.env, settings.env),
    envFrom: joined(access.envFrom, settings.envFrom),
    ports: [{ name: portName, containerPort: PORTS[command] }, ...ports],
    ...probes(portName, { startup: "/healthz", live: "/healthz", ready: "/readyz" }),
    resources: parts.resources,
    securityContext: RESTRICTED_CONTAINER,
    terminationMessagePolicy: "FallbackToLogsOnError",
    // Modules are compiled into a temporary folder.
    volumeMounts: joined(volumeMountsOf(access.mounts), [{ name: "tmp", mountPath: "/tmp" }], settings.volumeMounts),
  };
}

export interface Workload {
  readonly service: ServiceName;
  readonly drainTimeoutMs: number;
  readonly needsToken: boolean;
  readonly access: Access;
}

export function deployment(site: Site, choices: Choices, workload: Workload): Manifest {
  const { service, access, needsToken } = workload;
  const settings = choices.pod(service);
  const resources = choices.resources(service, {
    requests: { cpu: "100m", memory: "192Mi" },
    limits: { memory: service === "reconciler" ? "1Gi" : "512Mi" },
  });
  return {
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata: metadataOf(site, service),
    spec: {
      replicas: settings.replicas,
      selector: selectorOf(site, service),
      strategy: { type: "RollingUpdate", rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } },
      // A worker is ready before it has taken its share. The next one should stop only after that.
      minReadySeconds: service === "reconciler" ? 5 : undefined,
      template: podTemplate(site, choices, {
        component: service,
        settings,
        needsToken,
        graceSeconds: graceSeconds(workload.drainTimeoutMs),
        metricsPort: PORTS[service],
        containers: [serviceContainer({ command: service, image: choices.image, access, settings, resources })],
        volumes: joined(volumesOf(access.mounts), [TMP_VOLUME], settings.volumes),
      }),
    },
  };
}
