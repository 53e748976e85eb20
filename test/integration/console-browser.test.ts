import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { CHROMIUM, NO_CHROMIUM, launchBrowser } from "../support/browser.js";
import { useStack } from "../support/installation.js";
import { mirrorOn } from "../support/mirror.js";
import { plantFaults } from "../support/planted-faults.js";

const MARKUP = '<img id="planted" src="/x"><b>bold</b>';

if (!CHROMIUM) process.stderr.write(`\n${NO_CHROMIUM}\n\n`);

describe.runIf(CHROMIUM)("the console in Chromium", () => {
  const stack = useStack();
  let browser;
  beforeAll(async () => void (browser = await launchBrowser()));
  afterAll(() => browser?.close());

  async function open(url) {
    const page = await browser.newPage({ colorScheme: "light" });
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

  test("asks for the token, takes it from a link too, and remembers the theme", async () => {
    const token = "a+token/that=is-long-enough";
    const mirror = await mirrorOn(stack);
    const url = await mirror.launch("console", { env: { RECKON_CONSOLE_TOKEN: token } }).url();
    const { page, errors, shows, main } = await open(url);
    for (const [typed, text] of [
      ["wrong", "That is not the token"],
      [token, "Nothing to show yet"],
    ]) {
      await page.getByLabel("Token").fill(typed);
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

    const linked = await open(`${url}/timers#token=${token}`);
    await shows(linked.main, "Nothing to show yet");
    expect(linked.page.url()).toBe(`${url}/timers`);
    expect([...errors, ...linked.errors]).toEqual([]);
  });
});
