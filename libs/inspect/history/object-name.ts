import { UsageError } from "../../platform/usage-error.js";
import { keyOf } from "../../protocol/key.js";
import { isInFamily, isSharded, parseShard, storedKey } from "../../protocol/shard.js";
import type { Source } from "../../protocol/source.js";
import { subjects, token } from "../../protocol/subjects.js";
import { versionOf } from "../../sdk/kind-details.js";
import { groupOf } from "../../sdk/kind.js";
import type { KubeObject, ObjectKey } from "../../sdk/object.js";
import { recordedWatches } from "./catalog.js";
import type { History } from "./history.js";

/** Names one object. It need not exist. */
export interface ObjectRef {
  readonly cluster: string;
  readonly apiVersion: string;
  readonly kind: string;
  readonly namespace?: string;
  readonly name: string;
}

/** An object as a person names it. */
export interface ObjectQuery {
  /** `deployment/web`, `deploy/web` or `deployments.apps/web`. */
  readonly object: string;
  /** If absent: `default` if the object is there, else the only namespace that has it. */
  readonly namespace?: string;
  readonly cluster?: string;
}

const SHORT_NAMES = new Map(
  [
    "cj=cronjobs cm=configmaps crd=customresourcedefinitions crds=customresourcedefinitions cs=componentstatuses",
    "csr=certificatesigningrequests deploy=deployments",
    "ds=daemonsets ep=endpoints ev=events hpa=horizontalpodautoscalers ing=ingresses ip=ipaddresses limits=limitranges",
    "netpol=networkpolicies no=nodes ns=namespaces pc=priorityclasses pdb=poddisruptionbudgets po=pods",
    "pv=persistentvolumes pvc=persistentvolumeclaims quota=resourcequotas rc=replicationcontrollers rs=replicasets",
    "sa=serviceaccounts sc=storageclasses sts=statefulsets svc=services vac=volumeattributesclasses",
  ]
    .flatMap((line) => line.split(" "))
    .map((pair) => pair.split("=") as [string, string]),
);

/** For people: `deployment/web -n shop`. */
export function describeObject({
  kind,
  name,
  namespace,
  cluster = "default",
}: ObjectKey & Pick<ObjectRef, "kind">): string {
  const flags = `${namespace ? ` -n ${namespace}` : ""}${cluster === "default" ? "" : ` --cluster ${cluster}`}`;
  return `${kind.toLowerCase()}/${name}${flags}`;
}

/** `key` is one under which the source holds an object. */
export function refIn(source: Source, { cluster: shard, namespace, name }: ObjectKey): ObjectRef {
  const { cluster, type: { apiVersion, kind } = source } = parseShard(shard ?? source.cluster);
  return { cluster, apiVersion, kind, namespace, name };
}

export function refTo(source: Pick<Source, "cluster">, { apiVersion, kind, metadata }: KubeObject): ObjectRef {
  return {
    cluster: metadata.cluster ?? source.cluster,
    apiVersion,
    kind,
    namespace: metadata.namespace,
    name: metadata.name,
  };
}

export const keyIn = (source: Source, ref: ObjectRef): string => storedKey(source, ref, ref);

/** Whether a key or a target of a controller on the cluster `home` has the object's place and name. */
export function isAt(ref: ObjectRef, { cluster, namespace, name }: ObjectKey, home: string): boolean {
  return (cluster ?? home) === ref.cluster && namespace === ref.namespace && name === ref.name;
}

/** Compares group and kind but not version, since one resource can be watched in several API versions. */
export function sameResource(a: Pick<Source, "apiVersion" | "kind">, b: Pick<Source, "apiVersion" | "kind">): boolean {
  return a.kind === b.kind && groupOf(a.apiVersion) === groupOf(b.apiVersion);
}

export function sameObject(a: ObjectRef, b: ObjectRef): boolean {
  return sameResource(a, b) && keyOf(a) === keyOf(b);
}

/** The sources that could hold the object. */
export function sourcesOf(sources: ReadonlyMap<string, Source>, ref: ObjectRef): Source[] {
  return [...sources.values()].filter(
    (one) =>
      (one.cluster === ref.cluster || (one.across === "fleet" && isSharded(one) && ref.cluster !== "default")) &&
      (one.groups ? isInFamily(one, ref) : sameResource(one, ref)) &&
      (one.namespace ?? ref.namespace) === ref.namespace,
  );
}

