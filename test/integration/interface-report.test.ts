// Holds running services to test/interface/report.txt. Unit tests check the other kinds of item.
import { readFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import ts from "typescript";
import { afterAll, beforeAll, test } from "vitest";
import { freePort, startReckon } from "../../libs/tooling/stack/index.js";
import { expectReported, nodesInSources, reported, ROOT } from "../interface/report.js";
import { useStack } from "../support/installation.js";

const stack = useStack();
const services = new Map();
const declared = () => join(stack.dir, "metrics.jsonl");
let tlsPort;

beforeAll(async () => {
  const config = { bus: { maxBytes: "64Mi" }, controllers: [{ use: join(ROOT, "test/interface/controller.mjs") }] };
  writeFileSync(join(stack.dir, "reckon.yaml"), JSON.stringify(config));
  const options = {
    cwd: stack.dir,
    env: { ...stack.env, DECLARED_METRICS: declared() },
    nodeArgs: ["--import", pathToFileURL(join(ROOT, "test/interface/declared-metrics.mjs")).href],
  };
  tlsPort = await freePort();
  const commands = {
    run: ["run"],
    "dry-run": ["run", "--dry-run"],
    webhook: ["webhook", "--no-register", "--tls-port", String(tlsPort)],
    console: ["console"],
  };
  for (const [name, args] of Object.entries(commands))
    services.set(name, startReckon([...args, "--port", "0"], options));
  await Promise.all([...services.values()].map((service) => service.ready()));
});
afterAll(() => Promise.all([...services.values()].map((service) => service.kill())));

test("no metric, and no label of one, leaves", () => {
  const metrics = readFileSync(declared(), "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line))
    // These are prom-client's own, and vary with the platform.
    .filter(({ name }) => !/^(process|nodejs)_/.test(name));
  expectReported(
    "metric",
    metrics.flatMap(({ name, type, labelNames }) => [`${name} ${type}`, ...labelNames.map((one) => `${name}{${one}}`)]),
  );
});

/** The servers keep no table of routes. A new one is found by trying each word that their source puts in a path. */
function candidatePaths() {
  const texts = nodesInSources(/node:https?"|healthz/)
    .filter((node) => ts.isStringLiteral(node) || ts.isRegularExpressionLiteral(node))
    .map(({ text }) => text)
    .filter((text) => /^\/\S*$/.test(text));
  const words = texts.flatMap((text) => text.match(/[a-z][\w-]+/g) ?? []);
  return new Set([
    "/",
    ...texts.filter((text) => /^[\w/-]+$/.test(text)),
    ...words.flatMap((word) => [`/${word}`, `/${word}/*`, `/${word}/*/*`]),
    ...reported("route").flatMap((item) => item.split(" GET ")[1] ?? []),
  ]);
}

test("no route leaves", async () => {
  const routes = [];
  // What is under these serves the console's own pages, and is not public.
  const paths = [...candidatePaths()].filter((path) => !/^\/(api|assets)\//.test(path));
  for (const [name, service] of services) {
    for (const path of paths) {
      const response = await fetch((await service.url()) + path.replaceAll("*", "any"));
      await response.arrayBuffer();
      if (response.ok) routes.push(`${name} GET ${path}`);
    }
  }
  const allowed = await new Promise((resolve, reject) => {
    // The certificate is one that the webhook has just made for itself.
    const options = { rejectUnauthorized: false, agent: false };
    get(`https://127.0.0.1:${tlsPort}/check.example.com`, options, (got) => resolve(got.resume().headers.allow)).on(
      "error",
      reject,
    );
  });
  if (allowed) routes.push(`webhook ${allowed} /<the webhook's name>`);
  expectReported("route", routes);
});
