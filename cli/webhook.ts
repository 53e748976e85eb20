import { InvalidArgumentError, Option, type Command } from "commander";
import { UsageError } from "../libs/platform/usage-error.js";
import type { ServiceRef } from "../libs/tooling/manifests/registration.js";
import type { SecretRef } from "../services/webhook/shared-authority.js";
import { parsePort, withServiceFlags, type ServiceFlags } from "./flags.js";

interface WebhookFlags extends ServiceFlags {
  readonly tlsPort: number;
  readonly tlsCert?: string;
  readonly tlsKey?: string;
  readonly tlsCa?: string;
  readonly tlsSecret?: SecretRef;
  readonly url?: string;
  readonly service?: ServiceRef;
  readonly register: boolean;
  readonly unregister?: boolean;
}

export function parseWebhookUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol === "https:" && url.href === url.origin + url.pathname) return url.href.replace(/\/+$/, "");
  throw new InvalidArgumentError(
    "Give an https URL with no user, query or fragment, such as https://example.com:9443.",
  );
}

function parseSecret(text: string): SecretRef {
  const [, namespace, name] = /^([a-z0-9-]+)\/([a-z0-9.-]+)$/.exec(text) ?? [];
  if (namespace && name) return { namespace, name };
  throw new InvalidArgumentError("Write it as NAMESPACE/NAME.");
}

function parseService(text: string): ServiceRef {
  const [, namespace, name, port = "443"] = /^([a-z0-9-]+)\/([a-z0-9-]+)(?::([1-9]\d*))?$/.exec(text) ?? [];
  if (namespace && name && Number(port) <= 65_535) return { namespace, name, port: Number(port) };
  throw new InvalidArgumentError("Write it as NAMESPACE/NAME or NAMESPACE/NAME:PORT.");
}

async function run(flags: WebhookFlags): Promise<void> {
  const { tlsCert: cert, tlsKey: key, tlsCa: ca } = flags;
  const files = cert && key ? { cert, key, ca } : undefined;
  if (!files && (cert ?? key ?? ca) !== undefined) {
    throw new UsageError("Give both --tls-cert and --tls-key, or no file at all for a generated certificate.");
  }
  const { webhook, unregister } = await import("../services/webhook/webhook.js");
  if (flags.unregister) {
    const { loadConfig } = await import("../libs/runtime/config/config.js");
    const { createLogger } = await import("../libs/runtime/host/logger.js");
    return unregister(await loadConfig(flags.config), await createLogger(flags.logLevel));
  }
  const { serve } = await import("./serve.js");
  await serve(flags, async () => ({ webhook: webhook({ ...flags, files, secret: flags.tlsSecret }) }), {
    offBus: true,
  });
}

export function addWebhookCommand(program: Command): void {
  withServiceFlags(
    program.command("webhook").description("serve and register the admission and conversion webhooks; needs no bus"),
    8084,
  )
    .option("--tls-port <port>", "serves the reviews; 0 picks a free one", parsePort, 9443)
    .option("--tls-cert <file>", "the PEM certificate, reloaded when it changes (default: a generated one)")
    .option("--tls-key <file>", "its key")
    .option("--tls-ca <file>", "the authority to register as caBundle")
    .addOption(
      new Option("--tls-secret <namespace/name>", "share the generated authority between replicas in this Secret")
        .argParser(parseSecret)
        .conflicts(["tlsCert", "tlsKey", "tlsCa"]),
    )
    .option("--url <url>", "register this address (default: its own on loopback)", parseWebhookUrl)
    .option(
      "--service <namespace/name[:port]>",
      "register this Service; --url is then for other clusters",
      parseService,
    )
    .option("--no-register", "leave the registrations to someone else")
    .option("--unregister", "remove this installation's registrations, and exit")
    .action(run);
}
