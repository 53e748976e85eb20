import { generateKeyPairSync, randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type CertificateAuthority, createCertificateAuthority } from "./certificates.js";
import { withControllerManager } from "./controller-manager.js";
import { type LocalEtcd, startEtcd } from "./etcd.js";
import { type KubeApi, KubeApiError, createKubeApi } from "./kube-api.js";
import { type KubeRequest, connectToKube } from "./kube-request.js";
import { type KubeconfigOptions, writeKubeconfig } from "./kubeconfig.js";
import type { Manifests } from "./manifests.js";
import { LOOPBACK, freePort, retryIfPortTaken } from "./ports.js";
import type { LocalProcess } from "./process.js";
import { MissingProgramsError, type Progress, findPrograms } from "./programs/find.js";
import { inTurn, startServer } from "./server.js";
import { type ScratchFolder, scratchFolder } from "./watchdog.js";

export interface KubeOptions {
  /** More kube-apiserver flags. They come last, so they win. */
  apiServerFlags?: readonly string[];
  /** Installed and served before the start resolves. */
  crds?: Manifests;
  /** Runs the garbage collector and the namespace controller. `if-available` says so and goes on if it cannot. */
  controllerManager?: boolean | "if-available";
  onProgress?: Progress;
}

export interface LocalKube {
  readonly url: string;
  readonly port: number;
  /** The path of a kubeconfig with the admin token. */
  readonly kubeconfig: string;
  readonly dir: string;
  readonly caPem: string;
  readonly token: string;
  /** Signed the server's certificate; the server trusts the client certificates that it issues. */
  readonly authority: CertificateAuthority;
  /** The latest kube-apiserver process. */
  readonly process: LocalProcess;
  readonly etcdProcess: LocalProcess;
  readonly request: KubeRequest;
  readonly api: KubeApi;
  installCrds(crds: Manifests): Promise<void>;
  /** Writes another kubeconfig and returns its path. With no credential given, it has the admin token. */
  kubeconfigFor(options: KubeconfigOptions): string;
  /** A token for a ServiceAccount that exists. */
  serviceAccountToken(namespace: string, name: string): Promise<string>;
  /** Kills the API server. etcd keeps running. */
  stopApiServer(): Promise<void>;
  startApiServer(): Promise<void>;
  /**
   * After this, a watch from any earlier resourceVersion gets 410. A running API server is restarted, since its watch
   * cache would still serve them, unless it has `--watch-cache=false`.
   */
  compact(): Promise<void>;
  /** Backs up etcd, and returns a function that restores it. The API server restarts both times. */
  backUp(): Promise<() => Promise<void>>;
  stop(): Promise<void>;
}

/** Writes the server's keys and tokens into `dir`, and returns the flags that name them. */
async function credentialFlags(dir: string, authority: CertificateAuthority, token: string): Promise<string[]> {
  const file = (name: string, contents: string | Buffer): string => {
    writeFileSync(join(dir, name), contents, { mode: 0o600 });
    return join(dir, name);
  };
  const serving = await authority.issueServer();
  const signing = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return [
    `--tls-cert-file=${file("server.crt", serving.cert)}`,
    `--tls-private-key-file=${file("server.key", serving.key)}`,
    `--client-ca-file=${file("ca.crt", authority.caPem)}`,
    `--token-auth-file=${file("tokens.csv", `${token},admin,admin,system:masters\n`)}`,
    `--service-account-key-file=${file("accounts.pub", signing.publicKey.export({ type: "spki", format: "pem" }))}`,
    `--service-account-signing-key-file=${file("accounts.key", signing.privateKey.export({ type: "sec1", format: "pem" }))}`,
    "--service-account-issuer=https://kubernetes.default.svc",
  ];
}

const FIXED_FLAGS = [
  `--bind-address=${LOOPBACK}`,
  `--advertise-address=${LOOPBACK}`,
  // The Endpoints of the `kubernetes` Service may not hold a loopback address.
  "--endpoint-reconciler-type=none",
  "--authorization-mode=RBAC",
  // This admission plugin refuses every Pod until a controller manager has made the namespace's default account.
  "--disable-admission-plugins=ServiceAccount",
  "--service-cluster-ip-range=10.96.0.0/12",
  "--allow-privileged=true",
];

