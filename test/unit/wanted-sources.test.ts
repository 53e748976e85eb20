import { expect, test } from "vitest";
import { defineSource } from "../../libs/protocol/source.js";
import { refusalOf } from "../../services/watcher/wanted-sources.js";

const configMaps = { cluster: "default", apiVersion: "v1", kind: "ConfigMap", plural: "configmaps", namespaced: true };
const secrets = { ...configMaps, kind: "Secret", plural: "secrets" };
const means = { clusters: ["default", "east"], precedents: [configMaps, secrets].map(defineSource), hasKey: true };

test("a known kind may be adopted with another namespace and selector", () => {
  for (const kind of [configMaps, secrets])
    expect(refusalOf(defineSource({ ...kind, namespace: "shop", selector: "a=b" }), means)).toBeUndefined();
});

test.each([
  ["another kind", defineSource({ ...configMaps, kind: "Pod", plural: "pods" }), /configured to read Pod/],
  ["a kind that is read only in another cluster", defineSource({ ...configMaps, cluster: "east" }), /configured/],
  ["an unknown cluster", defineSource({ ...configMaps, cluster: "west" }), /no cluster "west"/],
  ["another source's ID", { ...defineSource(configMaps), selector: "a=b" }, /not valid/],
  ["a namespace that is a path", defineSource({ ...configMaps, namespace: ".." }), /not valid/],
])("%s is refused", (_, source, reason) => expect(refusalOf(source, means)).toMatch(reason));

test("Secrets are never adopted without encryption, whatever a marker says", () => {
  expect(refusalOf(defineSource(secrets), { ...means, hasKey: false })).toMatch(/no encryption key/);
  for (const fields of [{ kind: "ConfigMap" }, { apiVersion: "../api/v1" }]) {
    const disguised = defineSource({ ...secrets, ...fields });
    expect(refusalOf(disguised, { ...means, precedents: [disguised] })).toMatch(/not valid/);
  }
});
