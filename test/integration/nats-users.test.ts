import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Bus } from "../../libs/bus/bus.js";
import { BusFullError, NotPermittedError } from "../../libs/bus/errors.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { provision } from "../../libs/bus/provision.js";
import { retentionSchema } from "../../libs/protocol/retention.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { NATS_SERVICES, natsInboxPrefix, natsPermissions } from "../../libs/tooling/manifests/nats-users.js";
import { joinFleet, startNats } from "../../libs/tooling/stack/index.js";
import { installationOn, useStack } from "../support/installation.js";
import { expectProblem } from "../support/readiness.js";
import { WIDGET_CRD, WIDGET_MODULE, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

function usersOf(name) {
  const own = NATS_SERVICES.map((user) => ({ user, password: "pw", permissions: natsPermissions(name, user) }));
  return `authorization: ${JSON.stringify({ users: [{ user: "reckon", password: "pw" }, ...own] }, null, 1)}`;
}

async function ownNats(options) {
  const nats = await startNats(options);
  onTestFinished(() => nats.stop());
  return nats;
}

const LIMITED = `import { defineController } from "kube-reckon";
import widget from "${WIDGET_MODULE}";
export default defineController({
  ...widget,
  limits: { cloud: { perSecond: 100, concurrency: 2 } },
  async reconcile(object, ctx) {
    await ctx.effect("call", () => object.spec.value, { limit: "cloud" });
    return widget.reconcile(object, ctx);
  },
});`;

test("a whole installation works with a user for each service, and nothing is refused", async () => {
  const nats = await ownNats();
  const widgets = await widgetsOn(stack, { env: { NATS_URL: nats.url.replace("//", "//reckon:pw@") } });
  await nats.kill();
  await nats.start({ config: `max_payload: 16KB\n${usersOf(widgets.name)}` });
  const controllers = [{ ...widgets.controller(), use: widgets.file("limited.ts", LIMITED) }];
  widgets.configure({ controllers, historyWindow: "2s" });
  const launch = (service, config?) => {
    const user = { NATS_USER: service, NATS_PASSWORD: "pw", NATS_INBOX_PREFIX: natsInboxPrefix(widgets.name, service) };
    return widgets.launch(service, { config, env: { NATS_URL: nats.url, ...user } });
  };
  const [worker, writer] = [launch("reconciler"), launch("writer")];
  for (const service of [worker, writer]) await expectProblem(service, /EVENTS is not there yet.*A watcher/);
  const watcher = launch("watcher");

  // Messages in pieces, a limit, a memo and a timer.
  await widgets.put("large", { value: 1, payload: randomBytes(30_000).toString("hex") });
  await widgets.put("timer", { child: "nothing", requeue: "300ms" });
  await widgets.converged(["large"], 1);
  const bus = await widgets.bus();
  for (const stream of [bus.events, bus.decisions, bus.results])
    await expect.poll(() => stream.last(subjects.allChunks)).toBeDefined();
  for (const filter of [subjects.limit("widget", "cloud"), subjects.allMemos])
    await expect.poll(() => bus.state.last(filter)).toBeDefined();
  await expect.poll(() => widgets.seen("run", "timer").length).toBeGreaterThan(2);

  // A takeover, and a deploy with another cap, during which the others' configuration is still the old one.
  const larger = widgets.configure({ controllers, historyWindow: "2s", bus: { maxBytes: "96Mi" } }, "larger.yaml");
  const successors = [launch("reconciler"), launch("watcher", larger)];
  await Promise.all(successors.map((service) => service.ready()));
  await Promise.all([worker.stop(), watcher.stop()]);
  await widgets.settle(["large"], 2);
  expect((await bus.events.info()).maxBytes).toBe(96 << 20);

  // Compaction.
  await expect.poll(() => bus.decisions.last(subjects.allChunks)).toBeUndefined();
  await expect.poll(() => bus.events.last(subjects.allChunks)).toBeUndefined();
  expect((await bus.state.read(subjects.retention, retentionSchema)).value.floor).toBeDefined();

  // A new generation, after the loss of the one stream that the watcher has no other use for.
  const { generation } = await widgets.recorded.installation();
  await bus.connection.api(`STREAM.DELETE.${bus.timers.name}`);
  await expect.poll(async () => (await widgets.recorded.installation()).generation).not.toBe(generation);
  await widgets.settle(["large"], 3);
  const runs = widgets.seen("run", "timer").length;
  await expect.poll(() => widgets.seen("run", "timer").length).toBeGreaterThan(runs + 1);

  await Promise.all([...successors, writer].map((service) => service.stop()));
  await nats.shutDown();
  expect(nats.process.output).not.toMatch(/violation/i);
});

test("so does a fleet, with a cluster that joins and leaves", async () => {
  const nats = await ownNats();
  const site = installationOn({ env: { ...stack.env, NATS_URL: nats.url.replace("//", "//reckon:pw@") } });
  const [{ api, kubeconfig }, namespace] = [stack.kube, site.name];
  await nats.kill();
  await nats.start({ config: usersOf(site.name) });
  const use = join(import.meta.dirname, "../../examples/placement/placement.ts");
  site.configure({ fleets: { spokes: { secrets: { namespace } } }, controllers: [{ use }] });
  await api.apply((await site.run("manifests", "--crds-only")).stdout);
  const services = NATS_SERVICES.map((user) => {
    const env = { NATS_USER: user, NATS_PASSWORD: "pw", NATS_INBOX_PREFIX: natsInboxPrefix(site.name, user) };
    return site.launch(user, { env: { NATS_URL: nats.url, ...env } });
  });
  const leave = await joinFleet(stack.kube, "east", kubeconfig, { namespace });
  const placement = { apiVersion: "example.com/v1", kind: "Placement", metadata: { name: "far", namespace } };
  await api.create({ ...placement, spec: { data: {} } });
  const clusters = async () => (await api.get(placement)).status?.clusters;
  await expect.poll(clusters).toEqual([{ name: "east", state: "Placed" }]);
  await leave();
  await expect.poll(clusters).toEqual([]);
  await expect.poll(async () => (await site.recorded.events("far")).map(({ type }) => type)).toContain("delete");
  await Promise.all(services.map((service) => service.stop()));
  await nats.shutDown();
  expect(nats.process.output).not.toMatch(/violation/i);
});

test("each user is refused what is not its own, at once and by the subject's name", async () => {
  const nats = await ownNats({ config: `max_payload: 16KB\n${usersOf("shop")}` });
  async function open(user, inboxPrefix = natsInboxPrefix("shop", user)) {
    const address = { url: nats.url, user, password: "pw", inboxPrefix };
    const bus = await Bus.open({ address, keyring: new Keyring(), installation: "shop", clientName: "test" });
    onTestFinished(() => bus.close());
    return bus;
  }
  const admin = await open("reckon");
  await provision(admin, { replicas: 1, maxBytes: 1 << 20 });
  const streams = [admin.events, admin.decisions, admin.results, admin.timers, admin.state];
  for (const stream of streams) await stream.publish("kept", 1);

  const [logs, all] = [streams.slice(0, 3), streams];
  const calls = (call, some) => some.map(({ name }) => `$JS.API.STREAM.${call}.${name}`);
  const within = (...some) => some.map((subject) => `reckon.shop.${subject}`);
  const watchers = within("events.a", "state.retention", "state.live.lease.a");
  const workers = within(
    "decisions.a",
    "timers.a",
    "state.checkpoint.a.1",
    "state.live.partitions.a",
    "state.limit.a.b",
  );
  const managing = [...["CREATE", "UPDATE", "PURGE"].flatMap((call) => calls(call, all)), ...calls("MSG.DELETE", logs)];
  const forbidden = {
    reconciler: [...watchers, ...within("results.a"), ...managing, "$JS.ACK.shop_DECISIONS.writers_a_b.1.1.1.1.0"],
    writer: [...watchers, ...workers, ...managing, ...calls("MSG.DELETE", all), ...calls("MSG.GET", [admin.events])],
    watcher: [...workers, ...within("results.a"), ...calls("PURGE", all.slice(3))],
  };
  for (const user of NATS_SERVICES) {
    for (const subject of [...forbidden[user], ...calls("DELETE", all), "reckon.other.state.live.member.a"]) {
      const error = await (await open(user)).connection.request("Trying", subject, "{}").catch((thrown) => thrown);
      expect(error, `${user} ${subject}`).toBeInstanceOf(NotPermittedError);
      expect(error.message).toContain(`to publish to ${subject}. Allow that`);
    }
    const others = NATS_SERVICES.filter((one) => one !== user).map((one) => natsInboxPrefix("shop", one));
    for (const prefix of ["_INBOX", ...others])
      await expect((await open(user, prefix)).state.info()).rejects.toThrow(/to subscribe to .* Set NATS_INBOX_PREFIX/);
  }
  for (const stream of streams) expect(await stream.info()).toMatchObject({ messages: 1, lastSeq: 1 });

  // A worker cannot take pieces back, so it must store none of a value that does not fit.
  const worker = await open("reconciler");
  await expect(worker.decisions.publish("a", randomBytes(1 << 20).toString("hex"))).rejects.toThrow(BusFullError);
  expect(await worker.decisions.info()).toMatchObject({ lastSeq: 1 });
});
