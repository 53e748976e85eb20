// An object's page, on history files. It needs a browser, and no server but the console.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { startReckon } from "../../libs/tooling/stack/index.js";
import { CHROMIUM, launchBrowser } from "../support/browser.js";
import { plantedHistory } from "../support/planted-history.js";

const PHONE = { width: 375, height: 667 };

describe.runIf(CHROMIUM)("an object's page in Chromium", () => {
  let browser;
  beforeAll(async () => void (browser = await launchBrowser()));
  afterAll(() => browser?.close());

  test("explains the chosen moment, on a phone too, and says what it cannot show", async () => {
    const log = plantedHistory();
    const publish = (title, ...others) => {
      const causes = [log.change("site/a", { spec: { title } }), ...others.map((one) => one())];
      return log.run("website", "site/a", causes, { writes: { "cm/page": { data: { title } } } })[0];
    };
    const early = ["first", "second"].map((title) => publish(title)).at(-1);
    for (let count = 0; count < 15; count++) publish(`title ${count}`);
    publish("last", () => log.change("cm/theme", { data: { color: "green" } }));
    const long = (first, second) => `${first}${"a long line ".repeat(500)}${second}${" and more".repeat(300)}`;
    log.change("cm/long", { data: { text: long("one", "before") } });
    log.change("cm/long", { data: { text: long("two", "after"), on: "NO" } });
    log.run("copier", "secret/db", [log.change("secret/db", {})], { writes: { "cm/copy": {} }, sealed: true });

    const service = startReckon(["console", "--from", log.save(), "--port", "0"]);
    onTestFinished(() => service.kill());
    const page = await browser.newPage();
    onTestFinished(() => page.close());
    const errors = [];
    page.on("pageerror", (error) => errors.push(error.message));
    const url = await service.url();
    const region = (name) => page.getByRole("region", { name, exact: true });
    const shows = (where, pattern) => expect.poll(() => where.innerText()).toMatch(pattern);
    const isInView = (where) =>
      expect
        .poll(async () => {
          const { y } = await where.boundingBox();
          const top = await page.locator(".top").boundingBox();
          return y >= Math.max(0, top.y + top.height) && y < page.viewportSize().height - 40;
        })
        .toBe(true);
    const changeTo = (title) =>
      region("Timeline")
        .locator("ol:not(.chain) > li.change", { has: page.locator("ins", { hasText: title }) })
        .first();

    await page.goto(`${url}/objects/cm/page?n=shop&limit=20`);
    await shows(region("Why?"), /Also woken by[^]*configmap\/theme[^]*website\/a/);
    await changeTo('"title 10"').getByRole("link", { name: "data.title" }).click();
    await shows(region("Why?"), /"title 9"[^]*"title 10"[^]*Changed by unknown/);

    // The change has long left the first page of the timeline.
    await page.goto(`${url}/objects/cm/page?n=shop&limit=20&seq=${early.seq}&field=data.title`);
    await shows(region("Why?"), /"first"[^]*"second"/);
    await shows(page.locator("li.chosen"), /"second"/);
    await isInView(page.locator("li.chosen"));

    await page.setViewportSize(PHONE);
    await page.goto(`${url}/objects/cm/page?n=shop&limit=20`);
    await changeTo('"title 10"').getByRole("link", { name: "Changed by website" }).click();
    for (const again of [false, true]) {
      if (again)
        await page
          .goto(`${url}/timers`)
          .then(() => page.goBack())
          .then(() => page.reload());
      await shows(region("Why?"), /"title 10"/);
      await isInView(region("Why?"));
    }

    await page.goto(`${url}/objects/cm/long?n=shop`);
    await shows(region("Timeline").locator("ins").first(), /two[^]*after/);
    await page.getByRole("link", { name: "YAML" }).click();
    await shows(region("The object"), /"on": "NO"/);

    for (const [path, pattern] of [
      ["/", /Encrypted records of secrets\S* are left out/],
      ["/objects?q=cm/long", /1 result[^]*Encrypted records of secrets\S* are left out/],
      ["/objects/secret/db?n=shop", /Nothing of this object can be read/],
      ["/objects/cm/copy?n=shop", /may be in an encrypted record/],
    ]) {
      await page.goto(url + path);
      await shows(page.locator("main"), pattern);
    }
    expect(errors).toEqual([]);
  });
});
