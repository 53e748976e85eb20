import fc from "fast-check";
import { expect, test } from "vitest";
import { carriesToken, namesLoopback, tokenFor } from "../../../services/console/access.js";
import { Rates } from "../../../services/console/rates.js";
import { throttled } from "../../../services/console/throttle.js";

test("only loopback's own names pass the Host check", () => {
  const own = ["localhost", "LOCALHOST:80", "127.0.0.1:8085", "127.1.2.3", "[::1]:8085"];
  const others = [
    undefined,
    "",
    "example.com",
    "localhost.example.com",
    "127.0.0.1.example.com",
    "localhost:x",
    "[::]",
  ];
  expect([...own, ...others].filter(namesLoopback)).toEqual(own);
});

test("an address beyond loopback needs a token, and a refusal does not quote it", () => {
  expect(tokenFor("::1", "")).toBeUndefined();
  expect(tokenFor("0.0.0.0", "0123456789abcdef\n")).toBe("0123456789abcdef");
  for (const host of ["0.0.0.0", "::", "", "example.com"]) expect(() => tokenFor(host, " ")).toThrow("needs a token");
  expect(() => tokenFor("127.0.0.1", "hunter2")).toThrow(/^(?!.*hunter2).*at least 16/);
});

test("any token is accepted as a link's fragment spells it, encoded or not, and no other is", () => {
  const piece = fc.constantFrom(..."a%&#+=?\\\"<>`'", "%22", "%41", "%zz");
  const property = fc.property(fc.string({ unit: piece, minLength: 16 }), (token) => {
    const inLink = (text) => new URL(`http://localhost/#${text}`).hash.slice(1);
    for (const given of [token, inLink(token), inLink(encodeURIComponent(token))]) {
      expect(carriesToken(`Bearer ${given}`, token)).toBe(true);
      expect(carriesToken(`Bearer ${given}`, `${token}b`)).toBe(false);
    }
  });
  fc.assert(property, { seed: 1 });
});

test("a worker that leaves or joins does not distort the rates", () => {
  const worker = (id, runs) => ({ id, controllers: { one: { runs } } });
  const rates = new Rates();
  rates.sample(0, 100, [worker("a", 500), worker("b", 900)]);
  rates.sample(2000, 130, [worker("a", 510), worker("c", 4), { id: "w", controllers: { one: { writes: 3 } } }]);
  expect(rates.samples).toEqual([{ events: 15, runs: 7, writes: 1.5 }]);
});

test("requests share a refresh, rest after a slow one, and try again after a failed one", async () => {
  let [nowMs, calls] = [0, 0];
  const refresh = throttled(
    async () => {
      nowMs += 100;
      if (++calls === 2) throw new Error("lost");
    },
    () => nowMs,
  );
  await Promise.all([refresh(), refresh()]);
  nowMs += 399;
  await refresh();
  expect(calls).toBe(1);
  nowMs += 1;
  await expect(refresh()).rejects.toThrow("lost");
  await refresh();
  expect(calls).toBe(3);
});

test("a refresh that hangs holds up no request after the first", async () => {
  let calls = 0;
  const refresh = throttled(
    () => (++calls === 1 ? Promise.resolve() : new Promise(() => undefined)),
    () => 0,
  );
  for (let request = 0; request < 3; request++) await refresh();
  expect(calls).toBe(2);
});
