import { nkeys } from "nats";
import { expect, onTestFinished, test } from "vitest";
import { Bus } from "../../libs/bus/bus.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { provision } from "../../libs/bus/provision.js";
import { natsInboxPrefix, natsPermissions } from "../../libs/tooling/manifests/nats-users.js";
import { freePort, startNats } from "../../libs/tooling/stack/index.js";
import { runReckon, useStack } from "../support/installation.js";
import { WIDGET_CRD, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

async function ownNats(options) {
  const nats = await startNats(options);
  onTestFinished(() => nats.stop());
  return nats;
}

async function open(address) {
  const bus = await Bus.open({ address, keyring: new Keyring(), installation: "shop", clientName: "test" });
  onTestFinished(() => bus.close());
  return bus;
}

const account = (limits, more = "users: [{ user: shop, password: pw }]") =>
  `accounts { SHOP { jetstream { max_mem: 0, max_file: 1GB, ${limits} }, ${more} } }`;

test("where an account requires caps, TIMERS and STATE get one, and refuse when full instead of evicting", async () => {
  const nats = await ownNats({ config: account("max_bytes_required: true, disk_max_stream_bytes: 8MB") });
  const address = { url: nats.url, user: "shop", password: "pw" };
  const bus = await open(address);
  await expect(provision(bus, { replicas: 1, maxBytes: 16 << 20 })).rejects.toThrow(/Lower `bus.maxBytes`.*one stream/);
  await provision(bus, { replicas: 1, maxBytes: 1 << 20 });
  let count = 0;
  const fill = async (stream, bytes) => {
    // Bounded, since a stream that evicts never refuses.
    while (count < 2000) await stream.publish(`${"k".repeat(200)}${count++}`, "x".repeat(bytes));
  };
  for (const stream of [bus.timers, bus.state]) {
    await stream.publish("oldest", "quiet");
    for (const value of [1, 2]) await stream.publish("replaced", value);
    expect(await stream.info()).toMatchObject({ messages: 2, maxBytes: 1 << 20 });
    for (const bytes of [50_000, 1000, 1])
      await expect(fill(stream, bytes)).rejects.toThrow(/it is full. Raise `bus.maxBytes`/);
  }
  for (const maxBytes of [1 << 19, 2 << 20]) await provision(await open(address), { replicas: 1, maxBytes });
  for (const stream of [bus.timers, bus.state]) {
    await stream.publish("more", "x".repeat(50_000));
    expect(await stream.info()).toMatchObject({ firstSeq: 1, maxBytes: 2 << 20 });
  }
});

test("where none is required, TIMERS and STATE have no cap", async () => {
  const bus = await open({ url: stack.env.NATS_URL });
  for (const maxBytes of [1 << 20, 2 << 20]) await provision(bus, { replicas: 1, maxBytes });
  for (const { name } of [bus.timers, bus.state])
    expect((await bus.connection.api(`STREAM.INFO.${name}`)).config).toMatchObject({ max_bytes: -1, discard: "old" });
});

test("services and commands work through a leaf node, with a domain, an NKey and an inbox prefix", async () => {
  const [port, user] = [await freePort(), nkeys.createUser()];
  const hub = await ownNats({
    jetstreamConfig: "domain: hub",
    config: `${account("max_bytes_required: true")}\nleafnodes { listen: "127.0.0.1:${port}" }`,
  });
  const leaf = await ownNats({
    jetstreamConfig: "domain: edge",
    config: `leafnodes { remotes: [{ url: "nats://shop:pw@127.0.0.1:${port}" }] }
      authorization { users: [{ nkey: ${user.getPublicKey()}, permissions: { subscribe: ["answers.shop.>", "reckon.>"] } }] }`,
  });
  const widgets = await widgetsOn(stack);
  const seed = Buffer.from(user.getSeed()).toString();
  const env = {
    NATS_URL: leaf.url,
    NATS_JS_DOMAIN: "hub",
    NATS_INBOX_PREFIX: "answers.shop",
    NATS_NKEY: widgets.file("user.nk", `\uFEFF# The shop's user\r\n${seed}\r\n${user.getPublicKey()}\r\n`),
  };
  const reckon = widgets.launch("run", { env, args: ["--log-level", "debug"] });
  await widgets.settle(["a"], 1);
  await widgets.put("timer", { child: "nothing", requeue: "100ms" });
  await expect.poll(() => widgets.seen("run", "timer").length).toBeGreaterThan(3);
  await expect.poll(() => reckon.metric("reckon_stream_max_bytes", { stream: "timers" })).toBe(64 << 20);

  const { connection } = await open({ url: hub.url, user: "shop", password: "pw" });
  const writers = async () =>
    (await connection.api(`CONSUMER.LIST.${widgets.name}_DECISIONS`)).consumers.find(({ name }) =>
      /^writers/.test(name),
    );
  await expect.poll(async () => (await writers()).ack_floor.consumer_seq).toBeGreaterThan(0);

  const status = (more) => runReckon(["status", "--name", widgets.name], { env: { ...env, ...more } });
  const [right, domain, inbox] = await Promise.all(
    [{}, { NATS_JS_DOMAIN: "other" }, { NATS_INBOX_PREFIX: "" }].map(status),
  );
  expect(right).toMatchObject({ code: 0, stdout: expect.stringContaining("widget") });
  expect(domain.stderr).toMatch(/"other" is out of reach \(check NATS_JS_DOMAIN\)/);
  expect(inbox.stderr).toMatch(/subscribe to _INBOX.*Set NATS_INBOX_PREFIX/);
  await reckon.stop();
  expect(reckon.output).not.toContain(seed);
});

test("a service's permissions hold on a server of the domain that it names", async () => {
  const users = [{ user: "watcher", password: "pw", permissions: natsPermissions("shop", "watcher") }];
  const config = `authorization: ${JSON.stringify({ users }, null, 1)}`;
  const { url } = await ownNats({ jetstreamConfig: "domain: hub", config });
  const inboxPrefix = natsInboxPrefix("shop", "watcher");
  const bus = await open({ url, user: "watcher", password: "pw", domain: "hub", inboxPrefix });
  await provision(bus, { replicas: 1, maxBytes: 1 << 20 });
  await bus.events.publish("a", 1);
  expect((await bus.events.scan().next()).value).toMatchObject([{ subject: "a", seq: 1 }]);
  await expect(bus.connection.api("STREAM.DELETE.shop_EVENTS")).rejects.toThrow(/does not permit/);
});
