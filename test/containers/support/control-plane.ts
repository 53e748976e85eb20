// etcd, the API server, the controller manager, the scheduler and DNS, as processes in a sandbox.
import { generateKeyPairSync, randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { generate } from "selfsigned";
import { type KubeRequest, findPrograms, freePort } from "../../../libs/tooling/stack/index.js";
import { connectToKube } from "../../../libs/tooling/stack/kube-request.js";
import { writeKubeconfig } from "../../../libs/tooling/stack/kubeconfig.js";
import { condaPackage } from "./conda-package.js";
import { waitOn } from "./daemons.js";
import type { Network } from "./network.js";
import type { Sandbox } from "./sandbox.js";

export interface ControlPlane {
  /** An admin's. The API server has the same port on 127.0.0.1 inside the sandbox and outside. */
  readonly kubeconfig: string;
  readonly request: KubeRequest;
}

export const CLUSTER_DOMAIN = "cluster.local";

export const kubernetesProgram = async (name: string): Promise<string> =>
  join(await condaPackage("kubernetes-server=1.34"), "bin", name);

/** The certificate is its own authority. */
function servingCertificate({ node, apiServer }: Network): Promise<{ cert: string; private: string }> {
  const addresses = ["127.0.0.1", node, apiServer].map((ip) => ({ type: 7 as const, ip }));
  const names = ["kubernetes.default.svc", `kubernetes.default.svc.${CLUSTER_DOMAIN}`];
  return generate([{ name: "commonName", value: "kube-apiserver" }], {
    keyType: "ec",
    algorithm: "sha256",
    extensions: [
      { name: "basicConstraints", cA: true },
      { name: "subjectAltName", altNames: [...addresses, ...names.map((value) => ({ type: 2 as const, value }))] },
    ],
  });
}

export async function startControlPlane(sandbox: Sandbox, network: Network): Promise<ControlPlane> {
  const programs = await findPrograms(["etcd"]);
  const coredns = join(await condaPackage("coredns"), "bin/coredns");
  const file = (name: string, contents: string | Buffer): string => {
    writeFileSync(join(sandbox.dir, name), contents);
    return join(sandbox.dir, name);
  };
  const serving = await servingCertificate(network);
  const certificate = file("server.crt", serving.cert);
  const signing = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey;
  const accountsKey = file("accounts.key", signing.export({ type: "sec1", format: "pem" }));
  const token = randomBytes(24).toString("hex");
  const port = await freePort();
  await sandbox.expose("127.0.0.1", port, port);
  const server = `https://127.0.0.1:${port}`;
  const kubeconfig = join(sandbox.dir, "kubeconfig");
  writeKubeconfig(kubeconfig, serving.cert, { server, token });

  const etcd = sandbox.start(programs.etcd, ["--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn"]);
  const apiServer = sandbox.start(await kubernetesProgram("kube-apiserver"), [
    "--etcd-servers=http://127.0.0.1:2379",
    `--secure-port=${port}`,
    `--advertise-address=${network.node}`,
    `--service-cluster-ip-range=${network.services}`,
    `--tls-cert-file=${certificate}`,
    `--tls-private-key-file=${file("server.key", serving.private)}`,
    `--token-auth-file=${file("tokens.csv", `${token},admin,admin,system:masters\n`)}`,
    `--service-account-key-file=${accountsKey}`,
    `--service-account-signing-key-file=${accountsKey}`,
    "--service-account-issuer=https://kubernetes.default.svc",
    "--authorization-mode=RBAC",
    "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    "--kubelet-preferred-address-types=InternalIP",
  ]);
  const { request } = connectToKube(server, serving.cert, token);
  await waitOn([etcd, apiServer], "the API server", async () => (await request("GET", "/readyz")).status === 200);

  const alone = [`--kubeconfig=${kubeconfig}`, "--leader-elect=false", "--secure-port=0"];
  sandbox.start(await kubernetesProgram("kube-controller-manager"), [
    ...alone,
    `--service-account-private-key-file=${accountsKey}`,
    `--root-ca-file=${certificate}`,
    `--flex-volume-plugin-dir=${join(sandbox.dir, "volume-plugins")}`,
    "--pvclaimbinder-sync-period=2s",
  ]);
  sandbox.start(await kubernetesProgram("kube-scheduler"), alone);
  const corefile = `.:53 {
  bind ${network.node}
  errors
  kubernetes ${CLUSTER_DOMAIN} in-addr.arpa ip6.arpa {
    kubeconfig ${kubeconfig} reckon-local
  }
}`;
  sandbox.start(coredns, ["-conf", file("Corefile", corefile)]);
  return { kubeconfig, request };
}
