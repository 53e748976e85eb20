import { expect, test } from "vitest";
import { provision } from "../../../libs/bus/provision.js";
import { systemPlatform } from "../../../libs/platform/platform.js";
import { STREAMS } from "../../../libs/protocol/subjects.js";

// On a real NATS 2.9 such a stream lasts microseconds, and about one start in a thousand meets it.
test("a stream that is listed but has no store yet is asked for nothing else until it has one", async () => {
  const calls = [];
  const config = { description: "Reckon format 1, id abc", num_replicas: 1, max_bytes: 1 };
  async function api(call) {
    calls.push(call);
    return { config, created: calls.length < 3 ? "0001-01-01T00:00:00Z" : "2025-01-01T00:00:00Z" };
  }
  const bus = Object.fromEntries(
    STREAMS.map((role) => [
      role,
      { name: role, role, isManaged: true, health: { identify() {} }, connection: { api, platform: systemPlatform } },
    ]),
  );
  await provision(bus, { replicas: 1, maxBytes: 2 });
  expect(calls.slice(0, 4)).toEqual([...Array(3).fill("STREAM.INFO.events"), "STREAM.UPDATE.events"]);
});
