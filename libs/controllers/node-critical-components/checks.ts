import { matchesLabels, type kinds, type KubeObject, type ObjectOf } from "../../sdk/index.js";
import { shouldRunOn, type DaemonSet, type Node } from "./scheduling.js";

type Pod = ObjectOf<typeof kinds.Pod>;

export const CRITICAL = { "node.gardener.cloud/critical-component": "true" };
const CSI_PREFIX = "node.gardener.cloud/wait-for-csi-node-";

export interface Components {
  /** The critical DaemonSets of the cluster. */
  readonly daemonSets: readonly DaemonSet[];
  /** The critical pods on the Node. */
  readonly pods: readonly Pod[];
  /** Called only if some driver is required. */
  readonly csiNode: () => ObjectOf<typeof kinds.CSINode> | undefined;
}

export interface Obstacle {
  readonly reason: string;
  readonly message: string;
}

const nameOf = ({ metadata }: KubeObject): string => `${metadata.namespace}/${metadata.name}`;

function unscheduledDaemonSets(node: Node, { daemonSets, pods }: Components): string[] {
  const present = new Set(
    pods
      .flatMap(({ metadata }) => metadata.ownerReferences ?? [])
      .filter(({ controller, apiVersion, kind }) => controller && apiVersion === "apps/v1" && kind === "DaemonSet")
      .map(({ uid }) => uid),
  );
  return daemonSets
    .filter((one) => matchesLabels(CRITICAL, one.spec?.template.metadata?.labels) && shouldRunOn(one, node))
    .filter(({ metadata }) => !present.has(metadata.uid))
    .map(nameOf);
}

function unreadyPods({ pods }: Components): string[] {
  const isReady = (pod: Pod): boolean =>
    pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
  return pods.filter((pod) => !isReady(pod)).map(nameOf);
}

function missingDrivers({ pods, csiNode }: Components): string[] {
  const required = pods
    .flatMap(({ metadata }) => Object.entries(metadata.annotations ?? {}))
    .flatMap(([key, driver]) => (key.startsWith(CSI_PREFIX) ? [driver] : []));
  const registered = required.length > 0 ? (csiNode()?.spec?.drivers ?? []) : [];
  return [...new Set(required)].filter((driver) => !registered.some(({ name }) => name === driver));
}

function obstacle(reason: string, heading: string, names: string[]): Obstacle | undefined {
  return names.length > 0 ? { reason, message: `${heading}: ${names.sort().join(", ")}` } : undefined;
}

/** The first check that the Node fails. */
export function firstObstacle(node: Node, components: Components): Obstacle | undefined {
  return (
    obstacle(
      "UnscheduledNodeCriticalDaemonSets",
      "Critical DaemonSets with no Pod on this Node yet",
      unscheduledDaemonSets(node, components),
    ) ??
    obstacle("UnreadyNodeCriticalPods", "Critical Pods that are not ready yet", unreadyPods(components)) ??
    obstacle(
      "UnreadyRequiredCSIDrivers",
      "Required CSI drivers that are not registered yet",
      missingDrivers(components),
    )
  );
}
