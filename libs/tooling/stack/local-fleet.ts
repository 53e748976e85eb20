import { readFileSync, writeFileSync } from "node:fs";
import { stringify, parse } from "yaml";
import { parseSelector, type LabelSelector } from "../../sdk/selector.js";
import type { LocalKube } from "./kube.js";

/** As `fleets.NAME.secrets` in a configuration. */
export interface FleetSecretOptions {
  readonly namespace: string;
  readonly labels?: LabelSelector;
  readonly key?: string;
  readonly suffix?: string;
}

function labelsMatching(selector: LabelSelector): Record<string, string> {
  const wanted = parseSelector(selector).filter(({ operator }) => operator === "In" || operator === "Exists");
  return Object.fromEntries(wanted.map(({ key, values }) => [key, values[0] ?? "reckon-local"]));
}

/** Makes a cluster one of a fleet. Resolves to a function that takes it out again. */
export async function joinFleet(
  { api }: LocalKube,
  name: string,
  kubeconfigFile: string,
  { namespace, labels = "", key = "value", suffix = "" }: FleetSecretOptions,
): Promise<() => Promise<void>> {
  const metadata = { name: name + suffix, namespace, labels: labelsMatching(labels) };
  const secret = {
    apiVersion: "v1",
    kind: "Secret",
    metadata,
    data: { [key]: readFileSync(kubeconfigFile, "base64") },
  };
  await api.apply([{ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } }, secret]);
  return () => api.delete(secret);
}

/** Adds a context for another cluster to a cluster's own kubeconfig. */
export function addContext({ kubeconfig: path }: LocalKube, name: string, { url, caPem, token }: LocalKube): void {
  const config = parse(readFileSync(path, "utf8")) as Record<"clusters" | "users" | "contexts", object[]>;
  config.clusters.push({ name, cluster: { server: url, "certificate-authority-data": btoa(caPem) } });
  config.users.push({ name, user: { token } });
  config.contexts.push({ name, context: { cluster: name, user: name, namespace: "default" } });
  writeFileSync(path, stringify(config, { lineWidth: 0 }));
}
