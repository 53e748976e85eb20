// Makes a fresh clone runnable: installs the dependencies if the lock file is newer than they are, then builds.
import { spawnSync } from "node:child_process";
import { statSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

if (Number.parseInt(process.versions.node, 10) < 20) {
  console.error(`Reckon needs Node 20 or later, and this is ${process.version}. Install a newer Node.`);
  process.exit(2);
}

const changedAtMs = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changedAtMs("node_modules/.package-lock.json") < changedAtMs("package-lock.json")) {
  console.error("Installing dependencies (npm ci)");
  const { status } = spawnSync("npm", ["ci", "--ignore-scripts", "--include=dev"], { stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
await import("./build.mjs");
