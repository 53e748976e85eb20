// Checks a configuration against its clusters and a NATS. It changes nothing, and goes on where a side is out of reach.
import { Keyring } from "../../bus/keyring.js";
import { KubeClient } from "../../cluster/client.js";
import { hasStatus, UnreachableError } from "../../cluster/errors.js";
import type { ClusterSettings } from "../../cluster/kubeconfig.js";
import type { Plan } from "../../core/controller/plan.js";
import { messageOf } from "../../platform/error-message.js";
import { UsageError } from "../../platform/usage-error.js";
import type { Config } from "../../runtime/config/config.js";
import { needsWebhook } from "../manifests/conversions.js";
import { isRemote } from "../manifests/deployed-config.js";
import { partsOf } from "../manifests/parts.js";
import { fleetPermissions } from "../manifests/rbac.js";
import { endpointsOf } from "../manifests/registration.js";
import { ClusterReader } from "./cluster-reader.js";
import { examine, failed, ok, unknown, type Finding, type Verdict } from "./finding.js";
import { checkFleets } from "./fleets.js";
import { judgeKey } from "./key.js";
import { checkKinds } from "./kinds.js";
import { checkNats, type NatsOptions, type NatsReport } from "./nats.js";
import { checkRights } from "./rights.js";
import { checkWebhooks } from "./webhooks.js";
import { checkSecrets, Installed, judgePods, readSecret } from "./workloads.js";

export interface DoctorOptions extends NatsOptions {
  readonly keyring: Keyring;
}

export interface DoctorReport {
  /** Everything was examined, and nothing failed. */
  readonly passed: boolean;
  readonly findings: readonly Finding[];
}

/** A cluster of the configuration. The _home_ is the one that the kubeconfig in use leads to, where the Pods run. */
interface Target {
  readonly name: string;
  readonly isHome: boolean;
  /** It has the fleets' Secrets. */
  readonly isHub: boolean;
  readonly plans: readonly Plan[];
  readonly contact: Promise<{ readonly verdict: Verdict; readonly reader?: ClusterReader }>;
}

function whyNoContact(error: unknown): Verdict {
  const [message, compare] = [messageOf(error), "See whether `kubectl auth whoami` works with the same kubeconfig."];
  if (error instanceof UsageError) return failed(message, "Correct the kubeconfig, or choose another.");
  if (hasStatus(error, 401, 403))
    return failed(`The API server refuses the kubeconfig's user (${error.status}).`, `Log in again. ${compare}`);
  const isMisconfigured =
    error instanceof UnreachableError && /^Could not get credentials|Check the kubeconfig/.test(message);
  return (isMisconfigured ? failed : unknown)(message, compare);
}

async function contact(name: string, settings: ClusterSettings): Target["contact"] {
  try {
    const client = new KubeClient(name, settings);
    const reader = new ClusterReader(client);
    if (!(await reader.get(undefined)))
      return { verdict: failed(`${client.server.origin} is no API server.`, "Correct the kubeconfig's server.") };
    // Clusters before 1.28 cannot tell.
    const user = await reader
      .review<{ userInfo: { username: string } }>("authentication.k8s.io/v1", "selfsubjectreviews")
      .then(
        ({ userInfo }) => ` as ${userInfo.username}`,
        () => "",
      );
    return { reader, verdict: ok(`Reached ${client.server.origin}${user}.`) };
  } catch (error) {
    return { verdict: whyNoContact(error) };
  }
}

/** The clusters without a kubeconfig or a context of their own are one and the same, and so one target. */
function targetsOf({ clusters, plans }: Config, needsHome: boolean): Target[] {
  const remote = [...clusters].filter(([, settings]) => isRemote(settings));
  const local = [...clusters.keys()].filter((name) => !isRemote(clusters.get(name)));
  const target = (name: string, settings: ClusterSettings, names: readonly string[]): Target => ({
    ...{ name, isHome: !isRemote(settings), contact: contact(name, settings) },
    plans: plans.flatMap(partsOf).filter(({ cluster }) => names.includes(cluster)),
    isHub: names.includes("default"),
  });
  const home = local[0] ?? (clusters.has("default") ? "home" : "default");
  return [
    ...(local.length > 0 || needsHome ? [target(home, {}, local)] : []),
    ...remote.map(([name, settings]) => target(name, settings, [name])),
  ];
}

