import { createPrivateKey, randomBytes, X509Certificate } from "node:crypto";
import { isIP } from "node:net";

/** Both PEM. */
export interface KeyPair {
  readonly cert: string;
  readonly key: string;
}

/** What the server presents, and the certificates that an API server must trust for it. */
export interface Identity extends KeyPair {
  /** Empty when someone else sets the registration's `caBundle`. */
  readonly trust: readonly string[];
}

/** Gives the identity to use now. It is asked every second. */
export type IdentitySource = () => Promise<Identity>;

const CLOCK_SKEW_MS = 3_600_000;
const AUTHORITY_LIFE_MS = 3650 * 86_400_000;
const MOST_KEPT_CERTIFICATES = 8;

export const expiryMs = (pem: string): number => Date.parse(new X509Certificate(pem).validTo);

/** The certificates in a PEM text, each in one spelling. What does not parse is left out. */
export function certificatesIn(text: string): string[] {
  return (text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []).flatMap((pem) => {
    try {
      return [new X509Certificate(pem).toString()];
    } catch {
      return [];
    }
  });
}

/**
 * A `caBundle` that trusts `wanted`. Other replicas may still serve certificates of the authorities already in it, so
 * those are kept until they expire. A bundle that already has `wanted` is not changed, so replicas never undo each
 * other's updates.
 */
export function bundleWith(wanted: readonly string[], caBundle: string | undefined, nowMs: number): string | undefined {
  const present = certificatesIn(Buffer.from(caBundle ?? "", "base64").toString());
  if (wanted.every((pem) => present.includes(pem))) return caBundle;
  const kept = present.filter((pem) => !wanted.includes(pem) && expiryMs(pem) > nowMs);
  return Buffer.from([...wanted, ...kept.slice(0, MOST_KEPT_CERTIFICATES)].join("")).toString("base64");
}

/** Whether an authority can sign, and has more than a third of its life left. */
export function isFreshAuthority({ cert, key }: KeyPair, nowMs: number): boolean {
  try {
    const parsed = new X509Certificate(cert);
    const [fromMs, toMs] = [Date.parse(parsed.validFrom), Date.parse(parsed.validTo)];
    return parsed.ca && parsed.checkPrivateKey(createPrivateKey(key)) && toMs - nowMs > (toMs - fromMs) / 3;
  } catch {
    return false;
  }
}

export async function createAuthority(nowMs: number): Promise<KeyPair> {
  const { generate } = await import("selfsigned");
  const made = await generate([{ name: "commonName", value: `reckon-webhook-${randomBytes(6).toString("hex")}` }], {
    keyType: "ec",
    algorithm: "sha256",
    notBeforeDate: new Date(nowMs - CLOCK_SKEW_MS),
    notAfterDate: new Date(nowMs + AUTHORITY_LIFE_MS),
    extensions: [
      { name: "basicConstraints", cA: true, critical: true },
      { name: "keyUsage", keyCertSign: true, digitalSignature: true, critical: true },
    ],
  });
  return { cert: made.cert, key: made.private };
}

async function issue(authority: KeyPair, hosts: readonly string[]): Promise<Identity> {
  const { generate } = await import("selfsigned");
  const { validFrom, validTo } = new X509Certificate(authority.cert);
  const made = await generate([{ name: "commonName", value: "reckon-webhook" }], {
    keyType: "ec",
    algorithm: "sha256",
    ca: authority,
    notBeforeDate: new Date(validFrom),
    notAfterDate: new Date(validTo),
    extensions: [
      { name: "basicConstraints", cA: false },
      { name: "keyUsage", digitalSignature: true, critical: true },
      { name: "extKeyUsage", serverAuth: true },
      {
        name: "subjectAltName",
        altNames: hosts.map((host) => (isIP(host) ? { type: 7, ip: host } : { type: 2, value: host })),
      },
    ],
  });
  return { cert: made.cert, key: made.private, trust: certificatesIn(authority.cert) };
}

/** A certificate for `hosts` whose key never leaves this process, issued again whenever the authority changes. */
export function issuedBy(authority: () => Promise<KeyPair>, hosts: readonly string[]): IdentitySource {
  let latest: { by: string; identity: Identity } | undefined;
  return async () => {
    const signer = await authority();
    if (latest?.by !== signer.cert) latest = { by: signer.cert, identity: await issue(signer, hosts) };
    return latest.identity;
  };
}

/** An authority that lives and dies with this process. */
export function ownAuthority(): () => Promise<KeyPair> {
  let authority: KeyPair | undefined;
  return async () =>
    authority && isFreshAuthority(authority, Date.now()) ? authority : (authority = await createAuthority(Date.now()));
}
