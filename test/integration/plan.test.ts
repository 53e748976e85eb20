// Plans a deploy, really makes it, and compares. PLAN_SEED and PLAN_ROUNDS choose other changes, or more of them.
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { StorageServer } from "../../examples/buckets/server.js";
import { generateKey } from "../../libs/bus/keyring.js";
import { isServerDefault } from "../../libs/cluster/memory/server-defaults.js";
import { seededRandom } from "../../libs/core/run/random.js";
import { diffObjects } from "../../libs/inspect/history/diff.js";
import { generalised } from "../../libs/inspect/plan/alike.js";
import { readManifests } from "../../libs/tooling/stack/index.js";
import { idle } from "../support/idle.js";
import { installationOn, runReckon, useStack } from "../support/installation.js";
import { EDITS } from "../support/planned-edits.js";
import * as make from "../unit/controllers/objects.js";

const root = resolve(import.meta.dirname, "../..");
const stack = useStack({ kube: { crds: join(root, "deploy/crds") } });
const [SEED, ROUNDS] = [Number(process.env.PLAN_SEED ?? 1), Number(process.env.PLAN_ROUNDS ?? 2)];

const KINDS = [
  ...["ConfigMap", "Secret", "Service", "Node"].map((kind) => ["v1", kind]),
  ...["Website", "Bucket", "SecretReplication"].map((kind) => ["example.com/v1", kind]),
  ["apps/v1", "Deployment"],
  ["batch/v1", "Job"],
  ["batch.example.com/v1", "CronJob"],
  ["monitoring.example.com/v1", "Probe"],
  ["aro.openshift.io/v1alpha1", "Cluster"],
  ["core.gardener.cloud/v1beta1", "Shoot"],
  ["registry.apicur.io/v1", "ApicurioRegistry"],
];

const idOf = (kind, { namespace = "", name }) => `${kind} ${namespace}/${name}`;

async function everything() {
  const lists = await Promise.all(
    KINDS.map(async ([apiVersion, kind]) =>
      (await stack.kube.api.list(apiVersion, kind)).map((one) => ({ ...one, apiVersion, kind })),
    ),
  );
  const objects = lists.flat().filter(({ metadata }) => !metadata.namespace?.startsWith("kube-"));
  return new Map(
    objects.map(({ metadata: { managedFields, ...metadata }, ...rest }) => [
      idOf(rest.kind, metadata),
      { ...rest, metadata },
    ]),
  );
}

/** The plan masks more than a plain diff does, and its clock and its UIDs are its own. */
function comparable({ field, before, after }, isMasked) {
  return generalised(
    isMasked ? `${field} (masked)` : `${field}: ${JSON.stringify(before)} → ${JSON.stringify(after)}`,
    [],
  );
}

function actionBetween(old, now, fields) {
  if (!old || !now) return old ? "delete" : now && "create";
  if (old.metadata.uid !== now.metadata.uid) return "replace";
  return fields.length > 0 ? "update" : undefined;
}

