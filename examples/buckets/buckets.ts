// Keeps a bucket at a rate-limited storage service for each Bucket, with its password in a Secret.
import {
  type Context,
  controllerOf,
  defineController,
  defineKind,
  durationSetting,
  generationChanged,
  kinds,
  type ObjectOf,
  RetryError,
  type WatchEvent,
} from "kube-reckon";
import { z } from "zod";
import { connect, followChanges } from "./storage.js";

export const Bucket = defineKind({
  apiVersion: "example.com/v1",
  kind: "Bucket",
  plural: "buckets",
  namespaced: true,
  spec: z.object({ gigabytes: z.int().positive() }),
  status: z.object({ url: z.string().optional() }),
  columns: [
    { name: "Gigabytes", path: ".spec.gigabytes" },
    { name: "Ready", path: '.status.conditions[?(@.type=="Ready")].status', type: "string" },
    { name: "URL", path: ".status.url", wide: true },
  ],
});
type Bucket = ObjectOf<typeof Bucket>;

/** A monitoring system's kind, which a cluster may not have. probe-crd.yaml installs it. */
export const Probe = defineKind({
  apiVersion: "monitoring.example.com/v1",
  kind: "Probe",
  plural: "probes",
  namespaced: true,
  external: true,
  statusSubresource: false,
  spec: z.object({ url: z.string() }),
});

const LABELS = { "app.kubernetes.io/managed-by": "buckets" };
const LETTERS = "abcdefghijkmnpqrstuvwxyzABCDEFGHJKLMNPQRSTUVWXYZ23456789";

/** A run for a child that the last run has just made would only spend a call. */
const changedOrDeleted = ({ type }: WatchEvent): boolean => type !== "create";

const idOf = ({ metadata }: Bucket): string => `${metadata.namespace}/${metadata.name}`;

/** A new password is stored before the service hears of it, so a run that dies in between loses nothing. */
async function credentialsOf(bucket: Bucket, ctx: Context): Promise<{ password: string; version: string }> {
  const name = `${bucket.metadata.name}-credentials`;
  const secret = await ctx.fetch(kinds.Secret, name);
  if (secret && controllerOf(secret)?.uid !== bucket.metadata.uid) {
    throw new Error(`The Secret ${name} does not belong to this Bucket.`);
  }
  if (secret?.data?.password) {
    return {
      password: Buffer.from(secret.data.password, "base64").toString(),
      version: secret.metadata.resourceVersion,
    };
  }
  const password = Array.from({ length: 32 }, () => LETTERS[Math.floor(ctx.random() * LETTERS.length)]).join("");
  ctx.apply(kinds.Secret, { metadata: { name, labels: LABELS }, stringData: { password } }, { owner: bucket });
  const [stored] = await ctx.flush();
  if (!stored) throw new Error(`The Secret ${name} was not written.`);
  return { password, version: stored.metadata.resourceVersion };
}

export default defineController({
  name: "buckets",
  settings: z.object({
    url: z.url({ protocol: /^http$/ }),
    perSecond: z.number().positive().default(8),
    concurrency: z.int().positive().default(2),
    resync: durationSetting().prefault("1h"),
  }),
  for: { kind: Bucket, when: generationChanged },
  owns: [
    { kind: kinds.Secret, labels: LABELS, metadataOnly: true, when: changedOrDeleted },
    { kind: Probe, optional: true, when: changedOrDeleted },
  ],
  fetches: [kinds.Secret],
  limits: ({ perSecond, concurrency }) => ({ storage: { perSecond, concurrency } }),
  backoff: { initial: "1s", max: "5m" },
  resync: (settings) => settings.resync,

  setup(ctx) {
    void followChanges(ctx);
    return { storage: connect(ctx) };
  },

  finalizer: {
    name: "example.com/bucket",
    async cleanup(bucket, ctx) {
      const id = idOf(bucket);
      await ctx.effect("remove the bucket", (signal, { storage }) => storage.remove(id, signal), {
        input: { id },
        limit: "storage",
        public: true,
      });
    },
  },

  async reconcile(bucket, ctx) {
    const id = idOf(bucket);
    const size = { gigabytes: bucket.spec.gigabytes };
    const credentials = await credentialsOf(bucket, ctx);

    const { url, credentialsVersion } = await ctx.effect(
      "put the bucket",
      (signal, { storage }) => storage.put(id, size, signal),
      { input: { id, ...size }, limit: "storage", public: true },
    );
    if (credentialsVersion !== credentials.version) {
      await ctx.effect("set the password", (signal, { storage }) => storage.setCredentials(id, credentials, signal), {
        input: { id, ...credentials },
        limit: "storage",
      });
    }

    if (ctx.has(Probe))
      ctx.apply(Probe, { metadata: { name: bucket.metadata.name }, spec: { url } }, { owner: bucket });
    ctx.patch(bucket, { status: { url } }, { subresource: "status" });
    ctx.setCondition(bucket, { type: "Ready", status: "True", reason: "Provisioned", message: "" });
  },

  onError({ reason = "Failed", code, message }, bucket, ctx) {
    ctx.setCondition(bucket, { type: "Ready", status: "False", reason, message });
    // A quota or a missing right waits for a person, and each retry may cost calls to the service.
    if (code === 403) throw new RetryError(message, { after: "5m" });
  },
});
