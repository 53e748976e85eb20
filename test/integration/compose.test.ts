// docker-compose.yml's own commands, environment, volumes, order and health checks, run as processes.
import { mkdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";
import { expect, onTestFailed, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import {
  findPrograms,
  RECKON_MAIN,
  scratchFolder,
  SERVER_PROGRAMS,
  startProcess,
  waitFor,
} from "../../libs/tooling/stack/index.js";
import { createKubeApi } from "../../libs/tooling/stack/kube-api.js";
import { connectToKube } from "../../libs/tooling/stack/kube-request.js";
import { expectBuiltInsToConverge } from "../support/built-ins.js";
import { freePortsFor, relocator } from "../support/relocation.js";

const root = resolve(import.meta.dirname, "../..");
const withDefaults = (text) => text.replace(/\$\$|\$\{\w+:-([^}]*)\}/g, (_, fallback) => fallback ?? "$");
const { services } = parse(withDefaults(readFileSync(join(root, "docker-compose.yml"), "utf8")), { merge: true });

test("images are pinned, ports are on loopback, and the reconciler can be scaled and has no cluster access", () => {
  for (const { image, build, ports = [] } of Object.values(services)) {
    expect(image ?? build.args.BASE_IMAGE).toMatch(/:v?\d+\.\d+\.\d+/);
    for (const port of ports) expect(port).toMatch(/^127\.0\.0\.1:/);
  }
  const { reconciler } = services;
  expect(readFileSync(join(root, "Dockerfile"), "utf8")).toContain(`BASE_IMAGE=${reconciler.build.args.BASE_IMAGE}\n`);
  expect([reconciler.deploy.replicas, reconciler.ports, reconciler.container_name]).toEqual([2, undefined, undefined]);
  expect(JSON.stringify([reconciler.environment, reconciler.volumes])).not.toMatch(/KUBECONFIG|access|pki/);
});

test("every mount of the host has an SELinux label, and no argument of a health check has a space", () => {
  const mounts = Object.values(services).flatMap(({ volumes = [] }) => volumes.filter((one) => /^[./]/.test(one)));
  expect(mounts.length).toBeGreaterThan(0);
  for (const mount of mounts) expect(mount).toMatch(/[:,]z$/);
  expect(
    Object.values(services)
      .flatMap(({ healthcheck }) => healthcheck?.test ?? [])
      .join(""),
  ).not.toContain(" ");
});

/** `docker compose up --wait`. Each volume is a folder, and so is deploy/compose. */
async function up(dir) {
  const programs = await findPrograms(SERVER_PROGRAMS);
  const shared = await freePortsFor([2379, 2380, 6443, 4222, 8222, 8081, 8083, 8084, 8085, 9443]);
  const hostnames = new RegExp(`(?<=//)(${Object.keys(services).join("|")})(?=:)`, "g");
  const children = [];
  onTestFailed(() => children.forEach(([name, child]) => console.log(`--- ${name}\n${child.tail(15)}`)));
  onTestFinished(() => Promise.all(children.map(([, child]) => child.kill())));
  mkdirSync(join(dir, "bin"));
  symlinkSync(join(root, "examples"), join(dir, "examples"));
  const folders = { "./deploy/built-ins": join(root, "deploy/built-ins"), project: join(dir, "deploy/project") };
  symlinkSync(RECKON_MAIN, join(dir, "bin/reckon"));
  const PATH = [join(dir, "bin"), dirname(process.execPath), process.env.PATH].join(delimiter);

  async function run(name) {
    const { entrypoint = ["reckon"], command, environment = {}, volumes = [], healthcheck, restart } = services[name];
    const mounts = { "/app": root };
    for (const [source, target] of volumes.map((volume) => volume.split(":"))) {
      mounts[target] = folders[source] ?? join(dir, source);
      mkdirSync(mounts[target], { recursive: true });
    }
    const move = relocator(mounts, { ...shared, ...(await freePortsFor([8082])) });
    const relocate = (text) => move(text.replace(hostnames, "127.0.0.1"));
    const own = Object.fromEntries(Object.entries(environment).map(([variable, value]) => [variable, relocate(value)]));
    const env = {
      PATH,
      HOME: dir,
      KUBECONFIG: undefined,
      KUBERNETES_SERVICE_HOST: undefined,
      NATS_URL: undefined,
      ...own,
    };
    // The local stack's NATS may be too old for the settings of nats.conf. test/containers runs those.
    const portable = command.map((word) => (word.endsWith("/nats.conf") ? "--jetstream" : word));
    const [program, ...args] = [...entrypoint, ...portable].map(relocate);
    const child = startProcess(programs[program] ?? program, args, { env });
    children.push([name, child]);
    if (!restart) return expect((await child.exited).code, name).toBe(0);
    if (!healthcheck) return;

    const [, checker, ...check] = healthcheck.test.map(relocate);
    // This machine may lack wget and etcdctl, so the address is asked directly. That is also the cheaper wait.
    const url = check.join(" ").match(/http:\S+/)[0] + (checker === "etcdctl" ? "/health" : "");
    await waitFor(`${name} to be healthy`, async () => (await fetch(url)).ok);
    if (checker === "node") expect((await startProcess(checker, check, { env }).exited).code).toBe(0);
  }

  const started = {};
  const start = (name) =>
    (started[name] ??= Promise.all(Object.keys(services[name].depends_on ?? {}).map(start)).then(() =>
      Promise.all(Array.from({ length: services[name].deploy?.replicas ?? 1 }, () => run(name))),
    ));
  await Promise.all(Object.keys(services).map(start));
  return { run, ports: shared };
}

test("the stack comes up, the built-ins converge, and the host's kubeconfig and console token outlast a second set-up", async () => {
  const folder = scratchFolder("reckon-compose");
  onTestFinished(() => folder.remove());
  const { run, ports } = await up(folder.path);
  const files = ["kubeconfig", "console-token"].map((name) => join(folder.path, "deploy/compose", name));
  const read = () => files.map((file) => readFileSync(file, "utf8"));
  const [kubeconfig, token] = read();
  expect(files.map((file) => statSync(file).mode & 0o777)).toEqual([0o600, 0o600]);

  const { clusters, users } = parse(kubeconfig);
  const [{ cluster }] = clusters;
  const { request, close } = connectToKube(
    cluster.server,
    atob(cluster["certificate-authority-data"]),
    users[0].user.token,
  );
  onTestFinished(close);
  await expectBuiltInsToConverge(createKubeApi(request).api);

  const ask = async (headers) => (await fetch(`http://127.0.0.1:${ports[8085]}/api/overview`, { headers })).status;
  expect([await ask({}), await ask({ authorization: `Bearer ${token}` })]).toEqual([401, 200]);

  await Promise.all(["project", "secrets", "certificates", "crds"].map(run));
  expect(read()).toEqual([kubeconfig, token]);
});
