// Each kubeconfig is given to the real kubectl and to Reckon's client, and both ask the API server who they are.
import { execFile } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { devNull, networkInterfaces } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { stringify } from "yaml";
import { KubeClient } from "../../libs/cluster/client.js";
import { findPrograms, startKube } from "../../libs/tooling/stack/index.js";
import { certificateChain, startGateway, startHttpProxy, startSocksProxy } from "../support/cluster-fronts.js";

const V1 = "client.authentication.k8s.io/v1";
const PROXY_VARIABLES = ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"].flatMap((name) => [name, name.toLowerCase()]);
const hasIPv6 = Object.values(networkInterfaces()).some((all) => all.some(({ address }) => address === "::1"));
let kube, kubectl, chain, dir;

beforeAll(async () => {
  [kube, { kubectl }, chain] = await Promise.all([startKube(), findPrograms(["kubectl"]), certificateChain()]);
});
afterAll(() => kube?.stop());
beforeEach(({ task }) => {
  dir = join(kube.dir, task.id);
  setEnv({ ...Object.fromEntries(PROXY_VARIABLES.map((name) => [name, undefined])), HOME: dir });
});
afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

function setEnv(env) {
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
}

function file(name, content) {
  mkdirSync(dirname(join(dir, name)), { recursive: true });
  writeFileSync(join(dir, name), content, { mode: 0o700 });
  return join(dir, name);
}

const read = (name) => readFileSync(join(dir, name), "utf8");

function config({ cluster, user = { token: kube.token }, clusters = [], users = [], contexts = [] } = {}) {
  const reach = { server: kube.url, "certificate-authority-data": btoa(kube.caPem), ...cluster };
  return {
    clusters: [...clusters, { name: "c", cluster: reach }],
    users: [...users, { name: "u", user }],
    contexts: [...contexts, { name: "x", context: { cluster: "c", user: "u" } }],
    "current-context": "x",
  };
}

const useText = (text) => setEnv({ KUBECONFIG: file("config", text) });
const use = (parts) => useText(stringify(config(parts)));

async function started(starting) {
  const front = await starting;
  onTestFinished(front.close);
  return front;
}

async function useGateway(caPem, { path = "", ...options } = {}) {
  const { port } = await started(startGateway(kube, { serving: chain.serving, ...options }));
  const server = `https://${options.host ? `[${options.host}]` : "127.0.0.1"}:${port}${path}`;
  use({ cluster: { server, "certificate-authority-data": caPem && btoa(caPem) } });
}

/** A plugin that notes each of its runs in `runs`, and prints the file `answer`. */
function plugin(status, { script = "", ...exec } = {}) {
  answer(status, exec.apiVersion);
  file("bin/login", `#!/bin/sh\ncd "${dir}"\necho "$KUBERNETES_EXEC_INFO" | grep . >> runs\n${script}\ncat answer\n`);
  return { exec: { apiVersion: V1, command: "./bin/login", interactiveMode: "IfAvailable", ...exec } };
}
const answer = (status, apiVersion = V1) =>
  file("answer", JSON.stringify({ apiVersion, kind: "ExecCredential", status }));
const runs = () => read("runs").trim().split("\n").map(JSON.parse);

async function kubectlIs() {
  const { stdout } = await promisify(execFile)(kubectl, ["auth", "whoami", "-o", "json"]);
  return JSON.parse(stdout).status.userInfo;
}

async function reckonIs(client = new KubeClient("default", {}), signal = undefined) {
  const resource = { apiVersion: "authentication.k8s.io/v1", plural: "selfsubjectreviews" };
  return (await client.call({ verb: "create", resource, body: {}, signal })).status.userInfo;
}

async function expectBoth(username) {
  const expected = await kubectlIs();
  expect(expected.username).toBe(username);
  expect(await reckonIs()).toEqual(expected);
}