async function serve(
  program: string,
  etcd: LocalEtcd,
  folder: ScratchFolder,
  options: KubeOptions,
): Promise<LocalKube> {
  const { apiServerFlags = [] } = options;
  const dir = folder.path;
  const authority = await createCertificateAuthority();
  const { caPem } = authority;
  const token = randomBytes(24).toString("hex");
  const port = await freePort();
  const url = `https://${LOOPBACK}:${port}`;
  const { request, close } = connectToKube(url, caPem, token);
  const args = [
    `--etcd-servers=${etcd.url}`,
    `--secure-port=${port}`,
    `--cert-dir=${dir}`,
    ...FIXED_FLAGS,
    ...(await credentialFlags(dir, authority, token)),
    ...apiServerFlags,
  ];
  const answers = async (path: string): Promise<boolean> => (await request("GET", path)).status === 200;
  const isReady = async (): Promise<boolean> => (await answers("/api/v1/namespaces/default")) && answers("/readyz");
  let server = await startServer(program, args, isReady);
  let stopped = false;

  async function bringDown(): Promise<void> {
    await server.kill();
    close();
  }
  async function bringUp(): Promise<void> {
    if (stopped) throw new Error("This API server was stopped for good, and its data is gone. Call startKube again.");
    if (!server.running) server = await startServer(program, args, isReady);
  }

  let kubeconfigCount = 0;
  function kubeconfigFor(wanted: KubeconfigOptions): string {
    const path = join(dir, kubeconfigCount++ === 0 ? "kubeconfig" : `kubeconfig-${kubeconfigCount}`);
    const fallbackToken = wanted.clientCertificate || wanted.user ? undefined : token;
    writeKubeconfig(path, caPem, { ...wanted, server: wanted.server ?? url, token: wanted.token ?? fallbackToken });
    return path;
  }

  const next = inTurn();
  return {
    ...{ url, port, dir, caPem, token, authority, request, kubeconfigFor },
    ...createKubeApi(request),
    kubeconfig: kubeconfigFor({}),
    get etcdProcess() {
      return etcd.process;
    },
    get process() {
      return server;
    },
    async serviceAccountToken(namespace, name) {
      const path = `/api/v1/namespaces/${encodeURIComponent(namespace)}/serviceaccounts/${encodeURIComponent(name)}/token`;
      const { status, body } = await request<{ status: { token: string } }>("POST", path, { spec: {} });
      if (status !== 201) throw new KubeApiError(`POST ${path}`, status, body);
      return body.status.token;
    },
    stopApiServer: () => next(bringDown),
    startApiServer: () => next(bringUp),
    compact: () =>
      next(async () => {
        const restart = server.running && !apiServerFlags.includes("--watch-cache=false");
        if (restart) await bringDown();
        await etcd.compact();
        if (restart) await bringUp();
      }),
    async backUp() {
      const whileDown = (work: () => Promise<unknown>): Promise<void> =>
        next(() => bringDown().then(work).then(bringUp));
      let restore: () => Promise<void>;
      await whileDown(async () => (restore = await etcd.backUp()));
      return () => whileDown(restore);
    },
    stop: () =>
      next(async () => {
        stopped = true;
        await Promise.all([bringDown(), etcd.stop()]);
        await folder.remove();
      }),
  };
}

async function findControllerManager(options: KubeOptions): Promise<string | undefined> {
  const { controllerManager, onProgress = console.error } = options;
  if (!controllerManager) return undefined;
  try {
    return (await findPrograms(["kube-controller-manager"], options))["kube-controller-manager"];
  } catch (error) {
    if (controllerManager === true || !(error instanceof MissingProgramsError)) throw error;
    onProgress(
      `${error.message}\nGoing on without it: a deleted owner's children stay, and so does a deleted namespace.`,
    );
    return undefined;
  }
}

/** Starts etcd and a kube-apiserver. There is no scheduler or kubelet. */
export async function startKube(options: KubeOptions = {}): Promise<LocalKube> {
  const programs = await findPrograms(["etcd", "kube-apiserver"], options);
  const manager = await findControllerManager(options);
  const folder = scratchFolder("reckon-kube");
  let etcd: LocalEtcd | undefined;
  let kube: LocalKube | undefined;
  try {
    const store = (etcd = await startEtcd(programs.etcd, folder.path));
    kube = await retryIfPortTaken(() => serve(programs["kube-apiserver"], store, folder, options));
    if (options.crds) await kube.installCrds(options.crds);
    return manager ? await withControllerManager(manager, kube) : kube;
  } catch (error) {
    await (kube ?? etcd)?.stop();
    await folder.remove();
    throw error;
  }
}
