import { installationLabels } from "./labels.js";
import { contentConfigMap, metadataOf, type Manifest, type Site } from "./manifest.js";
import { disruptionBudget, fromSecret, podDefaults, probes, RESTRICTED_CONTAINER, selectorOf } from "./pod.js";

export const NATS_NODES = 3;
export const NATS_USER = "reckon";
const PORTS = { client: 4222, cluster: 6222, monitor: 8222 } as const;
const [MIB, GIB] = [1024 ** 2, 1024 ** 3];

export interface NatsOptions {
  readonly image: string;
  readonly storageClass?: string;
  /** The cap on each of the three large streams. */
  readonly maxBytes: number;
}

export const natsSecretName = ({ name }: Site): string => `${name}-nats`;
export const natsUrl = ({ name }: Site): string => `nats://${name}-nats:${PORTS.client}`;

function serverConfig(site: Site, storeBytes: number): string {
  return `server_name: $POD_NAME
port: ${PORTS.client}
http_port: ${PORTS.monitor}
authorization { user: "${NATS_USER}", password: $QUOTED_PASSWORD }
# A worker reads nothing while its controllers compute, and should not be dropped for that.
write_deadline: "60s"
jetstream { store_dir: "/data", max_file_store: ${storeBytes}, max_memory_store: ${64 * MIB} }
cluster {
  name: "${site.name}"
  port: ${PORTS.cluster}
  no_advertise: true
  authorization { user: "route", password: $QUOTED_ROUTE_PASSWORD }
  routes: $ROUTES
}
`;
}

function environment(site: Site): object[] {
  const routes = Array.from(
    { length: NATS_NODES },
    (_, index) => `nats://route:$(ROUTE_PASSWORD)@${site.name}-nats-${index}.${site.name}-nats-peers:${PORTS.cluster}`,
  );
  return [
    { name: "POD_NAME", valueFrom: { fieldRef: { apiVersion: "v1", fieldPath: "metadata.name" } } },
    fromSecret("PASSWORD", natsSecretName(site), "password"),
    fromSecret("ROUTE_PASSWORD", natsSecretName(site), "route-password"),
    // NATS parses a variable's value as configuration, so a password such as `4e2…` would be a malformed number. It
    // does not expand variables inside quotes, so the quotes have to be part of the value.
    { name: "QUOTED_PASSWORD", value: '"$(PASSWORD)"' },
    { name: "QUOTED_ROUTE_PASSWORD", value: '"$(ROUTE_PASSWORD)"' },
    { name: "ROUTES", value: JSON.stringify(routes) },
    { name: "GOMEMLIMIT", value: "800MiB" },
  ];
}

function statefulSet(site: Site, options: NatsOptions, configMap: Manifest, volumeGib: number): Manifest {
  const metadata = metadataOf(site, "nats");
  const container = {
    name: "nats",
    image: options.image,
    args: ["--config", "/etc/nats/nats.conf"],
    env: environment(site),
    ports: Object.entries(PORTS).map(([name, containerPort]) => ({ name, containerPort })),
    // A node has started once it has caught up, which keeps a rolling restart from taking the quorum.
    ...probes("monitor", {
      startup: "/healthz",
      live: "/healthz?js-enabled-only=true",
      ready: "/healthz?js-server-only=true",
    }),
    resources: { requests: { cpu: "100m", memory: "256Mi" }, limits: { memory: "1Gi" } },
    securityContext: RESTRICTED_CONTAINER,
    volumeMounts: [
      { name: "config", mountPath: "/etc/nats", readOnly: true },
      { name: "data", mountPath: "/data" },
    ],
  };
  const claim = {
    accessModes: ["ReadWriteOnce"],
    storageClassName: options.storageClass,
    resources: { requests: { storage: `${volumeGib}Gi` } },
  };
  return {
    apiVersion: "apps/v1",
    kind: "StatefulSet",
    metadata,
    spec: {
      replicas: NATS_NODES,
      serviceName: `${metadata.name}-peers`,
      // No node is healthy until a second one runs.
      podManagementPolicy: "Parallel",
      selector: selectorOf(site, "nats"),
      template: {
        metadata: { labels: metadata.labels },
        spec: {
          serviceAccountName: metadata.name,
          automountServiceAccountToken: false,
          ...podDefaults(site, "nats"),
          containers: [container],
          volumes: [{ name: "config", configMap: { name: configMap.metadata.name } }],
        },
      },
      volumeClaimTemplates: [{ metadata: { name: "data" }, spec: claim }],
    },
  };
}

function networkPolicy(site: Site): Manifest {
  const clients = {
    matchLabels: installationLabels(site.name),
    matchExpressions: [
      { key: "app.kubernetes.io/component", operator: "In", values: ["watcher", "reconciler", "writer", "console"] },
    ],
  };
  return {
    apiVersion: "networking.k8s.io/v1",
    kind: "NetworkPolicy",
    metadata: metadataOf(site, "nats"),
    spec: {
      podSelector: selectorOf(site, "nats"),
      policyTypes: ["Ingress"],
      ingress: [
        { from: [{ podSelector: clients }], ports: [{ port: PORTS.client, protocol: "TCP" }] },
        { from: [{ podSelector: selectorOf(site, "nats") }], ports: [{ port: PORTS.cluster, protocol: "TCP" }] },
      ],
    },
  };
}

/** A JetStream cluster that only this installation's services can reach and log in to. */
export function natsManifests(site: Site, options: NatsOptions): Manifest[] {
  // Three capped streams, and room for timers and state; the volume also holds the Raft logs.
  const storeBytes = 4 * options.maxBytes + 256 * MIB;
  const configMap = contentConfigMap(site, "nats", { "nats.conf": serverConfig(site, storeBytes) });
  const metadata = metadataOf(site, "nats");
  const service = (name: string, port: keyof typeof PORTS, more = {}): Manifest => ({
    apiVersion: "v1",
    kind: "Service",
    metadata: { ...metadata, name },
    spec: { ...more, selector: metadata.labels, ports: [{ name: port, port: PORTS[port], appProtocol: "tcp" }] },
  });
  return [
    configMap,
    service(metadata.name, "client"),
    service(`${metadata.name}-peers`, "cluster", { clusterIP: "None", publishNotReadyAddresses: true }),
    networkPolicy(site),
    statefulSet(site, options, configMap, Math.ceil((storeBytes * 1.25) / GIB)),
    disruptionBudget(site, "nats"),
  ];
}