const ACCEPTED = {
  "unused entries that are incomplete": () =>
    use({
      clusters: [{ name: "a" }, { name: "b", cluster: { "certificate-authority": "gone" } }, { cluster: null }],
      users: [{ name: "a" }, { name: "b", user: { exec: {}, tokenFile: "gone" } }, { user: null }],
      contexts: [{ name: "a" }, { name: "b", context: { cluster: "", user: "" } }, { context: null }],
    }),
  "a CA with only an intermediate": () => useGateway(chain.intermediate),
  "a CA with only the server's own certificate": () => useGateway(chain.leaf),
  "a server with a path": () => useGateway(chain.root, { prefix: "/k8s/c-1", path: "/k8s/c-1/" }),
  ...(hasIPv6 && { "a server at an IPv6 address": () => useGateway(chain.root, { host: "::1" }) }),
  ...(process.platform === "linux" && {
    "no CA, and a system that trusts the server": async () => {
      setEnv({ SSL_CERT_FILE: file("system.pem", chain.root) });
      await useGateway(undefined);
    },
  }),
  "a server with no scheme, which gets no credentials": async () => {
    const { port } = await started(startGateway(kube, {}));
    use({ cluster: { server: `localhost:${port}` }, user: { token: "must-not-be-sent" } });
  },
  "a tls-server-name": () =>
    use({ cluster: { server: `https://0.0.0.0:${kube.port}`, "tls-server-name": "localhost" } }),
  "a tls-server-name that is an address": () =>
    use({ cluster: { server: `https://0.0.0.0:${kube.port}`, "tls-server-name": "127.0.0.1" } }),
  "`yes` for true": () =>
    use({ cluster: { "certificate-authority-data": undefined, "insecure-skip-tls-verify": "yes" } }),
  "a byte order mark and CRLF": () => useText(`\ufeff${stringify(config()).replaceAll("\n", "\r\n")}`),
  "JSON with tabs": () => useText(JSON.stringify(config(), null, "\t")),
  "a second document": () => useText(`${stringify(config())}---\nkind: Config\n`),
  "more than 1 MiB": () => use({ users: [{ name: "large", user: { token: "x".repeat(2 ** 20) } }] }),
  "a list of files, each with its own relative paths, of which the first to name something wins": () => {
    const { clusters, users, contexts } = config({
      cluster: { "certificate-authority-data": undefined, "certificate-authority": "ca.pem" },
      user: { tokenFile: "../token" },
    });
    file("one/ca.pem", kube.caPem);
    file("token", `${kube.token}\n`);
    const files = [
      ...[devNull, join(dir, "missing"), "", file("empty", "")],
      file("one/config", stringify({ clusters, users: null, "current-context": "" })),
      file("two/config", stringify({ users, contexts, "current-context": "x" })),
      file("last", stringify({ ...config({ user: { token: "wrong", as: "wrong" } }), "current-context": "wrong" })),
    ];
    setEnv({ KUBECONFIG: files.join(":") });
  },
  "a token beside a tokenFile that is gone": () => use({ user: { token: kube.token, tokenFile: "gone" } }),
  "a token beside a plugin, which is not run": () =>
    use({ user: { token: kube.token, ...plugin({}, { command: "not-installed" }) } }),
  "an oidc auth-provider's id-token": async () => {
    const provided = { "idp-issuer-url": kube.url, "client-id": "kubectl" };
    await kube.api.apply({ apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "oidc" } });
    const token = await kube.serviceAccountToken("default", "oidc");
    use({ user: { "auth-provider": { name: "oidc", config: { ...provided, "id-token": token } } } });
    return "system:serviceaccount:default:oidc";
  },
  "a plugin with arguments and variables": () => {
    const exec = { args: ["a b"], env: [{ name: "A", value: "a b" }], script: '[ "$1" = "$A" ] || exit 1' };
    use({ user: plugin({ token: kube.token }, exec) });
  },
  "a v1beta1 plugin with null for its lists": () =>
    use({
      user: plugin(
        { token: kube.token },
        { apiVersion: `${V1}beta1`, interactiveMode: undefined, args: null, env: null },
      ),
    }),
  "a plugin that leaves a browser running": () => {
    const script = `(while [ -e answer ]; do sleep 0.1; done) > /dev/null &`;
    onTestFinished(() => rmSync(join(dir, "answer")));
    // Only Reckon gets the browser: `execFile` would wait for the standard error that it shares with kubectl.
    use({ user: plugin({ token: kube.token }, { script: `[ "$(wc -l < runs)" -eq 1 ] || { ${script} }` }) });
  },
};

test.each(Object.keys(ACCEPTED))("as kubectl, it accepts %s", async (name) => {
  await expectBoth((await ACCEPTED[name]()) ?? "admin");
});

