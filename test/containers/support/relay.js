// Runs inside a sandbox. It is sent listening sockets from outside, and leads their connections to addresses inside.
import { connect } from "node:net";
import { pipeline } from "node:stream";

process.on("message", (target, server) => {
  server.on("connection", (outer) => {
    pipeline(outer.setNoDelay(), connect({ ...target, noDelay: true }), outer, () => {});
  });
  process.send("relaying");
});
