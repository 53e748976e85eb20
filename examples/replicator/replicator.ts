// Copies a Secret into the namespaces that a SecretReplication selects, and keeps the copies equal to it.
//
// The controller can write Secrets everywhere, so it lends that right only where all three parties agree:
// - The operator lists the namespaces that may have replications. A source is always in its replication's namespace.
// - The Secret's owner marks it as replicable, since the right to create a replication is no right to read Secrets.
// - A target namespace names the namespaces that it accepts Secrets from. A Secret that is no copy is never touched.
import {
  type Context,
  defineController,
  defineKind,
  generationChanged,
  kinds,
  KubeApiError,
  type KubeObject,
  type ObjectKey,
  type ObjectOf,
  requeueAfter,
  schemas,
  type TriggerContext,
} from "kube-reckon";
import { z } from "zod";

export const REPLICABLE = "example.com/replicable";
export const ACCEPTS_FROM = "example.com/accepts-secrets-from";
/** An owner reference cannot cross namespaces, so a copy names its replication here. */
const COPY_OF = "example.com/copy-of";
const SOURCE_UID = "example.com/source-uid";
const MOST_FAILURES_SHOWN = 20;

const failure = z.object({ namespace: z.string(), reason: z.string(), message: z.string() });

export const SecretReplication = defineKind({
  apiVersion: "example.com/v1",
  kind: "SecretReplication",
  plural: "secretreplications",
  namespaced: true,
  spec: z.object({
    secretName: z.string().min(1).max(253),
    namespaceSelector: schemas.LabelSelector,
  }),
  status: z.object({ copies: z.int().optional(), failures: z.array(failure).optional() }),
  columns: [
    { name: "Secret", path: ".spec.secretName" },
    { name: "Copies", path: ".status.copies" },
    { name: "Ready", path: '.status.conditions[?(@.type=="Ready")].status', type: "string" },
  ],
});
type Replication = ObjectOf<typeof SecretReplication>;
type Secret = ObjectOf<typeof kinds.Secret>;
type Failure = z.infer<typeof failure>;

const settings = z.object({ namespaces: z.array(z.string()).min(1) });
const listed = ({ namespaces }: z.infer<typeof settings>): string[] => namespaces;

const keyOf = ({ metadata: { name, namespace } }: KubeObject): ObjectKey => ({ name, namespace });
const idOf = ({ metadata: { name, namespace } }: KubeObject): string => `${namespace}/${name}`;
const annotation = (object: KubeObject, name: string): string | undefined => object.metadata.annotations?.[name];

const sendersTo = (namespace: KubeObject): string[] => annotation(namespace, ACCEPTS_FROM)?.match(/[^,\s]+/g) ?? [];

const copiesOf = (replication: Replication, ctx: Context): Secret[] =>
  ctx.list(kinds.Secret, { index: { copyOf: idOf(replication) } });

/** The replications that have this Secret as their source, or that have made it. */
function replicationsOf(secret: Secret, ctx: TriggerContext): ObjectKey[] {
  const id = annotation(secret, COPY_OF);
  return [
    ...ctx.list(SecretReplication, { index: { source: idOf(secret) } }),
    ...(id ? ctx.list(SecretReplication, { index: { id } }) : []),
  ].map(keyOf);
}

/** The cached metadata is asked first, so the value of a Secret that is not replicable never leaves the API server. */
async function sourceOf({ spec }: Replication, ctx: Context): Promise<Secret | undefined> {
  const isReplicable = (secret?: Secret): boolean => secret !== undefined && annotation(secret, REPLICABLE) === "true";
  if (!isReplicable(ctx.get(kinds.Secret, spec.secretName))) return undefined;
  const source = await ctx.fetch(kinds.Secret, spec.secretName);
  return isReplicable(source) ? source : undefined;
}

function targetsOf({ metadata: { namespace: home = "" }, spec }: Replication, ctx: Context): string[] {
  return ctx
    .list(kinds.Namespace, { labels: spec.namespaceSelector, index: { acceptsFrom: home } })
    .map(({ metadata }) => metadata.name)
    .filter((name) => name !== home);
}

