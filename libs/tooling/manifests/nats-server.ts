// What the three-node NATS and the small install's have in common.
import type { Choices } from "./choices.js";
import { probes, RESTRICTED_CONTAINER } from "./pod.js";

export const NATS_PORTS = { client: 4222, cluster: 6222, monitor: 8222 } as const;
const [MIB, GIB] = [1024 ** 2, 1024 ** 3];

/** Three capped streams, and room for timers and state. */
const storeBytes = (maxBytes: number): number => 4 * maxBytes + 256 * MIB;

export function storageConfig(maxBytes: number): string {
  return `# A worker reads nothing while its controllers compute, and should not be dropped for that.
write_deadline: "60s"
jetstream {
  sync_interval: $SYNC_INTERVAL
  # NATS 2.9 lacks that setting, and lets it pass only if it is used as a variable. The next line overrides this one.
  store_dir: $sync_interval
  store_dir: "/data"
  max_file_store: ${storeBytes(maxBytes)}
  max_memory_store: ${64 * MIB}
}
`;
}

/** The volume also holds the Raft logs. */
export function claimTemplate({ storageClass }: Choices, maxBytes: number): object {
  const storage = `${Math.ceil((storeBytes(maxBytes) * 1.25) / GIB)}Gi`;
  const spec = { accessModes: ["ReadWriteOnce"], storageClassName: storageClass, resources: { requests: { storage } } };
  return { metadata: { name: "data" }, spec };
}

interface ServerParts {
  readonly configVolume: string;
  readonly syncInterval: string;
  readonly requests: object;
  readonly ports: readonly (keyof typeof NATS_PORTS)[];
  readonly env?: readonly object[];
}

export function natsContainer(choices: Choices, parts: ServerParts): object {
  return {
    name: "nats",
    image: choices.natsImage,
    args: ["--config", "/etc/nats/nats.conf"],
    env: [
      ...(parts.env ?? []),
      { name: "SYNC_INTERVAL", value: `"${choices.syncInterval(parts.syncInterval)}"` },
      { name: "LIMIT_MIB", valueFrom: { resourceFieldRef: { resource: "limits.memory", divisor: "1Mi" } } },
      // As many megabytes as the limit has mebibytes, which is 95% of it.
      { name: "GOMEMLIMIT", value: "$(LIMIT_MIB)000000" },
    ],
    ports: parts.ports.map((name) => ({ name, containerPort: NATS_PORTS[name] })),
    // A node has started once it has caught up, which keeps a rolling restart from taking the quorum.
    ...probes("monitor", {
      startup: "/healthz",
      live: "/healthz?js-enabled-only=true",
      ready: "/healthz?js-server-only=true",
    }),
    resources: choices.resources("nats", { requests: parts.requests, limits: { memory: "1Gi" } }),
    securityContext: RESTRICTED_CONTAINER,
    volumeMounts: [
      { name: parts.configVolume, mountPath: "/etc/nats", readOnly: true },
      { name: "data", mountPath: "/data" },
    ],
  };
}