const REFUSED = {
  "a CA that did not sign the server's certificate": [
    () => use({ cluster: { "certificate-authority-data": btoa(chain.intermediate) } }),
    /certificate.*Check the kubeconfig's certificate-authority/,
  ],
  "a tls-server-name that the certificate lacks": [
    () => use({ cluster: { "tls-server-name": "10.0.0.1" } }),
    /10\.0\.0\.1.*tls-server-name/,
  ],
  "a cluster with no server": [() => use({ cluster: { server: undefined } }), /cluster "c".*no server/],
  "a field of the wrong type": [() => use({ user: { as: "a", "as-groups": "b" } }), /user "u".*as-groups/],
  "groups without a user": [() => use({ user: { token: kube.token, "as-groups": ["a"] } }), /as-groups.*needs `as`/],
  "a plugin that is not installed": [
    () => use({ user: plugin({}, { command: "not-installed", installHint: "Get it with: brew install it" }) }),
    /not-installed.*not found.*brew install it/s,
  ],
  "a plugin that needs a terminal": [() => use({ user: plugin({}, { interactiveMode: "Always" }) }), /terminal/],
  "a plugin that gives nothing": [() => use({ user: plugin({}) }), /neither a token nor a certificate/],
  "a plugin whose output is cut, which is not quoted": [
    () => use({ user: plugin({}, { script: `echo '{"status": {"token": "s3cret'; exit` }) }),
    /^(?!.*s3cret).*printed no ExecCredential/s,
  ],
  "a proxy's wrong password, which is not quoted": [
    async () => {
      const { port } = await started(startHttpProxy(kube.port, { login: "me:right" }));
      use({ cluster: { "proxy-url": `http://me:s3cret@127.0.0.1:${port}` } });
    },
    /^(?!.*s3cret).*through the proxy http:\/\/127.*407/s,
  ],
};

test.each(Object.keys(REFUSED))("as kubectl, it refuses %s", async (name) => {
  const [arrange, message] = REFUSED[name];
  await arrange();
  await expect(kubectlIs()).rejects.toThrow();
  await expect(reckonIs()).rejects.toThrow(message);
});

test("a user is impersonated with groups, a uid and extra fields", async () => {
  const extra = { "example.com/Team (a)": ["x", "y, z"], scopes: ["vïew"] };
  use({ user: { token: kube.token, as: "zoë 山", "as-uid": "7", "as-groups": ["a, b", "c"], "as-user-extra": extra } });
  await expectBoth("zoë 山");
  expect(await reckonIs()).toMatchObject({ uid: "7", groups: ["a, b", "c", "system:authenticated"] });
  const listing = new KubeClient("default", {}).call({ verb: "list", resource: { apiVersion: "v1", plural: "pods" } });
  await expect(listing).rejects.toThrow('User "zoë 山" cannot list');
});

test.each([true, false])("with provideClusterInfo %s, a plugin is told what kubectl tells it", async (provide) => {
  const { port } = await started(startHttpProxy(kube.port));
  file("ca.pem", kube.caPem);
  const cluster = {
    "certificate-authority-data": undefined,
    "certificate-authority": "ca.pem",
    "tls-server-name": "localhost",
    "proxy-url": `http://127.0.0.1:${port}`,
    "disable-compression": true,
    extensions: [
      { name: "other", extension: { a: 1 } },
      { name: "client.authentication.k8s.io/exec", extension: { audience: "shop", retries: 2 } },
    ],
  };
  use({ cluster, user: plugin({ token: kube.token }, { provideClusterInfo: provide }) });
  await expectBoth("admin");
  const [byKubectl, byReckon] = runs();
  expect(byReckon).toEqual(byKubectl);
  expect(byReckon.spec.cluster?.config.audience).toBe(provide ? "shop" : undefined);
});

test("a plugin's certificate is used until it expires, and a refused token is replaced", async () => {
  const expirationTimestamp = new Date(Date.now() + 20_000).toISOString();
  const { cert, key } = await kube.authority.issueClient("first");
  use({ user: plugin({ clientCertificateData: cert, clientKeyData: key, expirationTimestamp }) });
  await expectBoth("first");
  const client = new KubeClient("default", {});
  await Promise.all([reckonIs(client), reckonIs(client)]);
  answer({ token: "revoked" });
  expect([(await reckonIs(client)).username, runs().length]).toEqual(["first", 3]);

  const clock = vi.spyOn(Date, "now").mockReturnValue(Date.parse(expirationTimestamp));
  await expect(reckonIs(client)).rejects.toThrow(/401/);
  answer({ token: kube.token });
  clock.mockReturnValue(Date.parse(expirationTimestamp) + 2000);
  expect((await reckonIs(client)).username).toBe("admin");
});

