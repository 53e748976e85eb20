import { randomUUID } from "node:crypto";
import type { KubeClient } from "../../libs/cluster/client.js";
import { hasStatus } from "../../libs/cluster/errors.js";
import { installationLabels } from "../../libs/tooling/manifests/labels.js";
import { createAuthority, isFreshAuthority, type KeyPair } from "./certificate.js";

export interface SecretRef {
  readonly namespace: string;
  readonly name: string;
}

interface Secret {
  readonly metadata: { readonly annotations?: object };
  readonly data?: Readonly<Record<string, string>>;
}

const REREAD_MS = 10_000;
const FORMAT = { "reckon.dev/format": "1" };
const encode = (text: string): string => Buffer.from(text).toString("base64");
const decode = (text = ""): string => Buffer.from(text, "base64").toString();

/** The authority that all replicas share through a Secret. The first to find it missing or ageing replaces it. */
export function sharedAuthority(
  client: KubeClient,
  installation: string,
  ref: SecretRef,
  signal: AbortSignal,
): () => Promise<KeyPair> {
  const call = { resource: { apiVersion: "v1", plural: "secrets", ...ref }, signal, silenceMs: 10_000 };

  async function settle(): Promise<KeyPair> {
    const secret = await client.call<Secret>({ ...call, verb: "get" }).catch((error: unknown) => {
      if (!hasStatus(error, 404)) throw error;
    });
    const stored = { cert: decode(secret?.data?.["ca.crt"]), key: decode(secret?.data?.["ca.key"]) };
    if (isFreshAuthority(stored, Date.now())) return stored;
    if (secret?.data && !secret.data["ca.key"]) {
      throw new Error(`The Secret ${ref.namespace}/${ref.name} holds other data. Give --tls-secret a name of its own.`);
    }

    const authority = await createAuthority(Date.now());
    const data = { ...secret?.data, "ca.crt": encode(authority.cert), "ca.key": encode(authority.key) };
    if (secret) {
      const metadata = { ...secret.metadata, annotations: { ...secret.metadata.annotations, ...FORMAT } };
      await client.call({ ...call, verb: "update", body: { ...secret, metadata, data } });
      return authority;
    }
    // The Secret is created by an apply, because RBAC can limit that to one name, and cannot limit a POST. Each replica
    // applies as a field manager of its own, so if two race, the second gets a conflict.
    const metadata = { ...ref, labels: installationLabels(installation, "webhook"), annotations: FORMAT };
    await client.call({
      ...call,
      verb: "patch",
      contentType: "application/apply-patch+yaml",
      query: { fieldManager: `reckon-${randomUUID()}` },
      body: { apiVersion: "v1", kind: "Secret", metadata, data },
    });
    return authority;
  }

  let latest: { authority: KeyPair; readAtMs: number } | undefined;
  return async () => {
    if (!latest || performance.now() - latest.readAtMs >= REREAD_MS) {
      const authority = await settle().catch((error: unknown) => {
        if (hasStatus(error, 409)) return settle();
        throw error;
      });
      latest = { authority, readAtMs: performance.now() };
    }
    return latest.authority;
  };
}
