// The generated roles, on an API server that checks the right to set an owner reference.
import { resolve } from "node:path";
import { expect, test } from "vitest";
import { planController } from "../../libs/core/controller/plan.js";
import { crdsFor } from "../../libs/tooling/manifests/crds.js";
import { accountFor, watcherPermissions, writerPermissions } from "../../libs/tooling/manifests/rbac.js";
import scaffolded from "../../libs/tooling/scaffold/assets/src/controller.js";
import { controllers } from "../fixtures/rights.js";
import { installationOn, useStack } from "../support/installation.js";

const stack = useStack({
  kube: { apiServerFlags: ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"] },
});
const path = (relative) => resolve(import.meta.dirname, "../..", relative);
const RBAC = "rbac.authorization.k8s.io/v1";
const ref = (kind, name, apiVersion = "example.com/v1") => ({ apiVersion, kind, metadata: { name } });
const plansOf = (declared) => [scaffolded, ...Object.values(controllers(declared))].map((one) => planController(one));

test("each refusal names what to declare, and the roles then allow that and no more", async () => {
  const { api } = stack.kube;
  const site = installationOn(stack);
  const account = { name: site.name, namespace: "default" };
  const grant = (plans) =>
    api.apply(accountFor(account, "all", [...plans.flatMap(watcherPermissions), ...plans.flatMap(writerPermissions)]));
  await stack.kube.installCrds(crdsFor({ plans: plansOf(true) }));
  await grant(plansOf(false));
  await api.apply([
    ...["Granter", "Adopter", "Keeper", "Nester", "Shelver"].map((kind) => ref(kind, "one")),
    ...[ref("Binder", "reader"), ref("Binder", "cluster-admin")],
    ...[ref("Pet", "stray"), ref("Plant", "stray"), ref("Shelf", "top")],
    { ...ref("Website", "hello"), spec: { html: "Hi" } },
    { ...ref("ClusterRole", "reader", RBAC), rules: [{ apiGroups: [""], resources: ["pods"], verbs: ["list"] }] },
  ]);

  const fixture = JSON.stringify(path("test/fixtures/rights.ts"));
  const modules = Object.keys(controllers(true)).map((name) =>
    site.file(`${name}.js`, `import { controllers } from ${fixture}; export default controllers(true).${name};`),
  );
  site.configure({
    controllers: [path("libs/tooling/scaffold/assets/src/controller.ts"), ...modules].map((use) => ({ use })),
  });
  const token = await stack.kube.serviceAccountToken("default", `${site.name}-all`);
  await site.launch("run", { env: { KUBECONFIG: stack.kube.kubeconfigFor({ token }) } }).ready();

  const owned = (object, kind) =>
    expect.poll(async () => (await api.get(object))?.metadata.ownerReferences).toMatchObject([{ kind }]);
  const fails = (controller, name, advice) =>
    expect.poll(async () => (await site.recorded.timer(controller, `default/${name}`))?.error).toMatch(advice);
  await owned(ref("ConfigMap", "hello", "v1"), "Website");
  await expect.poll(async () => (await api.get(ref("Website", "hello"))).status?.conditions).toHaveLength(1);
  await owned(ref("Pet", "stray"), "Adopter");
  await owned(ref("LimitRange", "one", "v1"), "ServiceAccount");
  await fails("granter", "one", /`escalate: true`[^]*not currently held/);
  await fails("binder", "reader", /`bind`[^]*not currently held/);
  await fails("keeper", "one", /"delete"[^]*cannot set an ownerRef/);
  await fails("shelver", "one", /"finalizers"[^]*cannot set blockOwnerDeletion/);

  await grant(plansOf(true));
  await owned(ref("Role", "one", RBAC), "Granter");
  await owned(ref("RoleBinding", "reader", RBAC), "Binder");
  await owned(ref("Plant", "stray"), "Keeper");
  await owned(ref("ResourceQuota", "one", "v1"), "Shelf");

  const asAccount = async (verb, resource, name?) => {
    const group = resource === "websites" ? "example.com" : "rbac.authorization.k8s.io";
    const resourceAttributes = { verb, group, resource, name, namespace: "default" };
    const spec = { user: `system:serviceaccount:default:${site.name}-all`, resourceAttributes };
    const review = { apiVersion: "authorization.k8s.io/v1", kind: "SubjectAccessReview", metadata: {}, spec };
    return (await api.create(review)).status.allowed;
  };
  const forbidden = [
    ["bind", "clusterroles", "cluster-admin"],
    ["create", "websites"],
    ["delete", "websites"],
  ];
  expect(await Promise.all(forbidden.map((one) => asAccount(...one)))).toEqual([false, false, false]);
  expect(await asAccount("bind", "clusterroles", "reader")).toBe(true);
  expect(await api.get(ref("RoleBinding", "cluster-admin", RBAC))).toBeUndefined();
});
