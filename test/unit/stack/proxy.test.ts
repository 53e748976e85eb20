import { once } from "node:events";
import { connect, createServer } from "node:net";
import { afterEach, beforeEach, expect, test } from "vitest";
import { startProxy, waitFor } from "../../../libs/tooling/stack/index.js";

let echo, proxy, heard;

beforeEach(async () => {
  heard = "";
  echo = createServer((socket) => {
    socket.on("error", () => {}).on("data", (chunk) => (heard += chunk));
    socket.pipe(socket);
  });
  await once(echo.listen(0, "127.0.0.1"), "listening");
  proxy = await startProxy(echo.address().port);
});

afterEach(async () => {
  await proxy.stop();
  echo.close();
});

function dial(text) {
  const client = { socket: connect(proxy.port, "127.0.0.1"), received: "", closed: false };
  client.socket.on("data", (chunk) => (client.received += chunk)).on("error", () => {});
  client.socket.on("close", () => (client.closed = true)).write(text);
  return client;
}

async function roundTrip(text) {
  const client = dial(text);
  await waitFor("the echo", () => client.received === text);
  return client;
}

test("a paused connection holds its bytes and its close while new ones pass", async () => {
  const old = await roundTrip("a");
  proxy.pause({ connections: "existing" });
  old.socket.end("b");
  await roundTrip("c");
  expect([heard, old.closed]).toEqual(["ac", false]);
  proxy.resume();
  await waitFor("the close", () => old.closed);
  expect(old.received).toBe("ab");
});

test("pausing new connections in one direction lets the request arrive and holds the answer", async () => {
  const old = await roundTrip("a");
  proxy.pause({ connections: "new", direction: "toClient" });
  const fresh = dial("b");
  await waitFor("the request", () => heard === "ab");
  old.socket.write("c");
  await waitFor("the old connection's echo", () => old.received === "ac");
  expect(fresh.received).toBe("");
  proxy.resume();
  await waitFor("the answer", () => fresh.received === "b");
});

test("a cut closes what is open, and a refusal also what comes until resume", async () => {
  const first = await roundTrip("a");
  proxy.cut();
  const second = await roundTrip("b");
  proxy.refuse();
  const third = dial("c");
  await waitFor("all to close", () => first.closed && second.closed && third.closed);
  proxy.resume();
  await roundTrip("d");
  expect(heard).toBe("abd");
});

test("carries more than its buffers hold, and forgets a finished connection", async () => {
  const client = dial("x".repeat(8_000_000));
  client.socket.end();
  await waitFor("the close", () => client.closed && proxy.connectionCount === 0);
  expect(client.received.length).toBe(8_000_000);
});