/** Whether kubectl would take `type` for this kind: `deploy`, `Deployment.apps` or `deployments.v1.apps`. */
export function isCalled({ apiVersion, kind, plural, shortNames = [] }: Source, type: string): boolean {
  const [resource = "", ...rest] = type.toLowerCase().split(".");
  const [group, version, qualifier] = [groupOf(apiVersion), versionOf(apiVersion), rest.join(".")];
  const named = [kind.toLowerCase(), plural, ...shortNames].includes(resource) || SHORT_NAMES.get(resource) === plural;
  // The start of a group is enough, as in `storageclass.storage`.
  return named && (group.startsWith(qualifier) || [version, `${version}.${group}`].includes(qualifier));
}

const distinct = (words: readonly string[]): string[] => [...new Set(words)].sort();
const listed = (words: readonly string[]): string =>
  words.slice(0, 20).join(", ") + (words.length > 20 ? `, and ${words.length - 20} more` : "");

/** The recorded sources of the kind that the query names. Throws `UsageError`. */
export function matchKind(all: Iterable<Source>, query: ObjectQuery): { sources: [Source, ...Source[]]; name: string } {
  const [type, name, ...extra] = query.object.split("/");
  if (!type || !name || extra.length > 0)
    throw new UsageError(`"${query.object}" does not name an object. Write it like: deployment/web -n shop`);
  const recorded = [...all];
  const called = recorded.filter((one) => isCalled(one, type) && (query.cluster ?? one.cluster) === one.cluster);
  // A group that is given whole wins over those that begin with it.
  const exact = called.filter(({ apiVersion }) => type.toLowerCase().endsWith(`.${groupOf(apiVersion)}`));
  const [first, ...others] = exact.length > 0 ? exact : called;
  if (!first) {
    const kinds = distinct(recorded.map(({ plural, cluster }) => (query.cluster ? `${plural} (${cluster})` : plural)));
    throw new UsageError(
      `The log has no kind "${type}"${query.cluster ? ` in the cluster "${query.cluster}"` : ""}. ` +
        (kinds.length > 0 ? `It has: ${listed(kinds)}.` : "It is empty: no watcher has listed anything yet."),
    );
  }
  if (others.some((other) => !sameResource(other, first))) {
    const kinds = distinct([first, ...others].map((one) => `${one.plural}.${groupOf(one.apiVersion) || "v1"}`));
    throw new UsageError(`"${type}" could be any of: ${listed(kinds)}. Write one of those in its place.`);
  }
  return { sources: [first, ...others], name };
}

/** Finds the one object that the query names. Throws `UsageError` if the log has none, or several. */
export async function findObject(history: History, query: ObjectQuery): Promise<ObjectRef> {
  const { sources, name } = matchKind(await recordedWatches(history), query);
  const find = async (namespace: string | undefined): Promise<ObjectRef[]> => {
    const found = new Map<string, ObjectRef>();
    for (const source of sources) {
      const exact = !source.namespaced || namespace !== undefined;
      const key = { name, namespace: source.namespaced ? namespace : undefined };
      const { id, shard } = source;
      const anywhere = `${id}.*.${shard === undefined ? "" : `${token(shard)}.`}*.${token(name)}`;
      const filter = exact ? subjects.event(id, keyOf({ ...key, cluster: shard })) : anywhere;
      for await (const batch of history.scan("events", { filter, from: "last-per-subject", headersOnly: true })) {
        for (const { subject } of batch) {
          // A namespace's name has no character that needs escaping, so the subject's token is the name itself.
          const ref = refIn(source, exact ? key : { name, namespace: subject.split(".").at(-2) });
          found.set(`${ref.cluster} ${ref.namespace}`, ref);
        }
      }
    }
    return [...found.values()];
  };

  const near = await find(query.namespace ?? "default");
  const found = near.length > 0 ? near : await find(undefined);
  const [only] = found;
  if (only && found.length === 1 && (near.length > 0 || query.namespace === undefined)) return only;
  const wanted = describeObject({ kind: sources[0].kind, name, namespace: query.namespace });
  if (!only) throw new UsageError(`The log has no ${wanted}. Check the name, and that a controller watches it.`);
  const clusters = distinct(found.map(({ cluster }) => cluster));
  if (clusters.length > 1)
    throw new UsageError(`${wanted} is in several clusters: ${listed(clusters)}. Choose one with --cluster.`);
  const namespaces = listed(distinct(found.map(({ namespace }) => namespace ?? "")));
  throw new UsageError(
    query.namespace === undefined
      ? `${wanted} is in several namespaces: ${namespaces}. Choose one with -n.`
      : `The log has no ${wanted}. That name is in: ${namespaces}.`,
  );
}
