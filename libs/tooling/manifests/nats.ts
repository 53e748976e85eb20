import type { Choices } from "./choices.js";
import { installationLabels } from "./labels.js";
import { contentConfigMap, metadataOf, type Manifest, type Site } from "./manifest.js";
import { claimTemplate, NATS_PORTS, natsContainer, storageConfig } from "./nats-server.js";
import { NATS_SERVICES, natsPermissions } from "./nats-users.js";
import { disruptionBudget, fromSecret, podTemplate, selectorOf } from "./pod.js";

export const NATS_NODES = 3;
/** Has every right. It is for people's commands, and for the services of earlier releases. */
export const NATS_USER = "reckon";

export const natsSecretName = ({ name }: Site): string => `${name}-nats`;
export const usersSecretName = ({ name }: Site): string => `${name}-nats-users`;
export const natsUrl = ({ name }: Site): string => `nats://${name}-nats:${NATS_PORTS.client}`;

/**
 * Gives a container the password of a service's user, as `reference`: its own, or where that is not there, the shared one.
 * A variable in `env` overrides one from `envFrom`, unless it is optional and its key is missing.
 */
export function passwordOf(site: Site, service: string): { envFrom: object; env: object[]; reference: string } {
  const prefix = `${service.toUpperCase()}_`;
  return {
    envFrom: { prefix, secretRef: { name: natsSecretName(site) } },
    env: [
      fromSecret(`${prefix}password`, usersSecretName(site), service, true),
      // Whoever has this one could join the cluster as a server.
      { name: `${prefix}route-password`, value: "hidden" },
    ],
    reference: `$(${prefix}password)`,
  };
}

const quotedPassword = (service: string): string => `QUOTED_${service.toUpperCase()}_PASSWORD`;

function serverConfig(site: Site, maxBytes: number): string {
  const users = NATS_SERVICES.map((service) => {
    const permissions = JSON.stringify(natsPermissions(site.name, service));
    return `    { user: "${service}", password: $${quotedPassword(service)}, permissions: ${permissions} }\n`;
  });
  return `server_name: $POD_NAME
port: ${NATS_PORTS.client}
http_port: ${NATS_PORTS.monitor}
${storageConfig(maxBytes)}authorization {
  users: [
    { user: "${NATS_USER}", password: $QUOTED_PASSWORD }
${users.join("")}  ]
}
lame_duck_grace_period: "10s"
lame_duck_duration: "30s"
cluster {
  name: "${site.name}"
  port: ${NATS_PORTS.cluster}
  no_advertise: true
  authorization { user: "route", password: $QUOTED_ROUTE_PASSWORD }
  routes: $ROUTES
}
`;
}

function environment(site: Site, clusterDomain: string): object[] {
  const peers = `${site.name}-nats-peers.${site.namespace}.svc.${clusterDomain}`;
  const routes = Array.from(
    { length: NATS_NODES },
    (_, index) => `nats://route:$(ROUTE_PASSWORD)@${site.name}-nats-${index}.${peers}:${NATS_PORTS.cluster}`,
  );
  return [
    { name: "POD_NAME", valueFrom: { fieldRef: { apiVersion: "v1", fieldPath: "metadata.name" } } },
    fromSecret("PASSWORD", natsSecretName(site), "password"),
    fromSecret("ROUTE_PASSWORD", natsSecretName(site), "route-password"),
    // NATS parses a variable's value as configuration, so a password such as `4e2…` would be a malformed number. It
    // does not expand variables inside quotes, so the quotes have to be part of the value.
    { name: "QUOTED_PASSWORD", value: '"$(PASSWORD)"' },
    { name: "QUOTED_ROUTE_PASSWORD", value: '"$(ROUTE_PASSWORD)"' },
    ...NATS_SERVICES.flatMap((service) => {
      const { env, reference } = passwordOf(site, service);
      return [...env, { name: quotedPassword(service), value: `"${reference}"` }];
    }),
    { name: "ROUTES", value: JSON.stringify(routes) },
  ];
}

function statefulSet(site: Site, choices: Choices, configMap: Manifest, maxBytes: number): Manifest {
  const metadata = metadataOf(site, "nats");
  const container = {
    ...natsContainer(choices, {
      configVolume: "config",
      syncInterval: "1s",
      requests: { cpu: "100m", memory: "256Mi" },
      ports: ["client", "cluster", "monitor"],
      env: environment(site, choices.clusterDomain),
    }),
    envFrom: NATS_SERVICES.map((service) => passwordOf(site, service).envFrom),
    // In lame-duck mode the server hands over what it leads, and tells its clients to move. It is process 1.
    lifecycle: { preStop: { exec: { command: ["nats-server", "--signal", "ldm=1"] } } },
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
      template: podTemplate(site, choices, {
        component: "nats",
        settings: choices.pod("nats"),
        needsToken: false,
        graceSeconds: 60,
        containers: [container],
        volumes: [{ name: "config", configMap: { name: configMap.metadata.name } }],
      }),
      volumeClaimTemplates: [claimTemplate(choices, maxBytes)],
    },
  };
}

function networkPolicy(site: Site): Manifest {
  const clients = {
    matchLabels: installationLabels(site.name),
    matchExpressions: [
      { key: "app.kubernetes.io/component", operator: "In", values: [...NATS_SERVICES, "console", "small"] },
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
        { from: [{ podSelector: clients }], ports: [{ port: NATS_PORTS.client, protocol: "TCP" }] },
        { from: [{ podSelector: selectorOf(site, "nats") }], ports: [{ port: NATS_PORTS.cluster, protocol: "TCP" }] },
      ],
    },
  };
}

/** A JetStream cluster that only this installation's services can reach and log in to. */
export function natsManifests(site: Site, choices: Choices, maxBytes: number): Manifest[] {
  const configMap = contentConfigMap(site, "nats", { "nats.conf": serverConfig(site, maxBytes) });
  const metadata = metadataOf(site, "nats");
  const service = (name: string, port: keyof typeof NATS_PORTS, more = {}): Manifest => ({
    apiVersion: "v1",
    kind: "Service",
    metadata: { ...metadata, name },
    spec: { ...more, selector: metadata.labels, ports: [{ name: port, port: NATS_PORTS[port], appProtocol: "tcp" }] },
  });
  return [
    configMap,
    service(metadata.name, "client"),
    service(`${metadata.name}-peers`, "cluster", { clusterIP: "None", publishNotReadyAddresses: true }),
    networkPolicy(site),
    statefulSet(site, choices, configMap, maxBytes),
    disruptionBudget(site, "nats"),
  ];
}