/** Asks for a copy in each target, and gives the targets in which another Secret has the name. */
function copy(replication: Replication, source: Secret, targets: readonly string[], ctx: Context): Failure[] {
  const { name, uid } = source.metadata;
  const annotations = { [COPY_OF]: idOf(replication), [SOURCE_UID]: uid };
  const taken: Failure[] = [];
  for (const namespace of targets) {
    const existing = ctx.get(kinds.Secret, name, namespace);
    if (existing && annotation(existing, COPY_OF) !== idOf(replication)) {
      taken.push({
        namespace,
        reason: "AlreadyExists",
        message: `The Secret ${name} there is not a copy of this one.`,
      });
    } else {
      ctx.apply(kinds.Secret, { metadata: { name, namespace, annotations }, type: source.type, data: source.data });
    }
  }
  return taken;
}

export default defineController({
  name: "replicator",
  settings,
  for: { kind: SecretReplication, namespace: listed, when: generationChanged },
  reads: [
    {
      kind: SecretReplication,
      namespace: listed,
      indexes: { id: idOf, source: ({ metadata, spec }) => `${metadata.namespace}/${spec.secretName}` },
    },
  ],
  watches: [
    {
      kind: kinds.Secret,
      metadataOnly: true,
      fields: "type!=kubernetes.io/service-account-token",
      indexes: { copyOf: (secret) => annotation(secret, COPY_OF) },
      map: replicationsOf,
    },
    {
      kind: kinds.Namespace,
      metadataOnly: true,
      fields: "status.phase=Active",
      indexes: { acceptsFrom: sendersTo },
      map: (target, ctx) =>
        sendersTo(target)
          .filter((namespace) => ctx.settings.namespaces.includes(namespace))
          .flatMap((namespace) => ctx.list(SecretReplication, { namespace }).map(keyOf)),
    },
  ],
  fetches: [{ kind: kinds.Secret, namespace: listed }],
  writes: [kinds.Secret],
  backoff: { initial: "1s", max: "5m" },

  finalizer: {
    name: "example.com/secret-copies",
    async cleanup(replication, ctx) {
      for (const stale of copiesOf(replication, ctx)) ctx.delete(stale);
      const refused = (await ctx.flush({ settle: true })).find(({ error }) => error);
      if (refused?.error) throw refused.error;
    },
  },

  async reconcile(replication, ctx) {
    const source = await sourceOf(replication, ctx);
    const targets = source ? targetsOf(replication, ctx) : [];
    for (const one of copiesOf(replication, ctx)) {
      // A Secret's type cannot change, so the copies of an earlier source of the same name are made anew.
      const isCurrent = annotation(one, SOURCE_UID) === source?.metadata.uid;
      if (!isCurrent || !targets.includes(one.metadata.namespace ?? "")) ctx.delete(one);
    }
    // Sent first, so that a copy which is made anew is seen to be absent.
    const removals = await ctx.flush({ settle: true });
    const failures = source ? copy(replication, source, targets, ctx) : [];
    const writes = [...removals, ...(await ctx.flush({ settle: true }))];
    if (writes.some(({ status }) => status === "conflict")) return requeueAfter("1s");

    for (const { namespace = "", error } of writes) {
      if (error) failures.push({ namespace, reason: error.reason ?? "Failed", message: error.message });
    }
    const copies = writes.filter(({ verb, error }) => verb === "apply" && !error).length;
    const shown = failures.slice(0, MOST_FAILURES_SHOWN);
    ctx.patch(replication, { status: { copies, failures: shown } }, { subresource: "status" });

    const [first] = failures;
    if (first) {
      const message = `Failed in ${shown.map(({ namespace }) => namespace).join(", ")}. ${first.message}`;
      throw new KubeApiError(message, { reason: first.reason });
    }
    if (source) {
      ctx.setCondition(replication, { type: "Ready", status: "True", reason: "Replicated", message: "" });
    } else {
      const message = `There is no Secret ${replication.spec.secretName} with the annotation ${REPLICABLE}: "true".`;
      ctx.setCondition(replication, { type: "Ready", status: "False", reason: "NoSource", message });
    }
  },

  onError({ reason = "Failed", message }, replication, ctx) {
    ctx.setCondition(replication, { type: "Ready", status: "False", reason, message });
  },
});
