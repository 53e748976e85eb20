import { kinds } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import controller from "./controller.js";
import { Website } from "./website.js";

const site = { apiVersion: "example.com/v1", kind: "Website", metadata: { name: "shop" }, spec: { html: "Hi" } };

test("publishes the page, and says so", async () => {
  const kit = testController(controller, { objects: [site] });
  await kit.settle();

  expect(kit.get(kinds.ConfigMap, "shop")?.data).toEqual({ "index.html": "Hi" });
  expect(kit.get(Website, "shop")?.status).toMatchObject({ conditions: [{ type: "Ready", status: "True" }] });
});

test("puts back a page that was deleted", async () => {
  const kit = testController(controller, { objects: [site] });
  await kit.settle();

  kit.delete({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "shop" } });
  await kit.settle();
  expect(kit.get(kinds.ConfigMap, "shop")?.data).toEqual({ "index.html": "Hi" });
});
