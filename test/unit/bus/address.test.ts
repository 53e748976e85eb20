import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { nkeys } from "nats";
import { afterAll, afterEach, expect, test, vi } from "vitest";
import { addressFrom } from "../../../cli/address.js";
import { nkeyFrom } from "../../../libs/bus/nkey.js";
import { UsageError } from "../../../libs/platform/usage-error.js";
import { scratchFolder } from "../../../libs/tooling/stack/index.js";

const folder = scratchFolder("reckon-address");
afterAll(() => folder.remove());
afterEach(() => vi.unstubAllEnvs());

const user = nkeys.createUser();
const seedOf = (pair) => Buffer.from(pair.getSeed()).toString();
const seed = seedOf(user);

function file(content) {
  writeFileSync(join(folder.path, "user.nk"), content);
  return join(folder.path, "user.nk");
}

function refusal(env) {
  for (const name in env) vi.stubEnv(name, env[name]);
  try {
    addressFrom({ nats: "nats://127.0.0.1:4222" });
  } catch (error) {
    expect(error).toBeInstanceOf(UsageError);
    expect(error.message).not.toContain(seed.slice(4, 30));
    return error.message;
  }
}

test.each([
  ["alone", seed],
  ["with a byte order mark and CRLF", `\uFEFF${seed}\r\n`],
  ["in UTF-16", Buffer.from(`\uFEFF${seed}\r\n`, "utf16le")],
  ["among comments", `# was ${seedOf(nkeys.createUser())}\n  ${seed} # now\n${user.getPublicKey()}\n`],
  ["in a block", `-----BEGIN USER NKEY SEED-----\n${seed}\n------END USER NKEY SEED------\n`],
])("a seed is found %s", (_, content) => {
  expect(nkeyFrom(file(content))("nonce")).toMatchObject({ nkey: user.getPublicKey() });
});

test.each([
  ["holds no seed", ""],
  ["only a public key", user.getPublicKey()],
  ["several seeds", `${seed}\n${seedOf(nkeys.createUser())}`],
  ["not a user's", seedOf(nkeys.createAccount())],
  ["is damaged", seed.slice(0, -3)],
])("a seed file is refused, and not quoted: %s", (reason, content) => {
  expect(refusal({ NATS_NKEY: file(content) })).toMatch(new RegExp(`${reason}. NATS_NKEY must be`));
});

test("NATS_NKEY is the path of a file, and does not go with NATS_CREDS", () => {
  expect(refusal({ NATS_NKEY: seed })).toMatch(/NATS_NKEY must be the path of a file/);
  expect(refusal({ NATS_NKEY: folder.path })).toMatch(/it is a folder/);
  expect(refusal({ NATS_NKEY: file(seed), NATS_CREDS: file(seed) })).toMatch(/both set/);
});

test.each([
  ...["a.b", "$JS.hub.API", "*", "hub ", "hub\r"].map((value) => ["NATS_JS_DOMAIN", value]),
  ...["a.", ".a", "a..b", "a.>", "a b", "$JS.API", "reckon.shop.events"].map((value) => ["NATS_INBOX_PREFIX", value]),
])("%s may not be %j", (name, value) => {
  expect(refusal({ [name]: value })).toContain(`${name} is ${JSON.stringify(value)}. It must`);
});
