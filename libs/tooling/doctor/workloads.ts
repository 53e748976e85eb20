// An installation's Deployments and StatefulSets as they stand in a namespace, and the Secrets that they refer to.
import type { Config } from "../../runtime/config/config.js";
import { formatSelector, parseSelector } from "../../sdk/selector.js";
import { installationLabels } from "../manifests/labels.js";
import type { Site } from "../manifests/manifest.js";
import { secretCommands } from "../manifests/prerequisites.js";
import type { ClusterReader } from "./cluster-reader.js";
import { APPLY, examine, failed, listed, ok, warning, type Finding, type Verdict } from "./finding.js";

interface SecretUse {
  readonly name?: string;
  readonly secretName?: string;
  readonly key?: string;
  readonly items?: readonly { readonly key: string }[];
  readonly optional?: boolean;
}

interface Container {
  readonly args?: readonly string[];
  readonly env?: readonly { readonly valueFrom?: { readonly secretKeyRef?: SecretUse } }[];
  readonly envFrom?: readonly { readonly secretRef?: SecretUse }[];
}

interface PodSpec {
  readonly containers: readonly Container[];
  readonly initContainers?: readonly Container[];
  readonly imagePullSecrets?: readonly SecretUse[];
  readonly volumes?: readonly {
    readonly name: string;
    readonly secret?: SecretUse;
    readonly projected?: { readonly sources?: readonly { readonly secret?: SecretUse }[] };
  }[];
}

export interface Workload {
  readonly metadata: { readonly name: string };
  readonly spec: {
    readonly replicas?: number;
    readonly template: { readonly spec: PodSpec };
    readonly volumeClaimTemplates?: readonly object[];
  };
  readonly status?: { readonly readyReplicas?: number };
}

/** What is installed in one namespace. */
export class Installed {
  private constructor(
    readonly site: Site,
    readonly workloads: readonly Workload[],
  ) {}

  static async read(reader: ClusterReader, site: Site): Promise<Installed> {
    const query = { labelSelector: formatSelector(parseSelector(installationLabels(site.name))) };
    const lists = ["deployments", "statefulsets"].map((plural) =>
      reader.list<Workload>({ apiVersion: "apps/v1", plural, namespace: site.namespace }, query),
    );
    return new Installed(site, (await Promise.all(lists)).flat());
  }

  get isSmall(): boolean {
    return this.workload("small") !== undefined;
  }

  /** The copies that the manifests set for a NATS of their own, whatever the configuration says. */
  get busReplicas(): number | undefined {
    return this.workload("small")?.spec.volumeClaimTemplates?.length ? 1 : this.workload("nats")?.spec.replicas;
  }

  /** How many watchers, reconcilers and writers there are together. */
  get members(): number {
    const count = (service: string): number => this.workload(service)?.spec.replicas ?? 1;
    return count("watcher") + count("reconciler") + count("writer");
  }

  /** The Secret with the webhook's authority: one that it keeps itself, or one that it is given. */
  get authoritySecret(): { readonly name: string; readonly isGiven: boolean } {
    const { volumes } = (this.workload("small") ?? this.workload("webhook"))?.spec.template.spec ?? {};
    const given = volumes?.find(({ name }) => name === "tls")?.secret?.secretName;
    return { name: given ?? `${this.site.name}-webhook-ca`, isGiven: given !== undefined };
  }

  workload(component: string): Workload | undefined {
    return this.workloads.find(({ metadata }) => metadata.name === `${this.site.name}-${component}`);
  }
}

/** A Secret's values, decoded. */
export async function readSecret(
  reader: ClusterReader,
  namespace: string,
  name: string,
): Promise<Map<string, string> | undefined> {
  const resource = { apiVersion: "v1", plural: "secrets", namespace, name };
  const secret = await reader.get<{ data?: Record<string, string> }>(resource);
  const entries = Object.entries(secret?.data ?? {});
  return secret && new Map(entries.map(([key, value]) => [key, Buffer.from(value, "base64").toString()]));
}

