import { join } from "node:path";
import { connectToKube } from "./kube-request.js";
import type { LocalKube } from "./kube.js";
import { LOOPBACK, freePort, retryIfPortTaken } from "./ports.js";
import type { LocalProcess } from "./process.js";
import { inTurn, startServer } from "./server.js";

/** Starts a kube-controller-manager with the garbage collector and the namespace controller, and no other. */
function launch(program: string, { kubeconfig, dir, caPem, token }: LocalKube): Promise<LocalProcess> {
  return retryIfPortTaken(async () => {
    const port = await freePort();
    const args = [
      `--kubeconfig=${kubeconfig}`,
      "--controllers=garbagecollector,namespace",
      "--leader-elect=false",
      "--kube-api-qps=500",
      "--kube-api-burst=1000",
      `--bind-address=${LOOPBACK}`,
      `--secure-port=${port}`,
      `--tls-cert-file=${join(dir, "server.crt")}`,
      `--tls-private-key-file=${join(dir, "server.key")}`,
    ];
    const { request, close } = connectToKube(`https://${LOOPBACK}:${port}`, caPem, token);
    return startServer(program, args, async () => (await request("GET", "/healthz")).status === 200).finally(close);
  });
}

/** The same cluster, in which deletions cascade and namespaces can be deleted. */
export async function withControllerManager(program: string, kube: LocalKube): Promise<LocalKube> {
  const servedKinds = async (): Promise<string> =>
    (await kube.api.list("apiextensions.k8s.io/v1", "CustomResourceDefinition"))
      .map(({ metadata }) => metadata.name)
      .join();
  let known = await servedKinds();
  let manager = await launch(program, kube);
  const next = inTurn();
  const { installCrds, stop } = kube;

  return Object.assign(kube, {
    installCrds: (crds) =>
      next(async () => {
        await installCrds(crds);
        const served = await servedKinds();
        if (served === known) return;
        // A running garbage collector looks for new kinds only every 30 s.
        await manager.kill();
        [known, manager] = [served, await launch(program, kube)];
      }),
    stop: () =>
      next(async () => {
        await manager.kill();
        await stop();
      }),
  } satisfies Partial<LocalKube>);
}
