// Installs printed manifests as their reader would.
import { delimiter, join } from "node:path";
import { symlinkSync } from "node:fs";
import { RECKON_MAIN, readManifests, scratchFolder } from "../../../libs/tooling/stack/index.js";
import { succeeds } from "./command.js";
import type { ClusterNode } from "./node.js";

/** The indented lines of the comment at the top. */
export function headerCommands(printed: string): string[] {
  const header = /^(#.*\n)*/.exec(printed)?.[0] ?? "";
  return header.match(/(?<=^# {3}).+/gm) ?? [];
}

/** Runs the header's commands as one script, with this checkout's `reckon` on PATH. */
export async function runHeader(node: ClusterNode, printed: string, cwd?: string): Promise<void> {
  const bin = scratchFolder("reckon-bin");
  symlinkSync(RECKON_MAIN, join(bin.path, "reckon"));
  const env = { PATH: `${bin.path}${delimiter}${node.env.PATH}` };
  await node.shell(headerCommands(printed).join("\n"), { cwd, env }).finally(bin.remove);
}

/** Gives the node the image of each Deployment and StatefulSet. */
export async function loadImagesOf(node: ClusterNode, printed: string): Promise<void> {
  type Workload = { spec?: { template?: { spec: { containers: { image: string }[] } } } };
  const workloads = (await readManifests(printed)) as Workload[];
  const images = workloads.flatMap(({ spec }) => spec?.template?.spec.containers ?? []).map(({ image }) => image);
  for (const image of new Set(images)) await node.loadImage(image);
}

/** Waits until every Deployment and StatefulSet of the namespace has all its Pods up to date and ready. */
export async function rolledOut(node: ClusterNode, namespace: string): Promise<void> {
  const names = await node.kubectl(["get", "deployments,statefulsets", `--namespace=${namespace}`, "--output=name"]);
  if (!names.trim()) throw new Error(`The namespace ${namespace} has no Deployment and no StatefulSet.`);
  for (const name of names.trim().split("\n"))
    await node.kubectl(["rollout", "status", name, `--namespace=${namespace}`, "--timeout=4m"]);
}

/** Loads the images, applies the manifests and runs their header. It does not wait for the Pods. */
export async function install(node: ClusterNode, printed: string, cwd?: string): Promise<void> {
  await loadImagesOf(node, printed);
  const apply = (): Promise<string> => node.kubectl(["apply", "--filename=-"], { input: printed });
  // The header's Secrets need the printed namespace, and a printed Role can need a namespace that the header makes.
  const complete = await succeeds(apply());
  await runHeader(node, printed, cwd);
  if (!complete) await apply();
}
