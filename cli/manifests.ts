import { InvalidArgumentError, Option, type Command } from "commander";
import { UsageError } from "../libs/platform/usage-error.js";
import type { Config } from "../libs/runtime/config/config.js";
import type { InstallationOptions } from "../libs/tooling/manifests/installation.js";
import type { Manifest } from "../libs/tooling/manifests/manifest.js";
import { DEFAULT_CONFIG } from "./flags.js";
import { parseWebhookUrl } from "./webhook.js";

interface ManifestsFlags extends Omit<InstallationOptions, "image" | "namespace"> {
  readonly config: string;
  readonly image?: string;
  readonly namespace?: string;
  readonly cluster?: string;
  readonly crdsOnly?: boolean;
  readonly chart?: string;
  readonly json?: boolean;
}

function matching(rule: RegExp, fix: string): (text: string) => string {
  return (text) => {
    if (rule.test(text)) return text;
    throw new InvalidArgumentError(fix);
  };
}
const parseImage = matching(/^\w[\w.:/@[\]-]*$/, "Give an image, such as registry.example.com/shop:1.2.0.");
const parseNamespace = matching(
  /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/,
  "Use up to 63 lower-case letters, digits and dashes.",
);
const parseName = matching(
  /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/,
  "Use lower-case letters, digits, dots and dashes.",
);

async function checkNats(url: string): Promise<void> {
  const { parseServers } = await import("../libs/bus/nats.js");
  let servers: URL[];
  try {
    servers = parseServers(url);
  } catch (error) {
    throw new UsageError(`--nats ${(error as Error).message}.`);
  }
  if (servers.some(({ username, password }) => username || password)) {
    throw new UsageError(
      "--nats holds a credential, which would be printed. Put it in the Secret <name>-nats instead.",
    );
  }
}

async function warnAbout(config: Config, { namespace, size = "full" }: ManifestsFlags): Promise<void> {
  const { printable } = await import("../libs/runtime/host/logger.js");
  const { unusedSettings } = await import("../libs/tooling/manifests/choices.js");
  const { registrationWarnings } = await import("../libs/tooling/manifests/registration.js");
  for (const warning of [...unusedSettings(config.deploy, size), ...registrationWarnings(config, { namespace })])
    console.error(printable(`Warning: ${warning}`));
}

async function generate(flags: ManifestsFlags): Promise<{ manifests: Manifest[]; commands: string[] }> {
  const { image, namespace, cluster } = flags;
  const { loadConfig } = await import("../libs/runtime/config/config.js");
  if (flags.crdsOnly) {
    const { crdManifests } = await import("../libs/tooling/manifests/installation.js");
    const config = await loadConfig(flags.config);
    const known = [...config.clusters.keys(), ...(config.fleets?.keys() ?? [])];
    if (cluster !== undefined && !known.includes(cluster))
      throw new UsageError(`No controller runs on a cluster named "${cluster}". Use one of: ${known.join(", ")}.`);
    return { manifests: crdManifests(config, cluster, flags), commands: [] };
  }
  if (!namespace) throw new UsageError("Give the namespace to deploy to with --namespace.");
  const { installationManifests, remoteClusterManifests } = await import("../libs/tooling/manifests/installation.js");
  if (cluster !== undefined) {
    return {
      manifests: remoteClusterManifests(await loadConfig(flags.config), cluster, { ...flags, namespace }),
      commands: [],
    };
  }
  if (!image) throw new UsageError("Give the image that holds Reckon and your modules with --image.");
  if (flags.nats !== undefined) await checkNats(flags.nats);
  const { secretCommands } = await import("../libs/tooling/manifests/prerequisites.js");
  const [config, options] = [await loadConfig(flags.config), { ...flags, image, namespace }];
  await warnAbout(config, flags);
  return { manifests: installationManifests(config, options), commands: secretCommands(config, options) };
}

