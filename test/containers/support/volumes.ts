// Stands in for a storage driver: each claim gets a folder of its own, whatever its class, that any user can write.
import { chmodSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { KubeApi, StackObject } from "../../../libs/tooling/stack/index.js";

interface Claim extends StackObject {
  spec: { accessModes: string[]; storageClassName?: string; volumeName?: string; resources: { requests: object } };
}

const INTERVAL_MS = 500;

async function provide(api: KubeApi, dir: string, { metadata, spec }: Claim): Promise<void> {
  const { namespace, name, uid } = metadata;
  const path = join(dir, `${uid}`);
  mkdirSync(path, { recursive: true });
  chmodSync(path, 0o777);
  await api.apply({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name: `pvc-${uid}` },
    spec: {
      accessModes: spec.accessModes,
      storageClassName: spec.storageClassName,
      capacity: spec.resources.requests,
      claimRef: { namespace, name, uid },
      hostPath: { path },
    },
  });
}

export async function provideVolumes(api: KubeApi, dir: string, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    try {
      const claims = await api.list<Claim>("v1", "PersistentVolumeClaim");
      for (const claim of claims) if (!claim.spec.volumeName) await provide(api, dir, claim);
    } catch (error) {
      if (!signal.aborted) console.error(`Cannot provide volumes, and will try again: ${String(error)}`);
    }
    await sleep(INTERVAL_MS);
  }
}
