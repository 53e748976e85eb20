// containerd, the kubelet and kube-proxy, set up to change nothing outside their sandbox.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { LocalProcess } from "../../../libs/tooling/stack/index.js";
import { CLUSTER_DOMAIN, kubernetesProgram } from "./control-plane.js";
import { waitOn } from "./daemons.js";
import type { Network } from "./network.js";
import type { Sandbox } from "./sandbox.js";
import { systemPrograms } from "./system.js";

export const NODE_NAME = "node";
export const PAUSE_IMAGE = "registry.k8s.io/pause:3.10";

/** The kubelet would set these for the whole machine, unless it reads these values. */
const KERNEL_SETTINGS = {
  "vm/overcommit_memory": 1,
  "vm/panic_on_oom": 0,
  "kernel/panic": 10,
  "kernel/panic_on_oops": 1,
  "kernel/keys/root_maxkeys": 1_000_000,
  "kernel/keys/root_maxbytes": 25_000_000,
};

export async function startContainerd(sandbox: Sandbox, { pods, any }: Network): Promise<LocalProcess> {
  const { containerd, ctr, ptp } = systemPrograms("containerd", "ctr", "ptp");
  const path = (name: string): string => join(sandbox.dir, name);
  const ipam = { type: "host-local", ranges: [[{ subnet: pods }]], routes: [{ dst: `${any}/0` }] };
  const cni = { cniVersion: "0.4.0", name: "pods", plugins: [{ type: "ptp", ipam }] };
  mkdirSync(path("cni"));
  writeFileSync(path("cni/pods.conflist"), JSON.stringify(cni));
  const config = `version = 2
root = "${path("containerd")}"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = { bin_dir = "${dirname(ptp)}", conf_dir = "${path("cni")}" }
`;
  writeFileSync(path("containerd.toml"), config);
  const daemon = sandbox.start(containerd, ["--config", path("containerd.toml"), "--log-level", "warn"]);
  await waitOn([daemon], "containerd", () => sandbox.run(ctr, ["version"]));
  return daemon;
}

export async function startKubelet(sandbox: Sandbox, network: Network, kubeconfig: string): Promise<LocalProcess[]> {
  const kubelet = await kubernetesProgram("kubelet");
  const proxy = await kubernetesProgram("kube-proxy");
  const masks = Object.entries(KERNEL_SETTINGS).map(
    ([name, value], index) =>
      `echo ${value} > /run/setting-${index}; mount --bind /run/setting-${index} /proc/sys/${name}`,
  );
  await sandbox.run("sh", ["-ec", masks.join("\n")]);

  const config = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    // Nothing outside the sandbox can reach it.
    authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
    authorization: { mode: "AlwaysAllow" },
    address: network.any,
    containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
    clusterDomain: CLUSTER_DOMAIN,
    clusterDNS: [network.node],
    resolvConf: "",
    volumePluginDir: join(sandbox.dir, "volume-plugins"),
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    failSwapOn: false,
    oomScoreAdj: 0,
    // A full disk must neither evict Pods nor remove images, which could not be pulled again.
    evictionHard: {},
    imageGCHighThresholdPercent: 100,
  };
  writeFileSync(join(sandbox.dir, "kubelet.json"), JSON.stringify(config));
  const shared = [`--kubeconfig=${kubeconfig}`, `--hostname-override=${NODE_NAME}`];
  return [
    sandbox.start(kubelet, [
      ...shared,
      "--config=kubelet.json",
      `--root-dir=${join(sandbox.dir, "kubelet")}`,
      `--cert-dir=${join(sandbox.dir, "kubelet-pki")}`,
      `--node-ip=${network.node}`,
    ]),
    sandbox.start(proxy, [
      ...shared,
      `--bind-address=${network.node}`,
      `--cluster-cidr=${network.pods}`,
      "--conntrack-max-per-core=0",
      "--conntrack-tcp-timeout-established=0",
      "--conntrack-tcp-timeout-close-wait=0",
      "--oom-score-adj=0",
    ]),
  ];
}
