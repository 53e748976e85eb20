import { defineController, kinds } from "kube-reckon";
import { expect, test } from "vitest";
import { z } from "zod";
import { planController } from "../../../libs/core/controller/plan.js";
import { nextStep } from "../../../libs/core/keys/next-step.js";
import { manifestDifferences } from "../../../libs/tooling/manifests/differences.js";
import { accountFor, writerPermissions } from "../../../libs/tooling/manifests/rbac.js";

const settings = z.object({ role: z.string().default("edit") });
const planOf = (...writes) =>
  planController(defineController({ name: "a", settings, for: kinds.ServiceAccount, writes, reconcile() {} }));

test.each([
  [{ kind: kinds.ConfigMap, escalate: true }, /ConfigMap.*`escalate` is for Role and ClusterRole/],
  [{ kind: kinds.RoleBinding, escalate: true }, /a binding takes `bind`/],
  [{ kind: kinds.Role, bind: { roles: true } }, /`bind` is for RoleBinding/],
  [{ kind: kinds.Role, escalate: ["a"] }, /escalate/],
  [{ kind: kinds.Role, escalate: true, verbs: ["delete"] }, /needs "create" or "patch"/],
  [{ kind: kinds.ClusterRoleBinding, bind: { roles: ["a"] } }, /Use `bind.clusterRoles`/],
  [{ kind: kinds.RoleBinding, bind: true }, /bind.*must name the roles/],
  [{ kind: kinds.RoleBinding, bind: {} }, /must name the roles/],
  [{ kind: kinds.RoleBinding, bind: { role: ["a"] } }, /role/],
  [{ kind: kinds.RoleBinding, bind: { roles: "a" } }, /bind.roles.*a list of names/],
  [{ kind: kinds.RoleBinding, bind: { roles: [""] } }, /bind.roles.*name/],
  [{ kind: kinds.RoleBinding, bind: { roles: ["*"] } }, /bind.roles.*true/],
])("a right that would have no effect is refused, case %#", (entry, message) => {
  expect(() => planOf(entry)).toThrow(message);
});

test("a role that may be bound everywhere does not stand in for another in one namespace", () => {
  const plan = planOf(
    { kind: kinds.ClusterRoleBinding, bind: { clusterRoles: ["view"] } },
    { kind: kinds.RoleBinding, namespace: "web", bind: ({ role }) => ({ roles: true, clusterRoles: ["view", role] }) },
  );
  const bindable = accountFor({ name: "a", namespace: "a" }, "writer", writerPermissions(plan)).flatMap(
    ({ metadata: { namespace = "*" }, rules = [] }) =>
      rules
        .filter(({ verbs }) => verbs.includes("bind"))
        .map(({ resources, resourceNames = "*" }) => `${namespace} ${resources} ${resourceNames}`),
  );
  expect(bindable).toEqual(["* clusterroles view", "web clusterroles edit", "web roles *"]);
});

test("a plan shows a new `escalate`, and each name under `bind`", () => {
  const binding = (name) => ({ kind: kinds.RoleBinding, bind: { clusterRoles: [name] } });
  const [old, now] = [
    planOf(kinds.Role, binding("view")),
    planOf({ kind: kinds.Role, escalate: true }, binding("admin")),
  ];
  const [{ fields }] = manifestDifferences([old], [now]);
  expect(fields.map(({ field, before = "", after = "" }) => `${field}: ${before} > ${after}`).sort()).toEqual([
    expect.stringMatching(/clusterroles\S* named admin.*: {2}> bind$/),
    expect.stringMatching(/clusterroles\S* named view.*: bind > $/),
    expect.stringMatching(/roles.*> create, delete, escalate, get, patch$/),
  ]);
});

test("a controller that only patches other kinds gets no right of an owner, and none to delete", () => {
  const rights = writerPermissions(planOf({ kind: kinds.Node, verbs: ["patch"] }));
  expect(rights.filter(({ resource, verb }) => /finalizers|delete nodes/.test(`${verb} ${resource}`))).toEqual([]);
});

test("a refusal that `ctx.flush()` throws gets the advice too, and no other error does", () => {
  const errorOf = (message) => nextStep({ type: "error", message }, undefined, { attempt: 0, conflicts: 0 }).error;
  expect(errorOf("KubeApiError: cannot set an ownerRef on a resource you can't delete")).toContain('Add "delete"');
  expect(errorOf("exceeded quota")).toBe("exceeded quota");
});
