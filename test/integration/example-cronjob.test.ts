// examples/cronjob on real servers, with its conversion webhook and the rights that `reckon manifests` gives it.
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../libs/runtime/config/config.js";
import { accountFor, watcherPermissions, writerPermissions } from "../../libs/tooling/manifests/rbac.js";
import { readManifests } from "../../libs/tooling/stack/index.js";
import { installationOn, useStack } from "../support/installation.js";

const EXAMPLE = resolve(import.meta.dirname, "../../examples/cronjob");
const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";
const stack = useStack({
  kube: { apiServerFlags: ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"] },
});

test("a CronJob that is created as v2 reads as v1, and gets its Job", async () => {
  const { api, request } = stack.kube;
  const { configure, launch, run } = installationOn(stack);
  const { name, plans } = await loadConfig(configure({ controllers: [{ use: join(EXAMPLE, "controller.ts") }] }));
  const rights = [...plans.flatMap(watcherPermissions), ...plans.flatMap(writerPermissions)];
  await api.apply(accountFor({ name, namespace: "default" }, "all", rights));
  const KUBECONFIG = stack.kube.kubeconfigFor({
    token: await stack.kube.serviceAccountToken("default", `${name}-all`),
  });

  // A client-side `kubectl apply` keeps the whole CRD in an annotation, and the server takes 256 KiB of those.
  const [crd] = await readManifests((await run("manifests", "--crds-only")).stdout);
  await api.apply({ ...crd, metadata: { ...crd.metadata, annotations: { [LAST_APPLIED]: JSON.stringify(crd) } } });
  const services = [launch("webhook", { args: ["--tls-port", "0"] }), launch("run", { env: { KUBECONFIG } })];
  await Promise.all(services.map((service) => service.ready()));

  const [sample] = await readManifests(join(EXAMPLE, "sample.yaml"));
  const post = async (object) =>
    (await request("POST", "/apis/batch.example.com/v2/namespaces/default/cronjobs?fieldValidation=Strict", object))
      .body;
  const withPod = (spec) => ({ ...sample, spec: { ...sample.spec, jobTemplate: { spec: { template: { spec } } } } });
  expect((await post(withPod({ containers: [], nodeSelecter: {} }))).message).toMatch(/unknown field .*nodeSelecter/);
  expect((await post(withPod({ containers: [] }))).message).toContain("restartPolicy to Never or OnFailure");
  expect((await post({ ...sample, metadata: { name: "a".repeat(53) } })).message).toContain("at most 52 characters");

  const { jobTemplate } = sample.spec;
  const schedule = { minute: "0", hour: "0", dayOfMonth: "1", month: "jan" };
  await api.create({ ...sample, spec: { schedule, jobTemplate, suspend: true } });
  const v1 = { ...sample, apiVersion: "batch.example.com/v1" };
  expect((await api.get(v1)).spec).toMatchObject({ schedule: "0 0 1 jan *", jobTemplate });

  // It last ran long ago, so a Job is owed as soon as it resumes.
  await api.patch(v1, { status: { lastScheduleTime: "2020-01-01T00:00:00Z" } }, { subresource: "status" });
  await api.patch(sample, { spec: { suspend: false } });
  await expect.poll(async () => (await api.get(sample)).status?.active).toHaveLength(1);
  const { status } = await api.get(sample);
  expect(await api.list("batch/v1", "Job")).toMatchObject([
    {
      metadata: {
        name: status.active[0].name,
        annotations: { "batch.example.com/scheduled-at": status.lastScheduleTime },
      },
      spec: { template: { spec: { containers: [{ command: ["date"], resources: { limits: { cpu: "1" } } }] } } },
    },
  ]);
});
