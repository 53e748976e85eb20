import { readFileSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { nkeys } from "nats";
import { describe, expect, onTestFinished, test } from "vitest";
import { generateKey } from "../../libs/bus/keyring.js";
import { decisionBatchSchema } from "../../libs/protocol/decision.js";
import { startNats } from "../../libs/tooling/stack/index.js";
import { idle } from "../support/idle.js";
import { useStack } from "../support/installation.js";
import { expectProblem } from "../support/readiness.js";
import { WIDGET_CRD, atRest, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });
const RBAC = "rbac.authorization.k8s.io/v1";

async function adminToken(namespace, name) {
  const { api } = stack.kube;
  await api.create({ apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace } });
  const subjects = [{ kind: "ServiceAccount", name, namespace }];
  const roleRef = { kind: "ClusterRole", name: "cluster-admin" };
  await api.create({ apiVersion: RBAC, kind: "RoleBinding", metadata: { name, namespace }, roleRef, subjects });
  return stack.kube.serviceAccountToken(namespace, name);
}

describe("towards the cluster", () => {
  const ways = {
    "a token file": (_, tokenFile) => ({ KUBECONFIG: stack.kube.kubeconfigFor({ user: { tokenFile } }) }),
    "an exec plugin"(widgets, tokenFile) {
      const apiVersion = "client.authentication.k8s.io/v1";
      const script = `const token = require("fs").readFileSync(process.argv[2], "utf8");
        console.log(JSON.stringify({ apiVersion: "${apiVersion}", kind: "ExecCredential", status: { token } }));`;
      const exec = { apiVersion, command: process.execPath, args: [widgets.file("plugin.cjs", script), tokenFile] };
      return { KUBECONFIG: stack.kube.kubeconfigFor({ user: { exec } }) };
    },
    // The account's folder is fixed, so reads of it are sent to the test's own.
    "the Pod's account"(widgets) {
      widgets.file("var/run/secrets/kubernetes.io/serviceaccount/ca.crt", stack.kube.caPem);
      const preload = `import fs from "node:fs";
        import { syncBuiltinESMExports } from "node:module";
        const read = fs.readFileSync;
        const moved = (path) => (String(path).startsWith("/var/run/secrets/") ? ${JSON.stringify(widgets.dir)} + path : path);
        fs.readFileSync = (path, options) => read(moved(path), options);
        syncBuiltinESMExports();`;
      const address = { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: String(stack.kube.port) };
      return {
        ...address,
        KUBECONFIG: undefined,
        HOME: widgets.dir,
        NODE_OPTIONS: `--import=${widgets.file("pod.mjs", preload)}`,
      };
    },
  };

  test.each(Object.keys(ways))("%s is asked again when its token stops working", async (way) => {
    const widgets = await widgetsOn(stack);
    const store = (token) => widgets.file("var/run/secrets/kubernetes.io/serviceaccount/token", token);
    const reckon = widgets.launch("run", { env: ways[way](widgets, store("expired")), args: ["--host", "127.0.0.1"] });
    await expectProblem(reckon, /does not accept these credentials \(401\)/);
    store("");
    if (way !== "an exec plugin") await expectProblem(reckon, /system:anonymous/);
    const token = await adminToken(widgets.namespace, "rotated");
    store(token);
    await widgets.settle(["a"], 1);
    await reckon.stop();
    expect(reckon.output).not.toContain(token);
  });

  test("with a client certificate, a 403 names the missing verb and resource until it is granted", async () => {
    const { api } = stack.kube;
    const widgets = await widgetsOn(stack);
    const metadata = { name: "limited", namespace: widgets.namespace };
    const grant = (verbs) =>
      api.apply({ apiVersion: RBAC, kind: "Role", metadata, rules: [{ apiGroups: ["*"], resources: ["*"], verbs }] });
    const clientCertificate = await stack.kube.authority.issueClient("limited");
    await grant(["get"]);
    await api.create({
      apiVersion: RBAC,
      kind: "RoleBinding",
      metadata,
      roleRef: { kind: "Role", name: "limited" },
      subjects: [{ kind: "User", name: "limited" }],
    });
    const reckon = widgets.launch("run", { env: { KUBECONFIG: stack.kube.kubeconfigFor({ clientCertificate }) } });
    await expectProblem(reckon, /Not allowed to list widgets \(test\.example\.com\) in \S+ \(403\)/);

    await grant(["get", "list", "watch"]);
    await widgets.put("a", { value: 1 });
    await expect
      .poll(async () => (await widgets.timer("a"))?.error)
      .toMatch(/^Not allowed to patch configmaps.* \(403\)/);
    await grant(["*"]);
    await widgets.converged(["a"], 1);
  });

  test("a kubeconfig that impersonates a user has only that user's rights", async () => {
    const widgets = await widgetsOn(stack);
    const KUBECONFIG = stack.kube.kubeconfigFor({ user: { token: stack.kube.token, as: "nobody" } });
    await expectProblem(widgets.launch("watcher", { env: { KUBECONFIG } }), /User "nobody" cannot list/);
  });

  test("the writer refuses a write that the controller did not declare, even under a valid lease", async () => {
    const widgets = await widgetsOn(stack);
    await widgets.start("run");
    await widgets.settle(["a"], 1);
    const { decisions } = await widgets.bus();
    const real = await decisions.last("widget.*.write");
    const batch = await decisions.decode(real, decisionBatchSchema);
    const metadata = { name: "undeclared", namespace: widgets.namespace };
    const target = { apiVersion: "v1", kind: "ServiceAccount", plural: "serviceaccounts", ...metadata };
    const writes = [{ verb: "create", target, body: { metadata } }];
    await decisions.publish(real.subject, { ...batch, decisions: [{ ...batch.decisions[0], run: "planted", writes }] });
    await expect
      .poll(async () => (await widgets.recorded.results()).find(({ run }) => run === "planted"))
      .toMatchObject({ status: "failed", message: expect.stringMatching(/^Refused: widget did not declare/) });
    expect(await stack.kube.api.get({ ...target, metadata })).toBeUndefined();
  });
});

