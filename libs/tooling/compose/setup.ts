// The one-off steps of docker-compose.yml: `node setup.js STEP --flag VALUE...`. Each can be run again.
import { generateKeyPairSync, randomBytes, X509Certificate } from "node:crypto";
import { chmodSync, chownSync, existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Command } from "commander";
import { generateKey } from "../../bus/keyring.js";
import { messageOf } from "../../platform/error-message.js";
import { loadConfig } from "../../runtime/config/config.js";
import { crdsFor } from "../manifests/crds.js";
import { createCertificateAuthority } from "../stack/certificates.js";
import { createKubeApi } from "../stack/kube-api.js";
import { connectToKube } from "../stack/kube-request.js";
import { writeKubeconfig } from "../stack/kubeconfig.js";
import { waitFor } from "../stack/wait.js";
import { copyProject } from "./copy-project.js";

const RENEW_BEFORE_MS = 30 * 86_400_000;
const API_SERVER_START_MS = 180_000;
/**
 * The mode of files in a volume. The services run as different users, so all may read; only those that mount the volume
 * can see it.
 */
const IN_VOLUME = 0o644;

const read = (folder: string, name: string): string => readFileSync(join(folder, name), "utf8");

function keep(folder: string, name: string, make: () => string): string {
  if (!existsSync(join(folder, name))) writeFileSync(join(folder, name), make(), { mode: IN_VOLUME });
  return read(folder, name);
}

/** Makes a file in the host's folder private to that folder's owner. */
function handOver(path: string): void {
  const { uid, gid } = statSync(dirname(path));
  chmodSync(path, 0o600);
  if (statSync(path).uid !== uid) chownSync(path, uid, gid);
}

function secrets({ shared, host }: Record<"shared" | "host", string>): void {
  keep(shared, "key", generateKey);
  const token = keep(shared, "console-token", () => randomBytes(24).toString("hex"));
  writeFileSync(join(host, "console-token"), token, { mode: 0o600 });
  handOver(join(host, "console-token"));
}

async function certificates(flags: Record<"pki" | "access" | "host" | "server" | "hostServer", string>): Promise<void> {
  const { pki, access, host, server, hostServer } = flags;
  const token = keep(pki, "token", () => randomBytes(24).toString("hex"));
  keep(pki, "tokens.csv", () => `${token},admin,admin,system:masters\n`);
  keep(pki, "accounts.key", () =>
    generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ type: "sec1", format: "pem" }).toString(),
  );
  const expiresAtMs = existsSync(join(pki, "server.crt"))
    ? Date.parse(new X509Certificate(read(pki, "server.crt")).validTo)
    : 0;
  if (expiresAtMs - Date.now() < RENEW_BEFORE_MS) {
    const authority = await createCertificateAuthority();
    const { cert, key } = await authority.issueServer([new URL(server).hostname]);
    // The certificate comes last, since it marks this step as done.
    for (const [name, text] of Object.entries({ "ca.crt": authority.caPem, "server.key": key, "server.crt": cert })) {
      writeFileSync(join(pki, name), text, { mode: IN_VOLUME });
    }
  }
  writeKubeconfig(join(access, "kubeconfig"), read(pki, "ca.crt"), { server, token });
  chmodSync(join(access, "kubeconfig"), IN_VOLUME);
  writeKubeconfig(join(host, "kubeconfig"), read(pki, "ca.crt"), { server: hostServer, token });
  handOver(join(host, "kubeconfig"));
}

/**
 * Copies the host's kubeconfig into the volume, because only its owner can read it, and the services are another user.
 */
function importKubeconfig({ from, access }: Record<"from" | "access", string>): void {
  writeFileSync(join(access, "kubeconfig"), readFileSync(from), { mode: IN_VOLUME });
}

async function crds({ pki, server, config: path }: Record<"pki" | "server" | "config", string>): Promise<void> {
  const config = await loadConfig(path);
  const { request, close } = connectToKube(server, read(pki, "ca.crt"), read(pki, "token"));
  const answers = async (url: string): Promise<boolean> => (await request("GET", url)).status === 200;
  await waitFor(
    `the API server at ${server}`,
    async () => (await answers("/readyz")) && answers("/api/v1/namespaces/default"),
    {
      timeoutMs: API_SERVER_START_MS,
      intervalMs: 250,
    },
  );
  const { api, installCrds } = createKubeApi(request);
  await installCrds(crdsFor(config, { upstream: true }));
  const named = config.plans.flatMap(({ sources, grants }) =>
    [...sources, ...grants].flatMap(({ namespace }) => namespace ?? []),
  );
  const ofFleets = [...(config.fleets?.values() ?? [])].map(({ namespace }) => namespace);
  for (const name of new Set([...named, ...ofFleets]))
    await api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name } });
  close();
}

const program = new Command("setup");
function step<Flags>(name: string, flags: readonly string[], action: (flags: Flags) => void | Promise<void>): void {
  flags.reduce((command, flag) => command.requiredOption(`--${flag} <value>`), program.command(name)).action(action);
}
step("project", ["from", "to"], ({ from, to }: Record<"from" | "to", string>) => copyProject(from, to));
step("secrets", ["shared", "host"], secrets);
step("certificates", ["pki", "access", "host", "server", "host-server"], certificates);
step("import-kubeconfig", ["from", "access"], importKubeconfig);
step("crds", ["pki", "server", "config"], crds);

await program.parseAsync().catch((error: unknown) => program.error(`setup: ${messageOf(error)}`));
// A controller's module may hold timers open.
process.exit();
