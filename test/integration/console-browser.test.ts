import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { generateKey } from "../../libs/bus/keyring.js";
import { provision } from "../../libs/bus/provision.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { joinFleet, startProxy } from "../../libs/tooling/stack/index.js";
import { CHROMIUM, NO_CHROMIUM, launchBrowser } from "../support/browser.js";
import { installationOn, useStack } from "../support/installation.js";
import { mirrorOn } from "../support/mirror.js";
import { plantFaults } from "../support/planted-faults.js";
import { startTlsProxy } from "../support/tls-proxy.js";

const MARKUP = '<img id="planted" src="/x"><b>bold</b>';

if (!CHROMIUM) process.stderr.write(`\n${NO_CHROMIUM}\n\n`);

describe.runIf(CHROMIUM)("the console in Chromium", () => {
  const stack = useStack();
  let browser;
  beforeAll(async () => void (browser = await launchBrowser()));
  afterAll(() => browser?.close());

  async function open(url, { fakeClock = false, ...options } = {}) {
    const page = await browser.newPage({ colorScheme: "light", ignoreHTTPSErrors: true, ...options });
    if (fakeClock) await page.clock.install();
    page.setDefaultTimeout(45_000);
    const errors = [];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && errors.push(message.text()));
    onTestFinished(() => page.close());
    await page.goto(url);
    const region = (name) => page.getByRole("region", { name, exact: true });
    const shows = (where, text) =>
      expect.poll(() => where.innerText())[typeof text === "string" ? "toContain" : "toMatch"](text);
    return { page, errors, region, shows, main: page.locator("main") };
  }

  test("goes from waiting to a live pipeline, and by keyboard to the cause of a change", async () => {
    const mirror = await mirrorOn(stack);
    const { namespace } = mirror;
    const service = mirror.launch("console");
    const { page, errors, region, shows, main } = await open(await service.url());
    await shows(main, "has no installation named");

    const [pipeline] = await mirror.start("run");
    await shows(region("Failing"), "Nothing is failing");
    await expect.poll(() => page.locator(".partitions .worker-0").count()).toBe(32);
    await mirror.put("site", { text: "one" });
    await mirror.put("broken", { fail: MARKUP });
    await shows(region("Failing"), MARKUP);
    await shows(region("Next timers"), /configmap\/site[^]*in (59m|1h)/);
    await shows(region("writer"), "1 write in the last minute");

    await page.keyboard.press("/");
    await page.keyboard.type("site-c");
    await shows(main, "1 result");
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
    await shows(region("Timeline"), "Created by mirror");
    expect(page.url()).toContain(`/objects/configmap/site-copy?n=${namespace}`);

    // What the reader has folded out stays so while new entries arrive.
    await region("Timeline").getByText("apply configmap/site-copy").click();
    await mirror.put("site", { text: MARKUP });
    await shows(region("Timeline").locator("ins").first(), "<b>bold</b>");
    await shows(region("Why?"), /Changed by mirror[^]*mirror ran[^]*configmap\/site -n[^]*from outside Reckon/);
    await shows(page.locator("details[open]"), '"text": "one"');
    expect(await page.locator("#planted, main b").count()).toBe(0);

    await region("Timeline").getByRole("link", { name: "Created by mirror" }).click();
    await page.getByRole("link", { name: "YAML" }).click();
    await page.reload();
    await shows(region("The object"), "text: one");
    await page.goBack();
    await shows(region("Why?"), "Created by mirror");

    await page.keyboard.press("2");
    await shows(main, MARKUP);
    await mirror.put("broken", { text: "mended" });
    await shows(main, "Nothing is failing");

    await page.keyboard.press("1");
    await pipeline.kill();
    await shows(main, "No service is running");
    expect(await page.locator(".partitions .free").count()).toBe(32);
    await shows(region("Controllers"), /mirror 2 unattended\s+unknown\s+unknown\s+0\s+2\s+0/);
    await shows(region("Services"), /reconciler-\w+\s+silent for/);
    await shows(region("Failing"), "None is on record");

    for (const [path, text] of [
      ["/objects/unicorn/a", 'The log has no kind "unicorn"'],
      [`/objects/cm/absent?n=${namespace}`, "The log has nothing about this object"],
      [`/objects/cm/site?field=nothing`, "has no field nothing"],
      ["/objects?q=nothing-like-it", "No object matches"],
      ["/nowhere", "There is no such page"],
    ]) {
      await page.goto(`${await service.url()}${path}`);
      await shows(main, text);
    }
    await service.kill();
    await shows(page.locator("body"), "The console does not answer");
    expect(errors).toEqual([]);
  });

  test("names each kind of fault, folded runs and how far back history goes", async () => {
    const mirror = await mirrorOn(stack);
    await mirror.put("hot", { again: "yes" });
    const service = mirror.launch("console");
    const [pipeline] = await mirror.start("run");
    await expect
      .poll(() => pipeline.metric("controller_runtime_reconcile_total", { result: "requeue" }))
      .toBeGreaterThan(20);
    await pipeline.stop();
    await plantFaults(stack, mirror.name, `${mirror.namespace}/hot`, MARKUP);

    const { page, errors, region, shows, main } = await open(await service.url());
    await shows(main, `backup is stuck on reconciler-old: no CRD ${MARKUP}`);
    await shows(main, `the rollout of revision r2 is halted: 3 keys fail ${MARKUP}`);
    await shows(main, /reconciler-gone was ended .* by mirror for .*hot: It called process.exit <img/);
    await shows(main, "under way, on 4 of 32 partitions");
    await shows(region("Controllers"), /backup stuck[^]*mirror rollout halted 1 quarantined[^]*website rolling out/);
    await shows(region("Storage"), /History goes back 2\dm.*the window is 1d/);
    expect(await page.locator("#planted, main b").count()).toBe(0);

    await page.keyboard.press("2");
    await shows(main, /hot[^]*quarantined[^]*2h.* ago/);
    await page.goto(`${await service.url()}/objects/cm/hot?n=${mirror.namespace}`);
    await shows(main, /has quarantined it.*reckon requeue lifts/);
    await shows(region("Timeline"), /After \d+ runs like it over .*, folded/);
    expect(errors).toEqual([]);
  });

  test("on a phone, shows every column, keeps the focus, and never passes off what it does not know", async () => {
    const installation = installationOn({ env: { ...stack.env, RECKON_KEY: generateKey() } });
    installation.configure({ controllers: [{ use: "./never-loaded.ts" }] });
    const bus = await installation.bus();
    await provision(bus, { replicas: 1, maxBytes: 1 << 20 });
    const source = { id: "cm", cluster: "default", apiVersion: "v1", kind: "ConfigMap", plural: "configmaps" };
    const described = { v: 1, id: "w", service: "reconciler", host: "node-1", pid: 7, joinedAtMs: 0, beat: 1 };
    const controllers = { one: { revision: "r1", primary: "cm" } };
    await bus.state.publish(subjects.member("w"), {
      ...described,
      state: "left",
      problems: [],
      controllers,
      sources: [],
    });
    const marker = { v: 1, type: "marker", source: { ...source, namespaced: true }, generation: "g" };
    await bus.events.publish(subjects.marker("cm"), {
      ...marker,
      atMs: 0,
      epoch: 1,
      prev: 0,
      listed: true,
      resourceVersion: "1",
      server: "s",
    });
    const plant = (controller, name, fields, options?) => {
      const timer = { v: 1, key: `shop/${name}`, attempt: 0, dueAtMs: Date.now() + 600_000, cause: { type: "manual" } };
      return bus.timers.publish(subjects.timer(controller, timer.key), { ...timer, ...fields }, options);
    };
    const fail = (name, attempt) => plant("one", name, { attempt, error: "no", failedAtMs: Date.now() - 7_200_000 });
    await Promise.all([fail("a", 3), fail("b", 2), fail("c", 1), plant("two", "d", {})]);
    await plant("sealed", "e", { error: "no" }, { encrypt: true });

    const link = await startProxy(Number(new URL(stack.env.NATS_URL).port));
    onTestFinished(() => link.stop());
    const env = { NATS_URL: `nats://127.0.0.1:${link.port}`, RECKON_KEY: undefined };
    const service = installation.launch("console", { env });
    const url = await service.url();
    const phone = { viewport: { width: 360, height: 700 }, timezoneId: "Asia/Kolkata" };
    const { page, errors, shows, main } = await open(`${url}/failing?controller=sealed`, phone);
    await shows(main, "Failing keys cannot be listed");
    for (const [path, text] of [
      ["/failing?controller=typo", 'No controller named "typo" is known. These are: one, sealed, two.'],
      ["/timers", /\d\d:\d\d:\d\d\.\d+ UTC\+5:30/],
      ["/", /sealed 1 unattended(\s+unknown){2}\s+0(\s+unknown){2}/],
      ["/failing?controller=one", /configmap\/a -n shop unattended\s+no\s+one\s+3\s+2h.* ago/],
    ]) {
      await page.goto(url + path);
      await shows(main, text);
      const rightEdges = await page
        .locator("td")
        .evaluateAll((all) => all.map((td) => td.getBoundingClientRect().right));
      expect(Math.max(0, ...rightEdges)).toBeLessThanOrEqual(360);
    }

    const focused = page.locator(":focus");
    for (const key of "jjj") await page.keyboard.press(key);
    const seq = await fail("c", 9);
    await shows(main, /configmap\/c[^]*configmap\/a/);
    expect(await focused.allInnerTexts()).toEqual(["configmap/c -n shop"]);
    await bus.timers.remove(seq);
    await shows(focused, "configmap/a");

    link.pause();
    await shows(page.locator(".outage"), /last known state, of [\d:. -]+UTC\+5:30.*NATS has not answered since/);
    await shows(page.locator(".health"), "stale");
    expect(await focused.allInnerTexts()).toEqual(["configmap/a -n shop"]);
    expect(await service.problems()).toEqual([expect.stringContaining("NATS has not answered")]);
    await page.getByRole("link", { name: /^two/ }).click();
    expect(await main.innerText()).not.toContain("configmap/a");
    await shows(main, /This cannot be shown\s+Waiting for the bus/);
    link.resume();
    await shows(main, "None is on record");
    await shows(page.locator(".health"), "degraded");
    expect(errors).toEqual([]);
  });

  test("behind a TLS proxy, takes the token from the form or a link, and tells when the console is gone", async () => {
    const token = 'a+token/that=has&%41%"<#`odd>';
    const mirror = await mirrorOn(stack);
    const service = mirror.launch("console", { env: { RECKON_CONSOLE_TOKEN: token } });
    const link = await startProxy(Number(new URL(await service.url()).port));
    onTestFinished(() => link.stop());
    const url = await startTlsProxy(link.port);
    const { page, errors, shows, main } = await open(url, { fakeClock: true });
    for (const [typed, text] of [
      ["wröng", "That is not the token"],
      [token, "Nothing to show yet"],
    ]) {
      await page.locator("input[name=token]:focus").waitFor();
      await page.keyboard.type(typed);
      await page.keyboard.press("Enter");
      await shows(main, text);
    }

    const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
    const light = await background();
    await page.keyboard.press("t");
    await page.reload();
    expect(await background()).not.toBe(light);
    await page.keyboard.press("?");
    await shows(page.getByRole("dialog"), "Find an object");

    await page.keyboard.press("Escape");

    await provision(await mirror.bus(), { replicas: 1, maxBytes: 1 << 20 });
    // The first link loads a new page. The second changes only the fragment of the one that is open.
    for (const spelling of [token, encodeURIComponent(token)]) {
      await page.evaluate('localStorage.setItem("reckon-token", "an öld\\ntoken €")');
      await page.reload();
      await shows(main, "Sign in");
      await page.goto(`${url}/timers#token=${spelling}`);
      await shows(main, "None is on record");
      expect(page.url()).toBe(`${url}/timers`);
    }

    link.pause();
    await page.clock.runFor(4500);
    await shows(page.locator(".outage"), /last known state.*The console does not answer/);
    link.refuse();
    await shows(page.locator(".outage"), "A proxy answered in place of the console, with status 502");
    link.resume();
    await shows(page.locator(".health"), "degraded");
    expect(errors).toEqual([]);
  });

  test("names a fleet's cluster that is not ready, and explains an object in one that is", async () => {
    const site = installationOn(stack);
    const { api, kubeconfig } = stack.kube;
    const [namespace, example] = [site.name, join(import.meta.dirname, "../../examples/placement/placement.ts")];
    site.configure({ fleets: { spokes: { secrets: { namespace } } }, controllers: [{ use: example }] });
    await api.apply((await site.run("manifests", "--crds-only")).stdout);
    await joinFleet(stack.kube, "east", kubeconfig, { namespace });
    await joinFleet(stack.kube, "west", site.file("bad", "users: [{user: {exec: {}}}]"), { namespace });
    await api.create({
      apiVersion: "example.com/v1",
      kind: "Placement",
      metadata: { name: "far", namespace },
      spec: { data: {} },
    });
    const [service] = await site.start("console", "run");
    const { page, errors, region, shows, main } = await open(await service.url());
    await shows(region("Clusters"), /1 of 2 ready[^]*west[^]*`exec`[^]*not ready[^]*east/);

    await page.keyboard.press("/");
    await page.keyboard.type("configmap/far");
    await shows(main, "1 result");
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
    await shows(region("Why?"), /Created by placement[^]*placement\/far/);
    expect([page.url(), errors]).toEqual([expect.stringContaining("cluster=east"), []]);
  });
});
