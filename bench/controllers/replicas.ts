import { defineController, kinds } from "kube-reckon";

/**
 * Keeps as many Pods as each ReplicaSet asks for, and says in its status how many there are. It records no Events: under
 * load Go sends few of its own, and Reckon would send every one.
 */
export default defineController({
  name: "replicas",
  for: kinds.ReplicaSet,
  owns: [kinds.Pod],
  reconcile(set, ctx) {
    const { replicas: wanted = 1, template } = set.spec ?? {};
    const pods = ctx.list(kinds.Pod, { owner: set }).filter(({ metadata }) => !metadata.deletionTimestamp);

    const metadata = { generateName: `${set.metadata.name}-`, labels: template?.metadata?.labels };
    for (let count = pods.length; count < wanted; count++)
      ctx.create(kinds.Pod, { metadata, spec: template?.spec }, { owner: set });
    for (const pod of pods.slice(wanted)) ctx.delete(pod);

    const status = { replicas: pods.length, observedGeneration: set.metadata.generation };
    ctx.patch(set, { status }, { subresource: "status" });
  },
});