export function judgePods(installed: Installed, hasWebhook: boolean): Verdict {
  const { site, workloads, isSmall } = installed;
  const wanted = isSmall ? [] : ["watcher", "reconciler", "writer", ...(hasWebhook ? ["webhook"] : [])];
  const absent = wanted.filter((service) => !installed.workload(service)).map((service) => `${site.name}-${service}`);
  if (absent.length > 0)
    return failed(`The namespace ${site.namespace} lacks ${listed(absent)}.`, `Check --namespace. ${APPLY}`);
  const short = workloads.flatMap(({ metadata, spec: { replicas = 1 }, status: { readyReplicas = 0 } = {} }) =>
    readyReplicas < Math.max(replicas, 1)
      ? { text: `${metadata.name} ${readyReplicas}/${replicas}`, readyReplicas }
      : [],
  );
  if (short.length === 0) return ok(`Ready: ${listed(workloads.map(({ metadata }) => metadata.name))}.`);
  return (short.some(({ readyReplicas }) => readyReplicas === 0) ? failed : warning)(
    `Not all Pods are ready: ${listed(short.map(({ text }) => text))}.`,
    `Fix the other findings, then see: kubectl -n ${site.namespace} describe pods -l app.kubernetes.io/instance=${site.name}`,
  );
}

/** The Secrets that the Pods do not mark as optional, each with the keys that they name. */
function secretsUsedBy(workloads: readonly Workload[]): Map<string, Set<string>> {
  const uses = workloads.flatMap(({ spec }) => {
    const { containers, initContainers = [], volumes = [], imagePullSecrets = [] } = spec.template.spec;
    return [
      ...[...containers, ...initContainers].flatMap(({ env = [], envFrom = [] }) => [
        ...env.map(({ valueFrom }) => valueFrom?.secretKeyRef),
        ...envFrom.map(({ secretRef }) => secretRef),
      ]),
      ...volumes.flatMap((volume) => [volume, ...(volume.projected?.sources ?? [])].map(({ secret }) => secret)),
      ...imagePullSecrets,
    ];
  });
  const keys = new Map<string, Set<string>>();
  for (const use of uses) {
    const name = use?.secretName ?? use?.name;
    if (!use || !name || use.optional) continue;
    const named = [...(use.key ? [use.key] : []), ...(use.items ?? []).map(({ key }) => key)];
    keys.set(name, new Set([...(keys.get(name) ?? []), ...named]));
  }
  return keys;
}

export function checkSecrets(reader: ClusterReader, config: Config, installed: Installed): Promise<Finding[]> {
  const { namespace } = installed.site;
  const commands = secretCommands(config, { namespace });
  const judge = async (name: string, keys: readonly string[]): Promise<Verdict> => {
    const data = await readSecret(reader, namespace, name);
    const lacking = keys.filter((key) => !data?.has(key));
    if (data && lacking.length === 0) return ok("It is there, with each key that the Pods name.");
    if (data) {
      const fix = `Add that with: kubectl -n ${namespace} edit secret ${name}`;
      return failed(`It lacks ${listed(lacking)}, so its Pods cannot start.`, fix);
    }
    const known = commands.find((one) => one.includes(` ${name} `) && keys.every((key) => one.includes(`=${key}=`)));
    const flags = keys.map((key) => ` --from-file=${key}=FILE`).join("");
    return failed(
      `Pods refer to it, and ${namespace} has no such Secret.`,
      `Create it with: ${known ?? `kubectl -n ${namespace} create secret ${flags ? "generic" : "TYPE"} ${name}${flags}`}`,
    );
  };
  return Promise.all(
    [...secretsUsedBy(installed.workloads)].map(([name, keys]) =>
      examine(`Secret ${name}`, () => judge(name, [...keys])),
    ),
  );
}
