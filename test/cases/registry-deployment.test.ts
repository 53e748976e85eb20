import { testController } from "kube-reckon/testing";
import { expect } from "vitest";
import controller from "../../libs/controllers/registry-deployment/index.js";
import { Registry } from "../../libs/controllers/registry-deployment/registry.js";
import { eachCase, eventOf } from "./load.js";

const asAction = ({ verb, name, body }) =>
  ({
    create: { action: verb, object: body },
    patch: { action: verb, name, patch: body },
    delete: { action: verb, name },
  })[verb];

eachCase("registry-deployment", ["deployment", "status"], async ({ config, objects }, expected) => {
  const { now, deleted, ...settings } = config;
  const registry = objects.find(({ kind }) => kind === "ApicurioRegistry");
  const { name, namespace } = registry.metadata;
  const { before, fire } = eventOf(deleted ? "delete" : "create", registry);
  const others = objects.filter((object) => object !== registry);
  const kit = testController(controller, { objects: [...others, ...before], settings, now, resumed: true });

  fire(kit);
  const run = await kit.step();
  expect(run).toMatchObject({ key: `${namespace}/${name}`, outcome: "done", events: [] });
  const merge = { patchType: "merge", resourceVersion: expect.any(String) };
  expect(run.writes).toMatchObject([
    ...(expected.status ? [{ kind: "ApicurioRegistry", subresource: "status", patchType: "merge" }] : []),
    ...(expected.deployment ? [{ kind: "Deployment", namespace, ...(expected.deployment.patch && merge) }] : []),
  ]);
  expect(run.writes.filter(({ kind }) => kind === "Deployment").map(asAction)[0] ?? null).toEqual(expected.deployment);
  if (expected.status) expect(kit.get(Registry, name, namespace).status).toEqual(expected.status);
});