/** What the plan and the cluster disagree on, beyond what docs/plan.md allows. */
function disagreements(report, before, after) {
  const planned = new Map(
    report.changes.flatMap(({ objects, ...group }) =>
      objects.map((one) => [idOf(group.kind, one), { ...group, ...one }]),
    ),
  );
  const unanswered = report.unanswered.flatMap(({ objects }) => objects);
  const problems = [];
  for (const id of new Set([...before.keys(), ...after.keys(), ...planned.keys()])) {
    const [old, now, change] = [before.get(id), after.get(id), planned.get(id)];
    const family = [(now ?? old)?.metadata, ...((now ?? old)?.metadata.ownerReferences ?? [])];
    const real = now ? diffObjects(old, now) : [];
    const [action, expected] = [actionBetween(old, now, real), change?.later || change?.undone ? undefined : change];
    // An unanswered key goes on from where the plan stopped, and reports that in its status.
    const goesOn = unanswered.some(({ name }) => family.some((one) => one?.name === name));
    if (action !== expected?.action && !goesOn)
      problems.push(`${id}: planned ${expected?.action}, and saw ${action} ${JSON.stringify(real)}`);
    if (!expected) continue;
    if (goesOn) expected.fields = expected.fields.filter(({ field }) => !field.startsWith("status."));
    const masked = new Set(expected.fields.flatMap(({ field, masked }) => (masked ? field : [])));
    const told = (one) => comparable(one, masked.has(one.field));
    const [wanted, seen] = [expected.fields.map(told), real.map(told)];
    const isDefault = ({ field, before, after }) =>
      before === undefined && isServerDefault(now, field.split(".").at(-1), after);
    problems.push(...wanted.filter((one) => !seen.includes(one)).map((one) => `${id}: planned, and not seen: ${one}`));
    if (action === "update" && !goesOn)
      problems.push(
        ...real
          .filter((one) => !wanted.includes(told(one)) && !isDefault(one))
          .map((one) => `${id}: not planned: ${told(one)}`),
      );
  }
  return problems;
}

async function populate() {
  const { api } = stack.kube;
  const named = (apiVersion, kind, name, rest, metadata = {}) => ({
    apiVersion,
    kind,
    metadata: { name, ...metadata },
    ...rest,
  });
  const [cron] = await readManifests(join(root, "examples/cronjob/sample.yaml"));
  await api.apply([
    named("v1", "Namespace", "openshift-machine-api"),
    ...[make.cluster(), ...make.masters, make.machineSet("pool", 1), make.machine("worker", "worker")],
    ...[0, 1].flatMap((index) => [
      make.criticalPod(`agent-${index}`, `new-${index}`, false),
      make.node(`new-${index}`, { taints: [make.TAINT] }),
      make.shoot(`shoot-${index}`),
      named("example.com/v1", "Website", `site-${index}`, { spec: { html: `<p>${index}</p>` } }),
      named("example.com/v1", "Bucket", `bucket-${index}`, { spec: { gigabytes: 1 + index } }),
      named("v1", "ConfigMap", `web-${index}`, {}, { labels: { web: "true" } }),
    ]),
    make.node("dev", { labels: make.DEV_NODE, status: { capacity: { cpu: "4" } } }),
    make.registry("mem"),
    make.registry("sql", {}, { persistence: "sql" }),
    join(root, "examples/replicator/sample.yaml"),
  ]);
  const yearly = {
    ...cron,
    apiVersion: "batch.example.com/v1",
    spec: { schedule: "0 0 1 1 *", jobTemplate: cron.spec.jobTemplate },
  };
  await api.apply(yearly);
  await api.patch(yearly, { status: { lastScheduleTime: "2020-01-01T00:00:00Z" } }, { subresource: "status" });
}