describe("towards the bus", () => {
  const SECRET = "planted-bus-credential";
  const ways = {
    "a token": () => ({ config: `authorization { token: "${SECRET}" }`, env: () => ({ NATS_TOKEN: SECRET }) }),
    "a password in the URL": () => ({
      config: `authorization { user: reckon, password: "${SECRET}@" }`,
      env: (url) => ({ NATS_URL: url.replace("//", `//reckon:${SECRET}%40@`) }),
    }),
    async "a password and a client certificate over TLS"(file) {
      const { authority, caPem } = stack.kube;
      const [server, client, ca] = [
        await authority.issueServer(),
        await authority.issueClient("reckon"),
        file("ca", caPem),
      ];
      return {
        config: `authorization { user: reckon, password: "${SECRET}" }
          tls { cert_file: "${file("s.crt", server.cert)}", key_file: "${file("s.key", server.key)}", ca_file: "${ca}", verify: true }`,
        env: () => ({
          NATS_USER: "reckon",
          NATS_PASSWORD: SECRET,
          NATS_CA: ca,
          NATS_CERT: file("c.crt", client.cert),
          NATS_KEY: file("c.key", client.key),
        }),
      };
    },
    "a credentials file"(file) {
      const [operator, system, tenant, user] = ["Operator", "Account", "Account", "User"].map((role) =>
        nkeys[`create${role}`](),
      );
      const jwt = (issuer, subject, nats) => {
        const claims = { iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { version: 2, ...nats } };
        const signed = [{ typ: "JWT", alg: "ed25519-nkey" }, claims]
          .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
          .join(".");
        return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString("base64url")}`;
      };
      const unlimited = { subs: -1, data: -1, payload: -1 };
      const storage = { mem_storage: -1, disk_storage: -1, streams: -1, consumer: -1 };
      const preload = (one, more) =>
        `${one.getPublicKey()}: "${jwt(operator, one, { type: "account", limits: { ...unlimited, conn: -1, imports: -1, exports: -1, wildcards: true, ...more } })}"`;
      const block = (name, text) => `-----BEGIN ${name}-----\n${text}\n------END ${name}------\n\n`;
      const seed = Buffer.from(user.getSeed()).toString();
      return {
        secret: seed,
        config: `operator: "${jwt(operator, operator, { type: "operator" })}"
          system_account: ${system.getPublicKey()}
          resolver: MEMORY
          resolver_preload { ${preload(system)}, ${preload(tenant, storage)} }`,
        env: () => ({
          NATS_CREDS: file(
            "user.creds",
            block("NATS USER JWT", jwt(tenant, user, { type: "user", ...unlimited })) + block("USER NKEY SEED", seed),
          ),
        }),
      };
    },
  };

  test.each(Object.keys(ways))("%s works, and never appears in a log", async (way) => {
    const widgets = await widgetsOn(stack);
    const { config, env, secret = SECRET } = await ways[way](widgets.file);
    const nats = await startNats({ config });
    onTestFinished(() => nats.stop());
    const wrong = widgets.launch("reconciler", { env: { NATS_URL: nats.url.replace("//", `//wrong:${SECRET}@`) } });
    const right = widgets.launch("run", {
      env: { NATS_URL: nats.url, ...env(nats.url) },
      args: ["--log-level", "debug"],
    });
    await expectProblem(wrong, /Cannot connect to NATS.*Check (the credentials|NATS_CA)/);
    await widgets.settle(["a"], 1);
    await nats.kill();
    await expectProblem(right, /Cannot connect to NATS/);
    await Promise.all([wrong.stop(), right.stop()]);
    for (const { output } of [wrong, right]) expect(output).toContain("Cannot connect to NATS");
    expect(wrong.output + right.output).not.toMatch(new RegExp(`${SECRET}|${secret}`));
  });
});

