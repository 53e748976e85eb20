import { setTimeout as sleep } from "node:timers/promises";
import { controllerOf, defineController, generationChanged, kinds, type Context, type ObjectOf } from "kube-reckon";
import { z } from "zod";
import { NAMESPACE, OWN_FINALIZER, PARENT_LABEL, Widget } from "../kinds.js";

const LONGEST_WAIT_MS = 40;

const childrenOf = (ctx: Context): ObjectOf<typeof kinds.ConfigMap>[] =>
  ctx.list(kinds.ConfigMap, { labels: { [PARENT_LABEL]: ctx.key.name } });

function deleteChildren(_: unknown, ctx: Context): void {
  for (const child of childrenOf(ctx)) ctx.delete(child);
}

/**
 * Copies a Widget's value to its status, a condition and one child. It has no defences of its own: it never requeues,
 * its child has a generated name, and it trusts what it reads.
 */
export default defineController({
  name: "widget",
  settings: z.object({ release: z.int() }),
  for: { kind: Widget, namespace: NAMESPACE, when: generationChanged },
  owns: [{ kind: kinds.ConfigMap, namespace: NAMESPACE }],
  finalizer: { name: OWN_FINALIZER, cleanup: deleteChildren },
  gone: deleteChildren,
  async reconcile(widget, ctx) {
    const { name, uid } = widget.metadata;
    const { value } = widget.spec;
    const children = childrenOf(ctx);
    // The wait gives edits and faults room between the reads and the writes.
    const waitMs = ctx.random() * LONGEST_WAIT_MS;
    await ctx.effect("wait", () => sleep(waitMs));

    const child = children.find((one) => controllerOf(one)?.uid === uid);
    const data = { value: String(value) };
    const metadata = { generateName: `${name}-`, labels: { [PARENT_LABEL]: name } };
    for (const other of children) if (other !== child) ctx.delete(other);
    if (child) ctx.patch(child, { data });
    else ctx.create(kinds.ConfigMap, { metadata, data }, { owner: widget });
    ctx.patch(widget, { status: { value, writtenFor: uid, release: ctx.settings.release } }, { subresource: "status" });
    ctx.setCondition(widget, { type: "Ready", status: "True", reason: "Copied", message: data.value });
  },
});
