import { expect, test } from "vitest";
import { BusFullError } from "../../../libs/bus/errors.js";
import { systemPlatform } from "../../../libs/platform/platform.js";
import { publishWithBackpressure } from "../../../libs/runtime/membership/backpressure.js";

// A heartbeat that finds the server full ends the connection, and every request then fails with that same error.
test("a publish stops waiting for room once its connection has ended, even if that ended for lack of room", async () => {
  const reason = new BusFullError("full");
  let tries = 0;
  const publish = () => Promise.reject(++tries > 100 ? new Error("It spins.") : reason);
  const stream = { publish, connection: { signal: AbortSignal.abort(reason), platform: systemPlatform } };
  await expect(publishWithBackpressure(stream, { fail() {} }, "a", 1, {})).rejects.toBe(reason);
});
