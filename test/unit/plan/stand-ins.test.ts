import { describe, expect, test } from "vitest";
import { Values } from "../../../libs/inspect/history/stand-ins/values.js";
import { kinds } from "../../../libs/sdk/index.js";
import { clusterWith } from "../../support/planned.js";
import { App, app, ref } from "./fixtures.js";

const PASSWORD = "hunter2-xyzzy";
const annotations = { replicable: "true", "copy-of": "shop/a", "openshift.io/token-secret.value": "eyJhbGci.token" };
const secret = {
  ...ref(kinds.Secret, "login"),
  data: { password: btoa(PASSWORD), again: btoa(PASSWORD), weak: btoa("login") },
};
const cluster = clusterWith([app("a", { url: "https://db.example/x" }), secret], {
  for: App,
  reads: [kinds.Secret],
  reconcile() {},
});

describe("stand-ins", () => {
  test("are equal for equal values, and differ between exports", async () => {
    const [one, other] = [await Values.in(cluster.history()), await Values.in(cluster.history())];
    const { data } = one.inSecret(secret);
    expect([atob(data.password), data.again]).toEqual([one.standIn(PASSWORD), data.password]);
    expect(new Set([secret.data.password, data.password, data.weak, other.inSecret(secret).data.password]).size).toBe(
      4,
    );
  });

  test("leave the annotations that only name things", async () => {
    const given = { ...secret, metadata: { annotations: { ...annotations, hint: "login" } } };
    expect((await Values.in(cluster.history())).inSecret(given).metadata.annotations).toEqual({
      ...annotations,
      "openshift.io/token-secret.value": expect.stringMatching(/^stand-in-/),
      hint: expect.stringMatching(/^stand-in-/),
    });
  });

  test("keep an effect's values only if each is a Secret's own, or in the file anyway", async () => {
    const values = await Values.in(cluster.history());
    const exactly = (input) => values.exactly({ input }, () => false)?.input;
    expect(exactly(["shop/a", PASSWORD, btoa(PASSWORD), "https://db.example/x", 7, true])).toEqual([
      "shop/a",
      values.standIn(PASSWORD),
      btoa(values.standIn(PASSWORD)),
      "https://db.example/x",
      7,
      true,
    ]);
    for (const derived of [`db://${PASSWORD}@a`, "a:login", "9f86d081", 493_817])
      expect(exactly(derived)).toBeUndefined();
  });
});
