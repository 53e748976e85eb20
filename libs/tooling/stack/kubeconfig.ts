import { writeFileSync } from "node:fs";
import { stringify } from "yaml";
import type { KeyPair } from "./certificates.js";

export interface KubeconfigOptions {
  token?: string;
  /** Another loopback URL that leads to the API server, such as a proxy's. */
  server?: string;
  clientCertificate?: KeyPair;
  /** A kubeconfig `user` entry as it is, for `exec` or `tokenFile`. */
  user?: object;
}

const NAME = "reckon-local";
const base64 = (text: string): string => Buffer.from(text).toString("base64");

export function writeKubeconfig(path: string, caPem: string, options: KubeconfigOptions): void {
  const { server, token, clientCertificate } = options;
  const user = {
    token,
    ...(clientCertificate && {
      "client-certificate-data": base64(clientCertificate.cert),
      "client-key-data": base64(clientCertificate.key),
    }),
    ...options.user,
  };
  const config = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: NAME, cluster: { server, "certificate-authority-data": base64(caPem) } }],
    users: [{ name: NAME, user }],
    contexts: [{ name: NAME, context: { cluster: NAME, user: NAME, namespace: "default" } }],
    "current-context": NAME,
  };
  writeFileSync(path, stringify(config, { lineWidth: 0 }), { mode: 0o600 });
}