describe("Secrets", () => {
  async function copier() {
    const widgets = await widgetsOn(stack);
    widgets.file(
      "copier.mjs",
      `import { defineController, kinds, requeueAfter } from "kube-reckon";
      const namespace = "${widgets.namespace}";
      export default defineController({
        name: "copier",
        for: { kind: kinds.Secret, namespace, labels: "copy" },
        owns: [{ kind: kinds.Secret, namespace }],
        async reconcile(secret, ctx) {
          const plain = await ctx.effect("decode", () => atob(secret.data.value));
          ctx.apply(kinds.Secret, { metadata: { name: "copy" }, stringData: { value: plain } }, { owner: secret });
          return requeueAfter("1h");
        },
      });`,
    );
    widgets.configure({ controllers: [{ use: "./copier.mjs" }] });
    const secret = (name, more) => ({
      apiVersion: "v1",
      kind: "Secret",
      metadata: { name, namespace: widgets.namespace, ...more },
    });
    const copied = (value) =>
      expect.poll(async () => (await stack.kube.api.get(secret("copy")))?.data.value).toBe(btoa(value));
    const put = (value) =>
      stack.kube.api.apply({ ...secret("original", { labels: { copy: "" } }), stringData: { value } });
    return { widgets, secret, copied, put };
  }

  test("a controller that touches them is refused without a key, with the command that makes one", async () => {
    const { widgets } = await copier();
    const { code, stderr } = await widgets.run("run", "--port", "0");
    expect([code, stderr]).toEqual([2, expect.stringMatching(/"copier" touches Secrets[^]*reckon keygen/)]);
  });

  test("a timer under a key that was removed too early runs its key, and stops nothing", async () => {
    const { widgets, copied, put } = await copier();
    const first = widgets.launch("run", { env: { RECKON_KEY: generateKey() } });
    await put("one");
    await copied("one");
    await atRest(widgets, "copier");
    await first.stop();

    const second = widgets.launch("run", { env: { RECKON_KEY: generateKey() } });
    await second.ready();
    await expect
      .poll(() => second.metric("controller_runtime_reconcile_total", { result: "requeue_after" }))
      .toBeGreaterThan(0);
    expect(await second.metric("reckon_unreadable_messages_total", { stream: "timers" })).toBe(1);
    await put("two");
    await copied("two");
    expect([await second.metric("reckon_timers"), await second.metric("reckon_bus_joins_total")]).toEqual([1, 3]);
  });

  test("a value that JSON.parse or the API server quotes is masked in the logs, the timers and the history", async () => {
    const { widgets, secret } = await copier();
    widgets.file(
      "copier.mjs",
      `import { defineController, kinds } from "kube-reckon";
      export default defineController({
        name: "copier",
        for: { kind: kinds.Secret, namespace: "${widgets.namespace}" },
        backoff: { initial: "1h", max: "1h" },
        reconcile(secret, ctx) {
          const value = atob(secret.data.value);
          if (secret.metadata.name === "parsed") JSON.parse(value);
          ctx.patch(secret, { metadata: { labels: { value } } });
        },
      });`,
    );
    const key = widgets.file("key", generateKey());
    const reckon = widgets.launch("run", { args: ["--key-file", key] });
    for (const name of ["parsed", "refused"])
      await stack.kube.api.create({ ...secret(name), stringData: { value: "Xq7planted, and no label" } });
    const print = async (...args) => (await widgets.run(...args, "--key-file", key)).stdout;
    for (const pattern of [/failed: Unexpected token \(masked\)/, /failed: .*Invalid value: "\(masked\)"/])
      await reckon.waitForLog(pattern);
    await reckon.stop();

    const printed = await Promise.all([print("status"), print("tail", "--since", "1h", "--until", "0s", "--full")]);
    for (const text of [...printed, reckon.output]) {
      expect(text).toMatch(/Invalid value: \\?"\(masked\)/);
      expect(text).not.toContain("Xq7");
    }
  });

  test("a planted value is nowhere in the NATS store or the logs, and keys can be rotated", async () => {
    const { widgets, secret, copied, put } = await copier();
    const PLANTED = "planted-secret-value-0123456789";
    const [oldKey, newKey] = [(await widgets.run("keygen")).stdout.trim(), generateKey()];
    const launch = (env, ...args) => widgets.launch("run", { env, args: ["--log-level", "debug", ...args] });
    const first = launch({ RECKON_KEY: oldKey });
    await put(PLANTED);
    await copied(PLANTED);
    await idle(widgets);
    await first.stop();

    const second = launch({}, "--key-file", widgets.file("keys", `\uFEFF# newest first\r\n${newKey}\r\n${oldKey}\r\n`));
    await second.ready();
    await expect.poll(() => second.metric("reckon_timers")).toBe(1);
    await stack.kube.api.delete(secret("copy"));
    await copied(PLANTED);
    await atRest(widgets, "copier");
    await second.stop();

    launch({ RECKON_KEY: newKey });
    await put(`${PLANTED}-changed`);
    await copied(`${PLANTED}-changed`);

    await stack.nats.shutDown();
    const files = readdirSync(stack.nats.storeDir, { recursive: true }).map((name) => join(stack.nats.storeDir, name));
    const stored = files.flatMap((path) => (statSync(path).isFile() ? [readFileSync(path, "latin1")] : [])).join();
    const everything = stored + widgets.services().map(({ output }) => output);
    expect(stored).toContain(`${widgets.namespace}.original`);
    for (const text of [PLANTED, btoa(PLANTED).slice(0, 36), oldKey, newKey])
      expect(everything.includes(text), text).toBe(false);
  });
});
