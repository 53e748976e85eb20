import { createPrivateKey, X509Certificate } from "node:crypto";
import { readTextFile } from "../../libs/platform/text-file.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import { certificatesIn, type Identity } from "./certificate.js";

export interface CertificateFiles {
  readonly cert: string;
  readonly key: string;
  readonly ca?: string;
}

function readCertificates(path: string, flag: string): [string, ...string[]] {
  const fix = `Give a PEM certificate with ${flag}.`;
  const [first, ...rest] = certificatesIn(readTextFile(path, fix));
  if (!first) throw new UsageError(`${path} holds no certificate. ${fix}`);
  return [first, ...rest];
}

/** Reads by path each time, which follows Kubernetes' swap of a Secret volume's symlink. Throws `UsageError`. */
export function readIdentity(files: CertificateFiles): Identity {
  const chain = readCertificates(files.cert, "--tls-cert");
  const fix = "Give the certificate's unencrypted PEM key with --tls-key.";
  const key = readTextFile(files.key, fix);
  let matches: boolean;
  try {
    matches = new X509Certificate(chain[0]).checkPrivateKey(createPrivateKey(key));
  } catch (cause) {
    throw new UsageError(`${files.key} holds no private key. ${fix}`, { cause });
  }
  if (!matches) throw new UsageError(`${files.key} is not the key of ${files.cert}. ${fix}`);
  const isSelfSigned = (pem: string): boolean => new X509Certificate(pem).verify(new X509Certificate(pem).publicKey);
  const trust = files.ca ? readCertificates(files.ca, "--tls-ca") : chain.filter(isSelfSigned);
  return { cert: chain.join(""), key, trust };
}
