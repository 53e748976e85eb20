import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { loadLogin } from "../../../libs/cluster/kubeconfig.js";
import { proxyFromEnvironment } from "../../../libs/cluster/proxy-rules.js";
import { scratchFolder } from "../../../libs/tooling/stack/index.js";

afterEach(() => vi.unstubAllEnvs());

test.each([
  ["https://api.example.com", "", true],
  ["https://api.example.com", "*", false],
  ["https://api.example.com", "other.org, EXAMPLE.com ", false],
  ["https://example.com", "example.com", false],
  ["https://example.com", ".example.com,*.example.com", true],
  ["https://api.example.com", ".example.com", false],
  ["https://api.example.com", "*.example.com", false],
  ["https://myexample.com", "example.com", true],
  ["https://example.com", "example.com:443", false],
  ["https://example.com:6443", "example.com:443", true],
  ["https://example.com", "10.0.0.0/8,,:443,[,a/b,10.0.0.0/99", true],
  ["https://10.1.2.3", "10.0.0.0/8", false],
  ["https://10.1.2.3", "10.0.0.0/16,10.0.0.0/99,.3,::/0", true],
  ["https://10.1.2.3:6443", "10.1.2.3:6443", false],
  ["https://[fd00::1]", "fd00::/8", false],
  ["https://[fd00::1]", "FD00:0::1", false],
  ["https://[fd00::1]:6443", "[fd00::1]:6443", false],
  ["https://[fd00::1]", "fd00::2,0.0.0.0/0", true],
  ["https://localhost", "", false],
  ["https://127.8.8.8", "", false],
  ["https://[::1]", "", false],
  ["http://example.com", "", false],
])("with HTTPS_PROXY, whether %s with NO_PROXY=%j has a proxy is %s", (server, NO_PROXY, proxied) => {
  const proxy = proxyFromEnvironment(new URL(server), { HTTPS_PROXY: "proxy:3128", https_proxy: "other", NO_PROXY });
  expect(proxy?.href).toBe(proxied ? "http://proxy:3128/" : undefined);
});

test("a proxy's URL that cannot be read is refused without its password", () => {
  expect(() => proxyFromEnvironment(new URL("https://a"), { HTTPS_PROXY: "http://me:s3/cret@proxy" })).toThrow(
    /^HTTPS_PROXY is not a proxy's URL(?!.*cret)/,
  );
});

test.each([
  ["10.96.0.1", "https://10.96.0.1:6443/"],
  ["fd00:10:96::1", "https://[fd00:10:96::1]:6443/"],
])("a Pod with an empty kubeconfig reaches the API server at %s with its account, and no proxy", (host, href) => {
  const home = scratchFolder("reckon-home");
  onTestFinished(() => home.remove());
  mkdirSync(join(home.path, ".kube"));
  writeFileSync(join(home.path, ".kube/config"), "");
  const env = { HOME: home.path, KUBECONFIG: "", KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: "6443" };
  for (const [name, value] of Object.entries({ ...env, HTTPS_PROXY: "proxy:3128" })) vi.stubEnv(name, value);
  const { server, proxy, user } = loadLogin("default", {});
  expect([server.href, proxy]).toEqual([href, undefined]);
  expect(user.tokenFile).toBe("/var/run/secrets/kubernetes.io/serviceaccount/token");
});
