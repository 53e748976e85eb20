import { LOOPBACK } from "./ports.js";

/** A certificate and its private key, both PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

export interface CertificateAuthority {
  readonly caPem: string;
  /** A certificate for 127.0.0.1, localhost and any further DNS names. */
  issueServer(hosts?: readonly string[]): Promise<KeyPair>;
  /** A certificate that Kubernetes reads as this user, in these groups. */
  issueClient(user: string, groups?: readonly string[]): Promise<KeyPair>;
}

const CLOCK_SKEW_MS = 3_600_000;

/** A throwaway certificate authority with P-256 keys, which are made in milliseconds. */
export async function createCertificateAuthority(): Promise<CertificateAuthority> {
  const { generate } = await import("selfsigned");
  const shared = { keyType: "ec", algorithm: "sha256", notBeforeDate: new Date(Date.now() - CLOCK_SKEW_MS) } as const;
  const root = await generate([{ name: "commonName", value: "reckon-local-ca" }], {
    ...shared,
    extensions: [
      { name: "basicConstraints", cA: true, critical: true },
      { name: "keyUsage", keyCertSign: true, digitalSignature: true, critical: true },
    ],
  });

  async function issue(
    name: string,
    groups: readonly string[],
    use: "serverAuth" | "clientAuth",
    hosts: readonly string[] = [],
  ): Promise<KeyPair> {
    const subject = [{ name: "commonName", value: name }, ...groups.map((value) => ({ shortName: "O", value }))];
    const issued = await generate(subject, {
      ...shared,
      ca: { key: root.private, cert: root.cert },
      extensions: [
        { name: "basicConstraints", cA: false },
        { name: "keyUsage", digitalSignature: true, critical: true },
        { name: "extKeyUsage", [use]: true },
        {
          name: "subjectAltName",
          altNames: [
            { type: 7, ip: LOOPBACK },
            ...["localhost", ...hosts].map((value) => ({ type: 2 as const, value })),
          ],
        },
      ],
    });
    return { cert: issued.cert, key: issued.private };
  }

  return {
    caPem: root.cert,
    issueServer: (hosts) => issue("localhost", [], "serverAuth", hosts),
    issueClient: (user, groups = []) => issue(user, groups, "clientAuth"),
  };
}
