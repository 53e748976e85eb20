import { expect, test } from "vitest";
import { installationOn } from "../support/installation.js";

const MODULE = `import { defineController, kinds } from "kube-reckon";
export default defineController({ name: "mine", for: { kind: kinds.Pod, labels: LABELS }, reconcile() {} });`;

test.each([
  [
    "an unknown key",
    "controllers:\n  - use: node-resources\n    concurency: 3",
    /reckon\.yaml:3: controllers\[0\]\.concurency: .*concurrency/,
  ],
  [
    "an unknown controller",
    "controllers:\n  - use: nodes",
    /reckon\.yaml:2: controllers\[0\]\.use: unknown controller "nodes".*node-resources/,
  ],
  [
    "a bad duration",
    "controllers:\n  - use: node-resources\n    timeout: soon",
    /reckon\.yaml:3: controllers\[0\]\.timeout: "soon" is not a duration. Write it like/,
  ],
  [
    "a bad setting",
    "controllers:\n  - use: node-critical-components\n    settings: { backoff: 5 x }",
    /reckon\.yaml:3: controllers\[0\]\.settings\.backoff: /,
  ],
  ["a bad selector", "controllers:\n  - use: ./selector.mjs", /reckon\.yaml:2: controllers\[0\]\.use: .*selector/],
  [
    "a missing module",
    "controllers:\n  - use: ./nowhere.ts",
    /reckon\.yaml:2: controllers\[0\]\.use: .*not found.*relative to the configuration file/,
  ],
  [
    "no default export",
    "controllers:\n  - use: ./named.mjs",
    /reckon\.yaml:2: controllers\[0\]\.use: .*no default export. Add "export default"/,
  ],
  [
    "a duplicate name",
    "controllers:\n  - use: node-resources\n  - use: node-resources",
    /reckon\.yaml:3: controllers\[1\]: duplicate name "node-resources".*give one its own/,
  ],
  [
    "an unknown cluster",
    "controllers:\n  - use: node-resources\n    cluster: far",
    /reckon\.yaml:3: controllers\[0\]\.cluster: unknown cluster "far". Add it/,
  ],
  ["broken YAML", "controllers: [\n", /reckon\.yaml:\d: .*Correct the YAML/],
  [
    "no kubeconfig",
    "\uFEFF# saved on Windows\r\ncontrollers:\r\n  - use: node-resources\r\n",
    /KUBECONFIG names .*no such file. Set KUBECONFIG/,
  ],
])("%s exits 2 with the place and the fix, and no stack trace", async (_, config, message) => {
  const installation = installationOn({ env: { KUBECONFIG: "no-such-file", NATS_URL: "nats://127.0.0.1:0" } });
  installation.file("reckon.yaml", config);
  installation.file("selector.mjs", MODULE.replace("LABELS", '"a in (b"'));
  installation.file("named.mjs", "export const controller = {};");
  const { code, stderr } = await installation.run("watcher", "--port", "0");
  expect(stderr).toMatch(message);
  expect(stderr).not.toMatch(/^\s+at /m);
  expect(code).toBe(2);
});
