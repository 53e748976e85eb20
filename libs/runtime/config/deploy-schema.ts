// The `deploy` key of the configuration, which only `reckon manifests` reads. It is also the shape of a chart's values.
import { z } from "zod";

/** A key with nothing after it, as when all its lines are commented out, reads as absent. */
const optional = <Schema extends z.ZodType>(schema: Schema): z.ZodType<z.output<Schema> | undefined> =>
  z.preprocess((value) => value ?? undefined, schema.optional());

const text = z.string({ error: ({ input }) => (input === undefined ? undefined : "must be text. Put it in quotes") });
const name = text.min(1);
const texts = z.record(z.string(), text);
const quantities = z.record(z.string(), z.union([z.string(), z.number()]));
const labels = z.record(
  z.string().regex(/^(?!app\.kubernetes\.io\/(name|instance|component)$)/, "is set by Reckon. Use another label"),
  text,
);

// The API server checks the rest of each of these, as fields of a Pod.
const placement = {
  imagePullSecrets: optional(z.array(z.strictObject({ name }, 'must be written as "- name: SECRET"'))),
  nodeSelector: optional(texts),
  tolerations: optional(z.array(z.looseObject({}))),
  affinity: optional(z.looseObject({})),
  priorityClassName: optional(name),
  podLabels: optional(labels),
  podAnnotations: optional(texts),
};
const resources = {
  resources: optional(z.strictObject({ requests: optional(quantities), limits: optional(quantities) })),
};
const ofServices = z.strictObject({
  ...placement,
  ...resources,
  env: optional(z.array(z.strictObject({ name, value: text.optional(), valueFrom: z.looseObject({}).optional() }))),
  envFrom: optional(z.array(z.looseObject({}))),
  volumes: optional(z.array(z.looseObject({ name }))),
  volumeMounts: optional(z.array(z.looseObject({ name, mountPath: name }))),
  serviceAccountAnnotations: optional(texts),
});
/** `null` leaves the count to an autoscaler. */
const service = optional(ofServices.extend({ replicas: z.int().min(0).nullable().optional() }));

export const deploySchema = z.strictObject({
  webhookPort: optional(z.int().min(1024).max(65_535)),
  clusterDomain: optional(
    z.string().regex(/^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/, 'is not a domain. Write it like "cluster.local"'),
  ),
  syncInterval: optional(z.string().regex(/^(always|[1-9]\d*(ms|s|m))$/, 'must be "always", or a time such as "1s"')),
  all: optional(ofServices),
  watcher: service,
  reconciler: service,
  writer: service,
  webhook: service,
  nats: optional(z.strictObject({ ...placement, ...resources })),
});
export type DeploySettings = Partial<z.infer<typeof deploySchema>>;
export type PodSettings = Partial<NonNullable<DeploySettings["reconciler"]>>;