test(
  "each built-in and example, under seeded changes, writes what was planned",
  { timeout: 120_000 + ROUNDS * 60_000 },
  async () => {
    const { api } = stack.kube;
    const server = await new StorageServer({ perSecond: 1000, burst: 1000, concurrency: 100 }).listen();
    onTestFinished(() => server.close());
    const site = installationOn({ env: { ...stack.env, RECKON_KEY: generateKey() } });
    const random = seededRandom(SEED);
    const firstEdits = Object.values(EDITS).map(({ edits }) => Math.floor(random() * edits.length));

    /** Round 0 has no change. */
    function configure(round) {
      const controllers = Object.entries(EDITS).map(([name, { folder, main, settings, edits }], index) => {
        const edit = round > 0 ? edits[(firstEdits[index] + round) % edits.length] : {};
        const [copy, [from = "", to = ""]] = [join(site.dir, `${round}`, name), Array.isArray(edit) ? edit : []];
        cpSync(folder, copy, { recursive: true });
        const texts = readdirSync(copy).map((file) => [join(copy, file), readFileSync(join(copy, file), "utf8")]);
        expect(
          texts.some(([, text]) => text.includes(from)),
          from,
        ).toBe(true);
        for (const [file, text] of texts)
          writeFileSync(file, text.replace("../../sdk/index.js", "kube-reckon").replace(from, to));
        const own = name === "buckets" ? { url: server.url, perSecond: 1000 } : settings;
        return { use: join(copy, main), settings: { ...own, ...(!Array.isArray(edit) && edit) } };
      });
      return site.configure({ controllers }, `${round}.yaml`);
    }

    const configs = [configure(0)];
    await api.apply((await site.run("manifests", "--crds-only", "--config", configs[0])).stdout);
    await api.apply(join(root, "examples/buckets/probe-crd.yaml"));
    await populate();
    let services = [];
    async function deploy(config) {
      await Promise.all(services.map((service) => service.stop()));
      const webhook = site.launch("webhook", { config, args: ["--tls-port", "0"] });
      await webhook.ready();
      // The API server takes a moment to use a new registration. No controller sees a dry run.
      const probe = async () =>
        (
          await stack.kube.request("PATCH", "/api/v1/nodes/dev/status?dryRun=All", {
            status: { capacity: { cpu: "3" } },
          })
        ).body;
      await expect.poll(async () => (await probe()).status?.capacity?.cpu ?? "3").not.toBe("3");
      services = [site.launch("run", { config }), webhook];
      await services[0].ready();
      await expect.poll(() => services[0].metric("reckon_owned_partitions")).toBe(32 * Object.keys(EDITS).length);
      await idle(site);
    }
    await deploy(configs[0]);
    await api.patch(
      { apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "web-0" } },
      { spec: { template: { metadata: { annotations: { theirs: "x" } } } } },
    );
    await idle(site);

    // At rest there is nothing to do, and CI can see that without the key or the bus.
    const exported = join(site.dir, "history.jsonl");
    expect(await site.run("export", exported, "--stand-ins", "--config", configs[0])).toMatchObject({ code: 0 });
    // Every Shoot runs its flow at a start, which no plan can answer.
    const others = Object.keys(EDITS).flatMap((name) => (name === "shoot-schedule" ? [] : ["--controller", name]));
    const atRest = await runReckon([
      "plan",
      "--config",
      configs[0],
      "--base",
      configs[0],
      "--from",
      exported,
      ...others,
    ]);
    expect([atRest.code, atRest.stdout]).toEqual([0, expect.stringContaining("No changes")]);
    const secrets = (await api.list("v1", "Secret")).flatMap(({ data = {} }) => Object.values(data));
    const text = readFileSync(exported, "utf8");
    expect(secrets.length).toBeGreaterThan(3);
    expect(text).not.toMatch(/^\[[^{]*"\]$|wideSeed/m);
    expect(secrets.flatMap((one) => [one, atob(one)]).filter((one) => text.includes(one))).toEqual([]);

    const changed = new Set();
    for (let round = 1; round <= ROUNDS; round++) {
      configs.push(configure(round));
      const [before, calls] = [await everything(), server.stats.calls];
      const { stdout, stderr, code } = await site.run("plan", "--config", configs[round], "--json");
      expect([code, stderr, server.stats.calls]).toEqual([1, expect.not.stringContaining("reckon:"), calls]);
      const report = JSON.parse(stdout);
      expect(report).toMatchObject({ failing: [], neverSettling: [], gaps: [], counts: { write: 0 } });
      expect(await everything()).toEqual(before);
      for (const { controller } of [...report.changes, ...report.unanswered]) changed.add(controller);

      await deploy(configs[round]);
      const after = await everything();
      if (process.env.PLAN_ROUNDS)
        console.log(
          round,
          report.counts,
          report.unanswered.map(({ reason }) => reason),
        );
      expect(disagreements(report, before, after)).toEqual([]);
    }
    expect([...changed].sort()).toEqual(Object.keys(EDITS).sort());
  },
);
