// Runs a kubeconfig's credential plugin as kubectl does.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { isatty } from "node:tty";
import { parse } from "yaml";
import { z } from "zod";
import type { ClusterEntry, ExecEntry } from "./kubeconfig-entries.js";

const EXTENSION = "client.authentication.k8s.io/exec";
/** Long enough to log in with a browser. Without a limit, a plugin that hangs would stop a service for good. */
const TIME_LIMIT_MS = 300_000;
const LAST_WORDS = 1000;

const credentialSchema = z.object({
  status: z.object({
    token: z.string().nullish(),
    clientCertificateData: z.string().nullish(),
    clientKeyData: z.string().nullish(),
    expirationTimestamp: z.string().nullish(),
  }),
});

export interface PluginCredential {
  readonly token?: string;
  readonly cert?: string;
  readonly key?: string;
  readonly expiresAtMs: number;
}

function clusterInfo(cluster: ClusterEntry, ca: Buffer | undefined): object {
  return {
    server: cluster.server,
    "tls-server-name": cluster["tls-server-name"],
    "insecure-skip-tls-verify": cluster["insecure-skip-tls-verify"] || undefined,
    "certificate-authority-data": ca?.toString("base64"),
    "proxy-url": cluster["proxy-url"],
    "disable-compression": cluster["disable-compression"] || undefined,
    config: cluster.extensions?.find(({ name }) => name === EXTENSION)?.extension ?? null,
  };
}

/** What the plugin printed. Its standard error is shown as it comes, since it may ask for a login there. */
async function outputOf(exec: ExecEntry, info: object, interactive: boolean): Promise<string> {
  const { command, args = [], env = [], installHint } = exec;
  const variables = Object.fromEntries(env.map(({ name, value }) => [name, value ?? ""]));
  const child = spawn(
    command,
    args.map((arg) => arg ?? ""),
    {
      env: { ...process.env, ...variables, KUBERNETES_EXEC_INFO: JSON.stringify(info) },
      stdio: [interactive ? "inherit" : "ignore", "pipe", isatty(2) ? "inherit" : "pipe"],
    },
  );
  let said = "";
  child.stderr?.setEncoding("utf8").on("data", (piece: string) => {
    process.stderr.write(piece);
    said = (said + piece).slice(-LAST_WORDS);
  });
  const end = (): void => {
    child.kill("SIGKILL");
    child.stdout?.destroy();
  };
  const timer = setTimeout(end, TIME_LIMIT_MS);
  process.once("exit", end);
  try {
    // The end of standard error is not awaited: a browser that the plugin has opened keeps it open.
    const [output] = await Promise.all([child.stdout ? text(child.stdout) : "", once(child, "exit")]);
    if (child.exitCode === 0) return output;
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    if (child.killed) throw new Error(`the plugin ${command} did not finish in ${TIME_LIMIT_MS / 60_000} minutes.`);
    if (code !== "ENOENT") throw new Error(`the plugin ${command} cannot be run (${message}).`);
    throw new Error(`the plugin ${command} was not found. ${installHint ?? "Install it, or correct the kubeconfig."}`);
  } finally {
    clearTimeout(timer);
    process.off("exit", end);
  }
  if (child.stderr) await Promise.race([finished(child.stderr), sleep(200)]);
  const ending = child.signalCode ? `was ended by ${child.signalCode}` : `exited with status ${child.exitCode}`;
  throw new Error(`the plugin ${command} ${ending}. ${said.trim().replace(/\s+/g, " ")}`);
}

/** Errors never quote the output, which holds credentials. */
function credentialIn(output: string, command: string): PluginCredential {
  let status: z.output<typeof credentialSchema>["status"];
  try {
    ({ status } = credentialSchema.parse(parse(output, { logLevel: "error" })));
  } catch {
    throw new Error(`the plugin ${command} printed no ExecCredential with a status.`);
  }
  const [token, cert, key] = [status.token, status.clientCertificateData, status.clientKeyData].map(
    (value) => value || undefined,
  );
  if (!cert !== !key) throw new Error(`the plugin ${command} gave only one of a certificate and its key.`);
  if (!token && !cert) throw new Error(`the plugin ${command} gave neither a token nor a certificate.`);
  const expiresAtMs = Date.parse(status.expirationTimestamp ?? "");
  return { token, cert, key, expiresAtMs: Number.isNaN(expiresAtMs) ? Infinity : expiresAtMs };
}

export async function runPlugin(
  exec: ExecEntry,
  cluster: ClusterEntry,
  ca: Buffer | undefined,
): Promise<PluginCredential> {
  const { apiVersion, command, interactiveMode, provideClusterInfo } = exec;
  const interactive = interactiveMode !== "Never" && isatty(0);
  if (interactiveMode === "Always" && !interactive) {
    throw new Error(
      `the plugin ${command} has \`interactiveMode: Always\`, and standard input is not a terminal. ` +
        "Set it to IfAvailable, and log in with kubectl first.",
    );
  }
  const spec = { ...(provideClusterInfo && { cluster: clusterInfo(cluster, ca) }), interactive };
  return credentialIn(await outputOf(exec, { kind: "ExecCredential", apiVersion, spec }, interactive), command);
}
