import type { KubeObject } from "../../sdk/object.js";
import type { Plan } from "../controller/plan.js";
import { rosterNamed } from "../view/standing.js";
import { ownerOf } from "../writes/remote-owner.js";
import type { RunContext } from "./run-context.js";

const MOST_NAMED = 3;

function survey(
  plan: Plan,
  { clusters, reader }: RunContext,
  owner: KubeObject,
): { children: KubeObject[]; down: string[] } {
  const [children, down] = [new Map<string, KubeObject>(), new Set<string>()];
  for (const { role, kind, remote } of plan.inputs) {
    if (role !== "owns") continue;
    const roster = rosterNamed(plan, remote);
    for (const { name: cluster, reason } of roster ? clusters.all(roster) : [{ name: undefined, reason: undefined }]) {
      if (cluster === owner.metadata.cluster) continue;
      // Its last known state may lack a child that was made just before it failed.
      if (reason !== undefined) down.add(`cluster "${cluster}"`);
      // A child that fails its kind's schema must go too.
      const anyShape = { ...kind, spec: undefined, status: undefined };
      for (const child of reason === undefined ? reader.list(anyShape, { owner }, { cluster }) : [])
        if (ownerOf(child)?.remote) children.set(`${cluster} ${child.metadata.uid}`, child);
    }
  }
  return { children: [...children.values()], down: [...down] };
}

/** Deletes a deleted owner's children in other clusters. Gives what it still waits for, if anything. */
export async function removeRemoteChildren(
  plan: Plan,
  context: RunContext,
  owner: KubeObject,
): Promise<string | undefined> {
  const { ctx } = context;
  for (const child of survey(plan, context, owner).children) ctx.delete(child, { guard: false });
  await ctx.flush();
  const { children, down } = survey(plan, context, owner);
  const left = [
    ...down.map((cluster) => `${cluster}, which is not ready`),
    ...children.map(({ kind, metadata }) => `${kind} ${metadata.name} in "${metadata.cluster ?? plan.cluster}"`),
  ];
  const more = left.length > MOST_NAMED ? `; and ${left.length - MOST_NAMED} more` : "";
  return left.length > 0 ? `Its deletion waits for ${left.slice(0, MOST_NAMED).join("; ")}${more}.` : undefined;
}
