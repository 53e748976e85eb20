import { kinds } from "kube-reckon";
import { expect, test } from "vitest";
import { KubeClient } from "../../libs/cluster/client.js";
import { WRITE_RULES_1 } from "../../libs/inspect/replay/write-rules-1.js";
import { useStack } from "../support/installation.js";
import { deployment, PARENT_CRD, parentsOn } from "../support/parents.js";

const stack = useStack({ kube: { crds: [PARENT_CRD] } });

test("a child with the first release's digest is written once, and its Pod template stays", async () => {
  const parents = await parentsOn(stack, { owns: ["Deployment"] });
  const draft = deployment("web", { volumes: [{ name: "tmp", emptyDir: { sizeLimit: "1024Mi" } }] });
  const { apiVersion, kind, metadata } = await parents.put("a", { apply: [draft] });
  const owner = { apiVersion, kind, name: "a", uid: metadata.uid, controller: true, blockOwnerDeletion: true };
  const child = parents.here({ ...draft, metadata: { ...draft.metadata, ownerReferences: [owner] } });
  const before = await new KubeClient("default", { kubeconfig: stack.kube.kubeconfig }).call({
    verb: "patch",
    resource: { ...kinds.Deployment, ...child.metadata },
    contentType: "application/apply-patch+yaml",
    query: { fieldManager: "reckon/parent" },
    body: WRITE_RULES_1.withDigest(kinds.Deployment, child, { controller: "parent" }),
  });

  await parents.start("run");
  await parents.poke("a", 3);
  const after = await parents.get(draft);
  expect(parents.writes()).toHaveLength(1);
  expect(after.spec).toEqual(before.spec);
  expect(Object.keys(after.metadata.annotations)).toEqual(Object.keys(before.metadata.annotations));
  expect(after.metadata.annotations).not.toEqual(before.metadata.annotations);
});
