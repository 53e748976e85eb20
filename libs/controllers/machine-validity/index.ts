import { z } from "zod";
import { defineController, jsonEqual, type WatchEvent } from "../../sdk/index.js";
import { conditionsWithVerdict } from "./conditions.js";
import { Cluster, Machine, MachineSet } from "./kinds.js";
import { problemLines } from "./problems.js";

const THE_CLUSTER = { name: "cluster" };
const NAMESPACE = "openshift-machine-api";

const settings = z
  .strictObject({
    role: z.enum(["master", "worker"]).default("master"),
    operatorVersion: z.string().min(1, "must not be empty").optional(),
    developmentMode: z.boolean().default(false),
  })
  .refine(({ role, operatorVersion }) => role !== "master" || operatorVersion !== undefined, {
    path: ["operatorVersion"],
    error: "is missing. Give the version to write to the Cluster's status, or set role to worker",
  });

function theClusterAppearedOrItsSpecChanged(event: WatchEvent<Cluster>): boolean {
  if (event.object.metadata.name !== THE_CLUSTER.name) return false;
  return event.type === "create" || (event.type === "update" && !jsonEqual(event.old.spec, event.object.spec));
}

export default defineController({
  name: "machine-validity",
  settings,
  for: { kind: Cluster, when: theClusterAppearedOrItsSpecChanged },
  watches: [
    { kind: Machine, namespace: NAMESPACE, map: () => THE_CLUSTER },
    { kind: MachineSet, namespace: NAMESPACE, map: () => THE_CLUSTER },
  ],
  writes: [{ kind: Cluster, verbs: [], subresources: ["status"] }],
  events: false,

  reconcile(cluster, ctx) {
    if (ctx.key.name !== THE_CLUSTER.name) return;
    if (cluster.spec?.operatorflags?.["aro.machine.enabled"]?.toLowerCase() !== "true") return;
    const { role, operatorVersion, developmentMode } = ctx.settings;
    const problems = problemLines(ctx.list(Machine), ctx.list(MachineSet), developmentMode);
    const conditions = conditionsWithVerdict(cluster.status?.conditions, problems, ctx.now());
    const status = role === "master" ? { conditions, operatorVersion } : { conditions };
    ctx.patch(cluster, { status }, { subresource: "status" });
  },

  gone(_, { key }) {
    if (key.name === THE_CLUSTER.name) throw new Error(`There is no Cluster named "${key.name}" to report on.`);
  },
});
