// The built-ins on a real node, from the image of the Dockerfile and the manifests that `reckon manifests` prints.
import { once } from "node:events";
import { connect } from "node:net";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { RECKON_MAIN, startProcess } from "../../libs/tooling/stack/index.js";
import { expectBuiltInsToConverge } from "../support/built-ins.js";
import { ROOT } from "../support/package.js";
import * as make from "../unit/controllers/objects.js";
import { run } from "./support/command.js";
import { reckonImage } from "./support/images.js";
import { install, rolledOut } from "./support/install.js";
import { type ClusterNode, isReady, startNode } from "./support/node.js";
import { newProject } from "./support/project.js";

const NAMESPACE = "reckon";
const TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token";
let node: ClusterNode;

const kubectl = (...args) => node.kubectl([`--namespace=${NAMESPACE}`, ...args]);
const inPodOf = (service, ...command) => kubectl("exec", `deployment/reckon-${service}`, "--", ...command);

beforeAll(async () => {
  const printed = await run(process.execPath, [
    ...[RECKON_MAIN, "manifests", "--config", `${ROOT}/deploy/built-ins/reckon.yaml`, "--upstream-crds"],
    ...["--image", await reckonImage(), "--namespace", NAMESPACE, "--create-namespace"],
  ]);
  node = await startNode();
  try {
    await install(node, printed);
    await rolledOut(node, NAMESPACE);
  } catch (error) {
    console.log(await node.diagnostics());
    throw error;
  }
});
beforeEach(({ onTestFailed }) => onTestFailed(async () => console.log(await node.diagnostics())));
afterAll(() => node?.stop());

test("every Pod passes its three probes, and none has restarted", async () => {
  const pods = await node.pods(NAMESPACE);
  const components = new Set(pods.map(({ metadata }) => metadata.labels["app.kubernetes.io/component"]));
  expect([...components].sort()).toEqual(["nats", "reconciler", "watcher", "webhook", "writer"]);
  for (const pod of pods) {
    const probe = { httpGet: expect.anything() };
    expect(pod.spec.containers).toMatchObject([{ startupProbe: probe, livenessProbe: probe, readinessProbe: probe }]);
    expect([isReady(pod), pod.status.containerStatuses[0].restartCount], pod.metadata.name).toEqual([true, 0]);
  }
  const memory = Object.values(await node.memoryBytes(NAMESPACE));
  console.log(`${pods.length} Pods use ${Math.round(memory.reduce((sum, bytes) => sum + bytes) / 1e6)} MB.`);
});

test("each service that calls the cluster has its own account's token, and the reconciler has none", async () => {
  for (const service of ["watcher", "writer", "webhook"]) {
    const spec = { token: await inPodOf(service, "cat", TOKEN) };
    const review = await node.api.create({
      apiVersion: "authentication.k8s.io/v1",
      kind: "TokenReview",
      metadata: {},
      spec,
    });
    expect(review.status.user.username).toBe(`system:serviceaccount:${NAMESPACE}:reckon-${service}`);
  }
  await expect(inPodOf("reconciler", "cat", TOKEN)).rejects.toThrow("No such file");
});

test("a Pod finds NATS by its Service's name", async () => {
  const lookUp = "dns.promises.lookup('reckon-nats').then(({ address }) => process.stdout.write(address))";
  const address = await kubectl("get", "service/reckon-nats", "--output=jsonpath={.spec.clusterIP}");
  expect(await inPodOf("reconciler", "node", "-e", lookUp)).toBe(address);
});

test("any user id can read and run both Dockerfiles' images, although their sources were private", async ({
  onTestFinished,
}) => {
  const project = await newProject();
  onTestFinished(project.remove);
  const closed = ["/app", "!", "-perm", "-o+r", "-o", "-type", "d", "!", "-perm", "-o+x"];
  const securityContext = { runAsUser: 1_000_710_000, runAsGroup: 0 };
  for (const [name, image] of Object.entries({ reckon: await reckonImage(), project: await project.image() })) {
    await node.loadImage(image);
    const containers = [
      { name: "find", image, command: ["find", ...closed] },
      { name: "help", image, args: ["--help"] },
    ];
    const spec = { restartPolicy: "Never", securityContext, containers };
    const pod = await node.api.create({ apiVersion: "v1", kind: "Pod", metadata: { name }, spec });
    const phase = async () => (await node.api.get(pod)).status.phase;
    await expect.poll(phase).toMatch(/Succeeded|Failed/);
    expect([await phase(), await node.kubectl(["logs", name, "--container=find"])], name).toEqual(["Succeeded", ""]);
  }
});

test("the built-ins converge, with the printed roles", () => expectBuiltInsToConverge(node.api));

test("the API server reaches the webhook through its Service", async () => {
  const [{ webhooks }] = await node.api.list("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
  expect(webhooks[0].clientConfig.service).toMatchObject({ namespace: NAMESPACE, name: "reckon-webhook" });
  const dev = await node.api.apply(make.node("second-dev", { labels: make.DEV_NODE }));
  const answer = await node.api.patch(dev, { status: { capacity: { cpu: "1" } } }, { subresource: "status" });
  expect(answer.status.capacity.cpu).toBe("100");
});

test("kubectl shows a service's log, and forwards a port to NATS", async ({ onTestFinished }) => {
  expect(await kubectl("logs", "deployment/reckon-reconciler")).toContain("shoot-schedule");
  const forward = startProcess("kubectl", ["port-forward", "-n", NAMESPACE, "service/reckon-nats", ":4222"], {
    env: node.env,
  });
  onTestFinished(() => forward.kill());
  const [, port] = /127\.0\.0\.1:(\d+)/.exec(await forward.waitForLine(/Forwarding from 127/));
  const socket = connect(Number(port), "127.0.0.1");
  onTestFinished(() => socket.destroy());
  expect(String(await once(socket, "data"))).toContain('"jetstream":true');
});
