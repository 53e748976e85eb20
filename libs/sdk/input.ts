import type { FleetCluster, Log, Reader } from "./context.js";
import type { Readable } from "./declared-kinds.js";
import type { Duration } from "./duration.js";
import type { Kind } from "./kind.js";
import type { KubeObject, ObjectKey } from "./object.js";
import type { Predicate, WatchEvent } from "./predicate.js";
import type { LabelSelector } from "./selector.js";

/** A value, or a function that derives it from the controller's settings. */
export type FromSettings<Value, Settings> = Value | ((settings: Settings) => Value);

/** What a `map` or `handler` gets. It can read the controller's `owns`, `watches` and `reads` inputs. */
export interface TriggerContext<Settings = unknown, Kinds extends Readable = Readable> extends Reader<Kinds> {
  readonly settings: Settings;
  readonly log: Log;
  now(): Date;
  random(): number;
  clusters(fleet: string): FleetCluster[];
  /** A cluster that has not been listed reads as empty here. Its objects all arrive as creates once it has. */
  in(cluster: string): Reader<Kinds>;
}

export interface HandlerContext<Settings = unknown, Kinds extends Readable = Readable> extends TriggerContext<
  Settings,
  Kinds
> {
  enqueue(key: ObjectKey): void;
  /** A key has one timer: of several delayed triggers, the earliest wins. */
  enqueueAfter(key: ObjectKey, delay: Duration): void;
  /** Forgets the key's failures, so its next retry comes after the shortest backoff. */
  resetBackoff(key: ObjectKey): void;
}

export type Handler<T extends KubeObject, Settings, Kinds extends Readable = Readable> = (
  event: WatchEvent<T>,
  ctx: HandlerContext<Settings, Kinds>,
) => void;

/** One namespace, a list of them, or `undefined` for all. */
export type Namespaces = string | readonly string[] | undefined;

/** Where objects are. With neither field, in the controller's own cluster. */
export interface Placement<Settings = unknown> {
  /** One of the configuration's `clusters`. */
  readonly cluster?: FromSettings<string | undefined, Settings>;
  /** One of its `fleets`: every cluster that is in it at the time. */
  readonly fleet?: FromSettings<string | undefined, Settings>;
}

/** The objects of a kind that a controller can read. The API server does the narrowing. */
export interface ReadInput<T extends KubeObject = KubeObject, Settings = unknown> extends Placement<Settings> {
  readonly kind: Kind<T>;
  readonly namespace?: FromSettings<Namespaces, Settings>;
  readonly labels?: FromSettings<LabelSelector | undefined, Settings>;
  /** A field selector, such as `"type=kubernetes.io/tls"` or `"spec.nodeName=a,status.phase!=Failed"`. */
  readonly fields?: FromSettings<string | undefined, Settings>;
  /** Objects have only `apiVersion`, `kind` and `metadata`. `ctx.fetch` gives a whole one. */
  readonly metadataOnly?: boolean;
  /** The controller runs even while the cluster lacks this kind. It then reads as empty, and `ctx.has` is false. */
  readonly optional?: boolean;
  /** Named lookups for `ctx.list(kind, { index })`. Each gives an object's value or values. */
  readonly indexes?: Readonly<Record<string, (object: T) => string | readonly string[] | undefined>>;
}

export interface OwnsInput<T extends KubeObject = KubeObject, Settings = unknown> extends ReadInput<T, Settings> {
  readonly when?: Predicate<T, Settings>;
  /** A run reads only the children that its own key controls, so each worker holds only its share of them. */
  readonly ownOnly?: boolean;
}

export interface ForInput<T extends KubeObject = KubeObject, Settings = unknown> extends Omit<
  OwnsInput<T, Settings>,
  "indexes" | "optional" | "ownOnly"
> {
  /** Replaces the default, which enqueues the object's own key at once. It can enqueue no other key. */
  readonly handler?: Handler<T, Settings>;
}

/** Needs either `map` or `handler`. */
export interface WatchInput<
  T extends KubeObject = KubeObject,
  Settings = unknown,
  Kinds extends Readable = Readable,
> extends Omit<OwnsInput<T, Settings>, "ownOnly"> {
  /** The keys to run for this object. On an update it is called for the old object and the new. */
  readonly map?: (object: T, ctx: TriggerContext<Settings, Kinds>) => ObjectKey | readonly ObjectKey[] | undefined;
  readonly handler?: Handler<T, Settings, Kinds>;
}

/** Allows `ctx.fetch` of a kind. Nothing of it is watched or cached. */
export interface FetchDeclaration<Settings = unknown> extends Placement<Settings> {
  readonly kind: Kind;
  readonly namespace?: FromSettings<Namespaces, Settings>;
}

export type WriteVerb = "create" | "patch" | "delete";

/** Kinds that the controller learns of as it runs. Each is watched for as long as some key's last run has used it. */
export interface FamilyInput<Settings = unknown> extends Pick<
  OwnsInput<KubeObject, Settings>,
  "cluster" | "fleet" | "namespace" | "labels" | "metadataOnly" | "when"
> {
  /** API groups. `""` is the core group, and `"*"` stands for all. */
  readonly groups: FromSettings<readonly string[], Settings>;
  /** What it may write. `patch` includes the status. Default: nothing. */
  readonly verbs?: readonly WriteVerb[];
}

/** The roles that a controller's bindings may refer to: their names, or `true` for all. */
export interface BindableRoles {
  readonly roles?: true | readonly string[];
  readonly clusterRoles?: true | readonly string[];
}

/** Allows writes to a kind. An entry for the `for` kind or an `owns` kind replaces its default, which allows all. */
export interface WriteDeclaration<Settings = unknown> extends Placement<Settings> {
  readonly kind: Kind;
  readonly namespace?: FromSettings<Namespaces, Settings>;
  /** On the object itself; `apply` needs `create` and `patch`. Default: all three. */
  readonly verbs?: readonly WriteVerb[];
  /**
   * Subresources that may be patched. Default: `status`, if the kind has it. `finalizers` lets the kind be an `owner`
   * on a cluster that checks the right to block its deletion.
   */
  readonly subresources?: readonly string[];
  /** For Role and ClusterRole: they may grant rights that the writer does not hold. */
  readonly escalate?: boolean;
  /** For RoleBinding and ClusterRoleBinding: they may refer to these roles, whose rights the writer need not hold. */
  readonly bind?: FromSettings<BindableRoles | undefined, Settings>;
}
