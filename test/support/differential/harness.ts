// The real engine and the real writer on a real API server, with no bus between them, so that each step is exact.
import { defineController, kinds } from "kube-reckon";
import { KubeClient } from "../../../libs/cluster/client.js";
import { ApiError } from "../../../libs/cluster/errors.js";
import { takeManagedFields } from "../../../libs/cluster/managed-fields.js";
import { planController } from "../../../libs/core/controller/plan.js";
import { Run } from "../../../libs/core/run/run.js";
import { Store } from "../../../libs/core/view/store.js";
import { ReceiptStore } from "../../../libs/core/writes/receipts.js";
import { quietLog } from "../../../libs/inspect/replay/quiet-log.js";
import { applyDecision } from "../../../services/writer/apply-decision.js";
import { callFor } from "../../../services/writer/requests.js";

export const MANAGER = "reckon/exact";

/** What two answers must agree on. Some kinds raise their generation whenever they are sent an empty list. */
export function content(object) {
  const { managedFields, resourceVersion, generation, ...metadata } = object.metadata;
  return { ...object, metadata };
}

export function harnessFor(
  kube,
  kind,
  name: string,
  client = new KubeClient("default", { kubeconfig: kube.kubeconfig }),
) {
  const resource = { ...kind, namespace: "default", name };
  /** `undefined` if the server refuses. */
  const ask = (call) =>
    client
      .call({ resource, ...call })
      .catch((error) => (error instanceof ApiError ? undefined : Promise.reject(error)));
  const get = () => ask({ verb: "get" });
  let [receipts, act] = [new ReceiptStore(), undefined];
  const plan = planController(
    defineController({ name: "exact", for: kinds.Node, owns: [kind], reconcile: (_, ctx) => act(ctx) }),
  );

  async function decide(live, write, options) {
    const [own, children] = [new Store(), new Store()];
    own.set("n", {
      seq: 1,
      object: { apiVersion: "v1", kind: "Node", metadata: { name: "n", uid: "u", resourceVersion: "1" } },
    });
    const object = structuredClone(live);
    if (object) children.set(`default/${name}`, { seq: 1, object, applied: takeManagedFields(object).applied });
    act = (ctx) => write(ctx, object, options);
    const view = (source) => (source.kind === "Node" ? own : children);
    const run = new Run(plan, {
      key: "n",
      attempt: 0,
      seed: 1,
      startedAtMs: 0,
      overlay: [],
      log: quietLog,
      nowMs: () => 0,
      view,
      receipts,
    });
    const { writes, outcome, error } = await run.start().report;
    if (outcome.type !== "done") throw error;
    return { run, writes };
  }

  return {
    get,
    ask,
    /** As after a restart of the worker. */
    forget: () => void (receipts = new ReceiptStore()),
    /** The write that `force` gives, and what the server would make of it. */
    async oracle(live, write) {
      const [forced] = (await decide(live, write, { force: true })).writes;
      const call = callFor(forced, {}, MANAGER);
      return { write: forced, expected: await ask({ ...call, query: { ...call.query, dryRun: "All" } }) };
    },
    /** One run on this state. Says whether it sent a request. */
    async run(live, write) {
      const { run, writes } = await decide(live, write, {});
      if (writes.length === 0) return false;
      const access = { client, plan, signal: new AbortController().signal, beforeSend() {} };
      run.answered(await applyDecision(access, { run: "r", part: 0, key: "n", token: "", writes }, false));
      return true;
    },
  };
}