async function saveChart(folder: string, flags: ManifestsFlags): Promise<void> {
  const { loadConfig } = await import("../libs/runtime/config/config.js");
  const { chartFiles, writeChart } = await import("../libs/tooling/chart/chart.js");
  const { printable } = await import("../libs/runtime/host/logger.js");
  if (flags.nats !== undefined) await checkNats(flags.nats);
  const config = await loadConfig(flags.config);
  await warnAbout(config, flags);
  writeChart(folder, chartFiles(config, flags));
  process.stdout.write(`${printable(`Wrote the chart of ${config.name} to ${folder}.`)}\n`);
}

async function print(flags: ManifestsFlags): Promise<void> {
  // What a module prints while it loads must not end up among the manifests.
  console.log = console.info = console.debug = console.error;
  if (flags.chart !== undefined) return saveChart(flags.chart, flags);
  const { manifests, commands } = await generate(flags);
  const { formatYaml } = await import("../libs/tooling/manifests/manifest.js");
  const { missingNamespaces } = await import("../libs/tooling/manifests/prerequisites.js");
  const { sizeWarnings } = await import("../libs/tooling/manifests/crds.js");
  for (const warning of sizeWarnings(manifests)) console.error(`Warning: ${warning}`);
  const steps = [...missingNamespaces(manifests).map((name) => `kubectl create namespace ${name}`), ...commands];
  const notes = steps.length > 0 ? ["Also needed, once:", ...steps.map((step) => `  ${step}`)] : [];
  const header = ["Generated by `reckon manifests`.", ...notes].map((line) => `# ${line}\n`).join("");
  const list = { apiVersion: "v1", kind: "List", items: manifests };
  process.stdout.write(flags.json ? `${JSON.stringify(list, null, 2)}\n` : header + formatYaml(manifests));
  // Nobody reads the header when the output is piped into kubectl, so its notes are also printed on the terminal.
  if (process.stderr.isTTY && !process.stdout.isTTY && notes.length > 0) console.error(notes.join("\n"));
}

export function addManifestsCommand(program: Command): void {
  program
    .command("manifests")
    .description("print what deploys this configuration to a cluster")
    .option("-c, --config <file>", "the configuration file", DEFAULT_CONFIG)
    .option("--image <image>", "the image with your project, whose entry point is reckon", parseImage)
    .option("-n, --namespace <name>", "the namespace to deploy to", parseNamespace)
    .option("--create-namespace", "also print the namespace, at the restricted Pod Security level")
    .addOption(
      new Option("--size <size>", "small is one Pod; growing takes its timers and history to the full size")
        .choices(["full", "small", "growing"])
        .default("full"),
    )
    .option("--openshift", "leave the Pods' user IDs to the cluster")
    .option("--app-dir <path>", "where the image holds the project", matching(/^\//, "Give an absolute path."), "/app")
    .addOption(new Option("--nats <url>", "use this NATS, and print none").conflicts(["natsImage", "storageClass"]))
    .option("--nats-image <image>", "the image of the printed NATS (default: a current one)", parseImage)
    .option("--storage-class <name>", "for its volumes (default: the cluster's)", parseName)
    .option("--webhook-url <url>", "where other clusters reach the webhook", parseWebhookUrl)
    .option(
      "--webhook-tls-secret <name>",
      "serve this Secret's tls.crt, tls.key and ca.crt (default: generate them)",
      parseName,
    )
    .option("--cluster <name>", "print what this other cluster needs instead")
    .option("--crds-only", "print only the CRDs")
    .option("--upstream-crds", "include stand-ins for the upstream kinds that the built-ins use")
    .addOption(
      new Option("--chart <folder>", "write a Helm chart there instead")
        .argParser(matching(/./, "Give a folder."))
        .conflicts(["namespace", "createNamespace", "cluster", "crdsOnly", "json"]),
    )
    .option("--json", "print a JSON List")
    .action(print);
}
