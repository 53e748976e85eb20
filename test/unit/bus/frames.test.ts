import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { UnreadableError, decodeFrame, encodeFrame } from "../../../libs/bus/frame.js";
import { Keyring, MissingKeyError, generateKey } from "../../../libs/bus/keyring.js";
import { token } from "../../../libs/protocol/subjects.js";

const seeded = { seed: 1, numRuns: 200 };
const [oldKey, newKey] = [generateKey(), generateKey()];
const anyText = fc.string({ unit: "binary" });

test("a value comes back from its frame, plain or sealed, small or compressed", () => {
  const keyring = new Keyring(newKey);
  fc.assert(
    fc.property(anyText, fc.constantFrom(1, 20_000), fc.boolean(), (text, times, sealed) => {
      const value = { text: text.repeat(times) };
      const frame = encodeFrame(value, "subject", sealed ? keyring : undefined);
      return decodeFrame(frame, "subject", z.object({ text: z.string() }), keyring).text === value.text;
    }),
    { ...seeded, numRuns: 40 },
  );
});

test("an old key still opens what it sealed, and a missing key is told from garbage", () => {
  const frame = encodeFrame("secret", "subject", new Keyring(oldKey));
  expect(decodeFrame(frame, "subject", z.string(), new Keyring(`${newKey},${oldKey}`))).toBe("secret");
  expect(() => decodeFrame(frame, "subject", z.string(), new Keyring(newKey))).toThrow(MissingKeyError);
});

test("a sealed message that was changed, or moved to another subject, does not open", () => {
  const keyring = new Keyring(newKey);
  const frame = encodeFrame("secret", "subject", keyring);
  expect(() => decodeFrame(frame, "another", z.string(), keyring)).toThrow(UnreadableError);
  frame[frame.length - 20] ^= 1;
  expect(() => decodeFrame(frame, "subject", z.string(), keyring)).toThrow(UnreadableError);
});

test("a bad key is refused without being quoted", () => {
  expect(() => new Keyring(`${newKey}\nhunter2`)).toThrow(
    /^key 2 is not 32 bytes in base64. Make one with: reckon keygen$/,
  );
});

test("any text becomes one subject token, and different texts different ones", () => {
  const tricky = fc.string({ unit: fc.constantFrom("~", "2", "e", ".", "u", "*", ">", " ", "é"), maxLength: 4 });
  fc.assert(
    fc.property(anyText, (text) => /^[\w~-]+$/.test(token(text))),
    seeded,
  );
  fc.assert(
    fc.property(tricky, tricky, (a, b) => (token(a) === token(b)) === (a === b)),
    seeded,
  );
});