test("a login prompt is shown while its plugin waits, and a long login is not started twice", async () => {
  const script = "printf 'Open the browser: ' >&2; until [ -e done ]; do sleep 0.02; done";
  use({ user: plugin({ token: kube.token }, { script }) });
  let shown = "";
  vi.spyOn(process.stderr, "write").mockImplementation((text) => Boolean((shown += text)));
  onTestFinished(() => void file("done", ""));
  const [client, impatient] = [new KubeClient("default", {}), new AbortController()];
  const first = reckonIs(client, impatient.signal);
  await expect.poll(() => shown, { timeout: 10_000 }).toBe("Open the browser: ");
  impatient.abort();
  await expect(first).rejects.toThrow(/credentials/);

  vi.spyOn(Date, "now").mockReturnValue(Date.now() + 60_000);
  const second = reckonIs(client);
  file("done", "");
  expect([(await second).username, runs().length]).toEqual(["admin", 1]);
});

test("a plugin that fails is reported with its last words", async () => {
  vi.spyOn(process.stderr, "write").mockReturnValue(true);
  use({ user: plugin({}, { script: "echo 'Run: cloud login' >&2; exit 3" }) });
  await expect(reckonIs()).rejects.toThrow(/status 3.*Run: cloud login/);
});

async function expectTunnels({ asked }, targets) {
  expect([(await kubectlIs()).username, ...new Set(asked.splice(0))]).toEqual(["admin", ...targets]);
  const client = new KubeClient("default", {});
  await reckonIs(client);
  expect([(await reckonIs(client)).username, ...asked]).toEqual(["admin", ...targets]);
}

// 0.0.0.0 leads to this machine and is no loopback address, so both ways work. `$` stands for the proxy.
test.each([
  ["0.0.0.0", { HTTPS_PROXY: "http://me:p%40ss@$" }, true],
  ["0.0.0.0", { https_proxy: "me:p%40ss@$", NO_PROXY: "10.0.0.0/8,.0,0.0.0.0:1" }, true],
  ["0.0.0.0", { HTTPS_PROXY: "socks5://$" }, true],
  ...(process.platform === "linux" ? [["0.0.0.0", { HTTPS_PROXY: "https://me:p%40ss@$" }, true]] : []),
  ["0.0.0.0", { HTTPS_PROXY: "http://$", no_proxy: "example.com, 0.0.0.0/8" }, false],
  ["0.0.0.0", { HTTP_PROXY: "http://$" }, false],
  ["127.0.0.1", { HTTPS_PROXY: "http://$" }, false],
  ["127.0.0.1", { "proxy-url": "http://me:p%40ss@$", HTTPS_PROXY: "http://$", NO_PROXY: "*" }, true],
  ["localhost", { "proxy-url": "socks5://$" }, true],
])("as for kubectl, whether %s with %j is reached through the proxy is %s", async (host, settings, proxied) => {
  const [address] = Object.values(settings);
  const serving = address.startsWith("https:") ? chain.serving : undefined;
  const proxy = await started(
    address.startsWith("socks") ? startSocksProxy(kube.port) : startHttpProxy(kube.port, { serving, login: "me:p@ss" }),
  );
  const { "proxy-url": url, ...env } = JSON.parse(JSON.stringify(settings).replaceAll("$", `127.0.0.1:${proxy.port}`));
  // kubectl checks a proxy's certificate as it does the server's: against the kubeconfig's CA and name.
  const trusted = {
    "tls-server-name": "localhost",
    "certificate-authority-data": btoa(`${kube.caPem}\n${chain.root}`),
  };
  setEnv(env);
  use({ cluster: { server: `https://${host}:${kube.port}`, "proxy-url": url, ...trusted } });
  await expectTunnels(proxy, proxied ? [`${host}:${kube.port}`] : []);
});

test.runIf(hasIPv6)("as kubectl, it asks a proxy for an IPv6 address in brackets", async () => {
  const { port } = await started(startGateway(kube, { serving: chain.serving, host: "::1" }));
  const proxy = await started(startHttpProxy(port, { host: "::1" }));
  const cluster = { server: `https://[::1]:${port}`, "proxy-url": `http://[::1]:${proxy.port}` };
  use({ cluster: { ...cluster, "certificate-authority-data": btoa(chain.root) } });
  await expectTunnels(proxy, [`[::1]:${port}`]);
});
