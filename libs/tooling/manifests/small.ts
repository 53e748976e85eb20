// The install in one Pod, and the Pod that copies its streams when it grows.
import type { Config } from "../../runtime/config/config.js";
import { together } from "./access.js";
import type { Choices } from "./choices.js";
import {
  graceSeconds,
  PORTS,
  serviceContainer,
  TMP_VOLUME,
  volumeMountsOf,
  volumesOf,
  type Access,
} from "./deployment.js";
import { contentConfigMap, metadataOf, type Manifest, type Site } from "./manifest.js";
import { claimTemplate, NATS_PORTS, natsContainer, storageConfig } from "./nats-server.js";
import { joined, podTemplate, RESTRICTED_CONTAINER, selectorOf, type PodParts } from "./pod.js";

/** Only the Pod's own containers can reach it, so it needs no password. */
const OWN_NATS = `127.0.0.1:${NATS_PORTS.client}`;

/**
 * For the services of a full install. Applied over a small one, they find its ConfigMap, and wait for its streams
 * rather than run the controllers a second time on empty ones.
 */
export function awaitingCopy(site: Site): Partial<Access> {
  const configMapKeyRef = { name: metadataOf(site, "small").name, key: "holds-streams", optional: true };
  return { env: [{ name: "RECKON_AWAIT_COPY", valueFrom: { configMapKeyRef } }] };
}

/** A StatefulSet never has two Pods of one name, so no two servers open the volume. */
function statefulSet(site: Site, choices: Choices, pod: Omit<PodParts, "component">, claim?: object): Manifest {
  const metadata = metadataOf(site, "small");
  return {
    apiVersion: "apps/v1",
    kind: "StatefulSet",
    metadata,
    spec: {
      replicas: 1,
      serviceName: metadata.name,
      // Otherwise a Pod that never gets ready would not be replaced by the next apply.
      podManagementPolicy: "Parallel",
      selector: selectorOf(site, "small"),
      template: podTemplate(site, choices, { ...pod, component: "small" }),
      volumeClaimTemplates: claim && [claim],
    },
  };
}

/** The server is a sidecar: it starts before the Pod's other containers, and stops after them. */
function withOwnNats(site: Site, choices: Choices, { bus }: Config, pod: Omit<PodParts, "component">): Manifest[] {
  // The kubelet's probes come from outside the Pod. To NATS, that address means all of IPv6 too.
  const settings = contentConfigMap(site, "small", {
    "nats.conf": `listen: "${OWN_NATS}"\nhttp: "0.0.0.0:${NATS_PORTS.monitor}"\n${storageConfig(bus.maxBytes)}`,
  });
  const server = natsContainer(choices, {
    configVolume: "nats-config",
    // No other copy makes up for what a power cut takes from this one.
    syncInterval: "always",
    requests: { cpu: "20m", memory: "32Mi" },
    ports: ["monitor"],
  });
  const parts = {
    ...pod,
    initContainers: joined([{ ...server, restartPolicy: "Always" }], pod.initContainers),
    volumes: joined([{ name: "nats-config", configMap: { name: settings.metadata.name } }], pod.volumes),
  };
  return [
    { apiVersion: "v1", kind: "ConfigMap", metadata: metadataOf(site, "small"), data: { "holds-streams": "true" } },
    settings,
    statefulSet(site, choices, parts, claimTemplate(choices, bus.maxBytes)),
  ];
}

interface SmallParts {
  readonly needsToken: boolean;
  /** Absent for a NATS of its own. */
  readonly bus: Access | undefined;
  readonly run: Access;
  readonly webhook: Access | undefined;
}

/** It runs the controllers' code, so it has the reconciler's settings. */
export function smallInstall(site: Site, choices: Choices, config: Config, parts: SmallParts): Manifest[] {
  const [settings, { image }] = [choices.pod("reconciler"), choices];
  const run = together(parts.bus ?? { env: [{ name: "NATS_URL", value: `nats://${OWN_NATS}` }] }, parts.run);
  const resources = (component: "reconciler" | "webhook", memory: string, limit: string): unknown =>
    choices.resources(component, { requests: { cpu: "50m", memory }, limits: { memory: limit } });
  const webhook =
    parts.webhook &&
    serviceContainer({
      ...{ command: "webhook", image, access: parts.webhook, settings, portName: "webhook-metrics" },
      resources: resources("webhook", "64Mi", "512Mi"),
    });
  const pod = {
    settings,
    needsToken: parts.needsToken,
    graceSeconds: graceSeconds(config.drainTimeoutMs),
    metricsPort: PORTS.run,
    containers: [
      serviceContainer({
        command: "run",
        image,
        access: run,
        settings,
        resources: resources("reconciler", "128Mi", "1Gi"),
      }),
      ...(webhook ? [webhook] : []),
    ],
    volumes: joined(volumesOf(together(run, parts.webhook ?? {}).mounts), [TMP_VOLUME], settings.volumes),
  };
  return parts.bus ? [statefulSet(site, choices, pod)] : withOwnNats(site, choices, config, pod);
}

/** Replaces the small install's Pod, and is ready once its streams are on the bus that `target` reaches. */
export function growingInstall(
  site: Site,
  choices: Choices,
  config: Config,
  target: Access,
  replicas: number,
): Manifest[] {
  const shared = {
    resources: { requests: { cpu: "10m", memory: "16Mi" }, limits: { memory: "256Mi" } },
    securityContext: RESTRICTED_CONTAINER,
    terminationMessagePolicy: "FallbackToLogsOnError",
  };
  const copy = {
    name: "copy",
    image: choices.image,
    args: ["copy", "--name", site.name, "--from", `nats://${OWN_NATS}`, "--replicas", String(replicas)],
    env: target.env,
    volumeMounts: joined(volumeMountsOf(target.mounts)),
    ...shared,
  };
  // A Pod needs a container that keeps running. This is a server that nobody uses.
  const idle = { name: "copied", image: choices.natsImage, args: ["--addr", "127.0.0.1", "--port", "4223"], ...shared };
  return withOwnNats(site, choices, config, {
    settings: choices.pod("reconciler"),
    needsToken: false,
    graceSeconds: 30,
    initContainers: [copy],
    containers: [idle],
    volumes: volumesOf(target.mounts),
  });
}
