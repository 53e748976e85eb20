import { fleetConnector } from "../../cluster/client.js";
import { FleetSecrets, type FleetSettings, type Reach } from "../../cluster/fleet-secrets.js";
import { probe } from "../../cluster/probe.js";
import { systemClock } from "../../platform/clock.js";
import type { Config } from "../../runtime/config/config.js";
import { partsOf } from "../manifests/parts.js";
import { ClusterReader, SILENCE_MS } from "./cluster-reader.js";
import { failed, notExamined, ok, unknown, warning, type Finding } from "./finding.js";
import { checkKinds } from "./kinds.js";
import { checkRights } from "./rights.js";

const AT_ONCE = 16;
const NEVER = new AbortController().signal;

/** With the Secret's own kubeconfig, as the watcher and the writer would. */
async function checkMember(config: Config, fleet: string, { client, problem = "" }: Reach): Promise<Finding[]> {
  if (!client) return [{ check: "kubeconfig", ...failed(problem, "Correct its Secret.") }];
  const silence = await probe(client, SILENCE_MS, NEVER);
  if (silence !== undefined)
    return [{ check: "API server", ...unknown(silence, "Repair the cluster, or correct or delete its Secret.") }];
  const reader = new ClusterReader(client);
  const plans = config.plans.flatMap(partsOf).filter(({ cluster }) => cluster === fleet);
  const findings = await Promise.all([
    checkRights(reader, { name: config.name, plans, hostsWebhook: false }),
    checkKinds(reader, plans),
  ]);
  const fix = `Apply \`reckon manifests --cluster ${fleet}\` there, and put that account's kubeconfig into its Secret.`;
  return findings.flat().map((one) => (one.state === "failed" ? { ...one, fix } : one));
}

/** Of the clusters, only what is not well is told. */
async function checkFleet(
  hub: ClusterReader,
  config: Config,
  name: string,
  settings: FleetSettings,
): Promise<Finding[]> {
  const check = `fleet ${name}`;
  const secrets = new FleetSecrets({
    ...{ name, settings, hub: hub.client, connect: fleetConnector(), clock: systemClock },
    ...{ watchTimeoutMs: SILENCE_MS, onChange: () => undefined },
  });
  try {
    await secrets.list(NEVER);
  } catch (error) {
    return [{ check, ...notExamined(error) }];
  }
  const { size } = secrets.clusters;
  if (size === 0) {
    const fix = `Add one for each cluster, or correct fleets.${name}.secrets.`;
    return [{ check, ...warning(`No Secret in the namespace ${settings.namespace} matches.`, fix) }];
  }
  const [waiting, faults] = [secrets.clusters.entries(), new Map<string, Finding[]>()];
  const work = async (): Promise<void> => {
    for (const [cluster, reach] of waiting) {
      const found = (await checkMember(config, name, reach)).filter(({ state }) => state !== "ok");
      if (found.length > 0) faults.set(cluster, found);
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  const summary = `${size - faults.size} of its ${size} clusters ${size - faults.size === 1 ? "is" : "are"} in order.`;
  return [
    { check, ...(faults.size === 0 ? ok(summary) : warning(summary, "See the others' findings.")) },
    ...[...secrets.clusters.keys()].flatMap(
      (cluster) => faults.get(cluster)?.map((one) => ({ ...one, cluster })) ?? [],
    ),
  ];
}

export async function checkFleets(hub: ClusterReader, config: Config): Promise<Finding[]> {
  const fleets = [...(config.fleets ?? [])].map(([name, settings]) => checkFleet(hub, config, name, settings));
  return (await Promise.all(fleets)).flat();
}
