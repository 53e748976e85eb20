import { z } from "zod";
import {
  defineController,
  defineWebhook,
  kinds,
  matchesLabels,
  parseQuantity,
  quantitiesEqual,
  refuse,
  type ObjectOf,
  type WatchEvent,
} from "../../sdk/index.js";

type Node = ObjectOf<typeof kinds.Node>;
type Resources = Readonly<Record<string, string>>;

const target = z
  .custom<string | number>(
    (value) => (parseQuantity(value) ?? 0n) > 0n,
    "must be a quantity above zero, such as 16, 1500m or 64Gi",
  )
  .transform(String);

const settings = z.strictObject({
  cpu: target.prefault("100"),
  memory: target.prefault("100Gi"),
  nodeSelector: z.record(z.string(), z.string()).default({ "kubernetes.io/hostname": "gardener-local-control-plane" }),
});
type Settings = z.output<typeof settings>;

/** The targets that this map does not meet, however its quantities are spelled. */
function corrections(resources: Resources | undefined, { cpu, memory }: Settings): Resources {
  const targets = Object.entries({ cpu, memory });
  return Object.fromEntries(targets.filter(([name, value]) => !quantitiesEqual(resources?.[name], value)));
}

function isOnTarget({ status }: Node, targets: Settings): boolean {
  return [status?.capacity, status?.allocatable].every((map) => Object.keys(corrections(map, targets)).length === 0);
}

const anyMap = z.looseObject({}).nullish();
const decodable = z.object({ status: z.object({ capacity: anyMap, allocatable: anyMap }).nullish() });

const inflate = defineWebhook({
  name: "node.local.extensions.gardener.cloud",
  path: "/node",
  settings,
  kind: kinds.Node,
  rules: [{ operations: ["CREATE", "UPDATE"], subresource: "status" }],
  labels: ({ nodeSelector }) => nodeSelector,
  failurePolicy: "Fail",
  matchPolicy: "Exact",
  timeoutSeconds: 1,
  admit(node, ctx) {
    const fault = decodable.safeParse(node).error?.issues[0];
    if (fault) return refuse(`The Node cannot be decoded: ${fault.path.join(".")} is not an object.`, 400);
    if (isOnTarget(node, ctx.settings)) return undefined;
    const corrected = (map: Resources | undefined): Resources => ({ ...map, ...corrections(map, ctx.settings) });
    const { capacity, allocatable } = node.status ?? {};
    return { ...node, status: { ...node.status, capacity: corrected(capacity), allocatable: corrected(allocatable) } };
  },
});

// A predicate and not `labels`, which would hide a queued Node that has since lost its label.
function matchesNodeSelector({ object }: WatchEvent<Node>, { nodeSelector }: Settings): boolean {
  return matchesLabels(nodeSelector, object.metadata.labels);
}

export default defineController({
  name: "node-resources",
  settings,
  for: { kind: kinds.Node, when: matchesNodeSelector },
  writes: [{ kind: kinds.Node, verbs: [], subresources: ["status"] }],
  events: false,
  webhooks: [inflate],
  concurrency: 1,

  reconcile(node, ctx) {
    if (isOnTarget(node, ctx.settings)) return;
    // The kubelet would overwrite numbers written here. An empty patch only makes the API server call the webhook.
    ctx.patch(node, {}, { type: "strategic", subresource: "status", guard: false, force: true });
  },
});