/** `installing` rejects if the namespace cannot be read, and is absent if none was given. */
async function checkCluster(config: Config, target: Target, installing?: Promise<Installed>): Promise<Finding[]> {
  const { name, isHome, isHub, plans } = target;
  const { verdict, reader } = await target.contact;
  const skipped = (check: string, cause: string): Finding => ({
    check,
    ...unknown("Not examined.", `Fix "${cause}" first.`),
  });
  const hasWebhook = needsWebhook(config.plans);

  async function checkDeployed(reader: ClusterReader): Promise<Finding[]> {
    const ofRights = {
      name: config.name,
      plans,
      hostsWebhook: isHome && hasWebhook,
      ofFleets: isHub ? fleetPermissions(config) : [],
    };
    if (!installing) return checkRights(reader, ofRights);
    const pods = isHome ? [await examine("Pods", async () => judgePods(await installing, hasWebhook))] : [];
    const installed = await installing.catch(() => undefined);
    if (!installed) return [...pods, ...(isHome ? [skipped("Secrets", "Pods")] : []), skipped("rights", "Pods")];
    const lists = [
      isHome ? checkSecrets(reader, config, installed) : [],
      checkRights(reader, { ...ofRights, installed }),
    ];
    return [...pods, ...(await Promise.all(lists)).flat()];
  }

  const rest = reader
    ? await Promise.all([
        checkDeployed(reader),
        checkKinds(reader, plans),
        checkWebhooks(reader, config.name, plans),
        isHub ? checkFleets(reader, config) : [],
      ])
    : [...(installing && isHome ? ["Pods"] : []), "rights", "kinds", ...(needsWebhook(plans) ? ["webhooks"] : [])].map(
        (check) => skipped(check, "API server"),
      );
  return [{ check: "API server", ...verdict }, ...rest.flat()].map((finding) => ({ cluster: name, ...finding }));
}

async function readerOf({ contact }: Target): Promise<ClusterReader> {
  const { reader } = await contact;
  if (reader) return reader;
  throw new Error("The cluster that the Pods run in could not be read.");
}

/** With a namespace, the key that counts is the Pods'. One that was given to this command is checked as well. */
function checkKeys(
  config: Config,
  options: DoctorOptions,
  home: Target | undefined,
  { sealed }: NatsReport,
): Promise<Finding>[] {
  const { namespace, keyring } = options;
  if (!config.plans.some(({ sensitive }) => sensitive))
    return [examine("key", () => ok("None is needed, since no controller touches Secrets."))];
  const given = (): Promise<Finding> => examine("key", () => judgeKey(keyring, "--key-file or RECKON_KEY", sealed));
  if (!namespace || !home) return [given()];
  const secret = `${config.name}-key`;
  const ofPods = examine("key of the Pods", async () => {
    const text = (await readSecret(await readerOf(home), namespace, secret))?.get("key");
    try {
      return judgeKey(new Keyring(text), `the Secret ${secret}, under \`key\``, sealed);
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      return failed(
        `In the Secret ${secret}, ${error.message.split(". ")[0]}.`,
        "Put a key from `reckon keygen` there.",
      );
    }
  });
  return keyring.currentId === undefined ? [ofPods] : [ofPods, given()];
}

/** Throws `UsageError` only for a configuration that no service would start with. */
export async function diagnose(config: Config, options: DoctorOptions): Promise<DoctorReport> {
  const { namespace } = options;
  endpointsOf(config.plans);
  const targets = targetsOf(config, namespace !== undefined);
  const home = targets.find(({ isHome }) => isHome);
  const installing =
    namespace && home
      ? readerOf(home).then((reader) => Installed.read(reader, { name: config.name, namespace }))
      : undefined;
  const [nats, ...ofClusters] = await Promise.all([
    checkNats(
      config,
      options,
      Promise.resolve(installing).catch(() => undefined),
    ),
    ...targets.map((target) => checkCluster(config, target, installing)),
  ]);
  const findings = [
    ...ofClusters.flat(),
    ...nats.findings,
    ...(await Promise.all(checkKeys(config, options, home, nats))),
  ];
  return { passed: findings.every(({ state }) => state === "ok" || state === "warning"), findings };
}
