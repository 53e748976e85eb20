// Whether the DaemonSet controller would place a pod on a Node.
import type { kinds, ObjectOf } from "../../sdk/index.js";

export type Node = ObjectOf<typeof kinds.Node>;
export type DaemonSet = ObjectOf<typeof kinds.DaemonSet>;

interface Requirement {
  readonly key: string;
  readonly operator: string;
  readonly values?: readonly string[];
}

interface Term {
  readonly matchExpressions?: readonly Requirement[];
  readonly matchFields?: readonly Requirement[];
}

interface Taint {
  readonly key?: string;
  readonly value?: string;
  readonly effect?: string;
}

interface Toleration extends Taint {
  readonly operator?: string;
}

function labelOf({ metadata: { labels = {} } }: Node, key: string): string | undefined {
  return Object.hasOwn(labels, key) ? labels[key] : undefined;
}

function int64(text: string | undefined): bigint | undefined {
  const value = text !== undefined && /^[+-]?\d+$/.test(text) ? BigInt(text) : undefined;
  return value !== undefined && BigInt.asIntN(64, value) === value ? value : undefined;
}

/** A malformed requirement never holds. */
function holds({ operator, values: given }: Requirement, actual: string | undefined): boolean {
  const values = given ?? [];
  switch (operator) {
    case "In":
      return actual !== undefined && values.includes(actual);
    case "NotIn":
      return values.length > 0 && (actual === undefined || !values.includes(actual));
    case "Exists":
      return values.length === 0 && actual !== undefined;
    case "DoesNotExist":
      return values.length === 0 && actual === undefined;
    case "Gt":
    case "Lt": {
      const [value, bound] = [int64(actual), int64(values[0])];
      if (values.length !== 1 || value === undefined || bound === undefined) return false;
      return operator === "Gt" ? value > bound : value < bound;
    }
    default:
      return false;
  }
}

function matches(term: Term, node: Node): boolean {
  const [expressions, fields] = [term.matchExpressions ?? [], term.matchFields ?? []];
  const isAboutName = ({ key, operator, values }: Requirement): boolean =>
    key === "metadata.name" && (operator === "In" || operator === "NotIn") && values?.length === 1;
  return (
    expressions.length + fields.length > 0 &&
    expressions.every((one) => holds(one, labelOf(node, one.key))) &&
    fields.every((one) => isAboutName(one) && holds(one, node.metadata.name))
  );
}

function covers({ key, operator, value, effect }: Toleration, taint: Taint): boolean {
  if ((effect && effect !== taint.effect) || (key && key !== taint.key)) return false;
  return operator === "Exists" || ((operator || "Equal") === "Equal" && (value ?? "") === (taint.value ?? ""));
}

const builtIn = (effect: string, ...names: string[]): Toleration[] =>
  names.map((name) => ({ key: `node.kubernetes.io/${name}`, operator: "Exists", effect }));

const OF_EVERY_DAEMON = [
  ...builtIn("NoExecute", "not-ready", "unreachable"),
  ...builtIn("NoSchedule", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
];
const OF_HOST_NETWORK = builtIn("NoSchedule", "network-unavailable");

export function shouldRunOn(daemonSet: DaemonSet, node: Node): boolean {
  const pod = daemonSet.spec?.template.spec;
  const required = pod?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  const tolerations = [...(pod?.tolerations ?? []), ...OF_EVERY_DAEMON, ...(pod?.hostNetwork ? OF_HOST_NETWORK : [])];
  return (
    (!pod?.nodeName || pod.nodeName === node.metadata.name) &&
    Object.entries(pod?.nodeSelector ?? {}).every(([key, value]) => labelOf(node, key) === value) &&
    (!required || (required.nodeSelectorTerms ?? []).some((term) => matches(term, node))) &&
    (node.spec?.taints ?? [])
      .filter(({ effect }) => effect === "NoSchedule" || effect === "NoExecute")
      .every((taint) => tolerations.some((toleration) => covers(toleration, taint)))
  );
}
