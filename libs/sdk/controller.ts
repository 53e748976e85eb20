import type { ZodType } from "zod";
import type { Context } from "./context.js";
import type { Declarations, NoKinds, Readable, ReadableFrom } from "./declared-kinds.js";
import type { Duration } from "./duration.js";
import type { Failure } from "./errors.js";
import type {
  FamilyInput,
  FetchDeclaration,
  ForInput,
  FromSettings,
  OwnsInput,
  ReadInput,
  WatchInput,
  WriteDeclaration,
} from "./input.js";
import type { Kind } from "./kind.js";
import type { KubeObject } from "./object.js";
import type { Outcome } from "./outcome.js";
import type { Limit, SetupContext } from "./setup.js";
import type { Webhook } from "./webhook.js";

/** A key that has no object. */
export type Gone<T extends KubeObject = KubeObject> =
  /** `unselected`: the object still exists, but no longer has the labels that `for` selects. */
  | { readonly reason: "deleted" | "unselected"; readonly last: T }
  /** No state of it is on record: it never existed, or went before the history begins. */
  | { readonly reason: "unknown"; readonly last?: undefined };

export interface Finalizer<
  T extends KubeObject = KubeObject,
  Settings = unknown,
  Deps = unknown,
  Kinds extends Readable = Readable,
> {
  /** Such as `example.com/cleanup`. It is stored on the object before `reconcile` first sees it. */
  readonly name: string;
  /** Runs instead of `reconcile` once deletion has begun. The finalizer goes when this returns nothing. */
  cleanup(object: T, ctx: Context<Settings, Deps, Kinds>): Outcome | Promise<Outcome>;
}

type Objects = readonly KubeObject[];

export interface ControllerDefinition<
  T extends KubeObject = KubeObject,
  Settings = unknown,
  Owns extends Objects = Objects,
  Watches extends Objects = Objects,
  Reads extends Objects = Objects,
  Deps = unknown,
  Kinds extends Readable = Readable,
> {
  /** Lower-case letters, digits and dashes. Timers and history are kept under this name. */
  readonly name: string;
  readonly settings?: ZodType<Settings>;
  /** The kind whose objects are this controller's keys. */
  readonly for: Kind<T> | FromSettings<ForInput<T, NoInfer<Settings>>, NoInfer<Settings>>;
  /** Children: a change to one runs its controller owner. They can be read and written. */
  readonly owns?: { readonly [I in keyof Owns]: Kind<Owns[I]> | OwnsInput<Owns[I], NoInfer<Settings>> };
  /** Other objects whose changes run the keys that they are mapped to. They can be read. */
  readonly watches?: { readonly [I in keyof Watches]: WatchInput<Watches[I], NoInfer<Settings>, NoInfer<Kinds>> };
  /** Objects that can be read and trigger nothing. */
  readonly reads?: { readonly [I in keyof Reads]: Kind<Reads[I]> | ReadInput<Reads[I], NoInfer<Settings>> };
  /** API groups whose kinds a run can begin to read, with `ctx.watch`. */
  readonly families?: readonly FamilyInput<NoInfer<Settings>>[];
  /** Kinds that `ctx.fetch` can read, one object at a time. */
  readonly fetches?: readonly (Kind | FetchDeclaration<NoInfer<Settings>>)[];
  readonly writes?: readonly (Kind | WriteDeclaration<NoInfer<Settings>>)[];
  /** `false` gives up the right to record Events. `source` names their reporter; the default is `name`. */
  readonly events?: false | { readonly source: string };
  readonly webhooks?: readonly Webhook<KubeObject, NoInfer<Settings>>[];
  /** Runs at once, per worker. Default: 32. */
  readonly concurrency?: number;
  /** The time limit of one run. Default: 5 minutes. */
  readonly timeout?: Duration;
  /** The delay after a key's first failure, and the most that doubling makes of it. Default: 5 ms and 1000 s. */
  readonly backoff?: FromSettings<{ readonly initial?: Duration; readonly max?: Duration }, NoInfer<Settings>>;
  /** Runs each object's key at least once in this period. The keys are spread over it. */
  readonly resync?: FromSettings<Duration | undefined, NoInfer<Settings>>;
  /** By name, for the `limit` option of `ctx.effect`. */
  readonly limits?: FromSettings<Readonly<Record<string, Limit>>, NoInfer<Settings>>;
  /** Runs in each worker before any key, and again after it throws. What it returns reaches effects as `deps`. */
  setup?(ctx: SetupContext<NoInfer<Settings>>): Deps | Promise<Deps>;
  readonly finalizer?: Finalizer<NoInfer<T>, NoInfer<Settings>, NoInfer<Deps>, NoInfer<Kinds>>;
  reconcile(
    object: NoInfer<T>,
    ctx: Context<NoInfer<Settings>, NoInfer<Deps>, NoInfer<Kinds>>,
  ): Outcome | Promise<Outcome>;
  /** Runs instead of `reconcile` for a key without an object. It may write, requeue or throw. */
  gone?(
    gone: Gone<NoInfer<T>>,
    ctx: Context<NoInfer<Settings>, NoInfer<Deps>, NoInfer<Kinds>>,
  ): Outcome | Promise<Outcome>;
  /**
   * Runs after `reconcile` or `cleanup` has thrown or one of its writes has failed, and its own writes are sent. The
   * run still counts as failed. Throwing `TerminalError` or `RetryError` here decides how it is retried.
   */
  onError?(
    error: Failure,
    object: NoInfer<T>,
    ctx: Context<NoInfer<Settings>, NoInfer<Deps>, NoInfer<Kinds>>,
  ): void | Promise<void>;
}

/** A defined controller: what a module exports by default, and what the test kit takes. */
export interface Controller<T extends KubeObject = KubeObject, Settings = unknown, Deps = unknown> {
  readonly name: string;
  /** Carries the types only. It is never set. */
  readonly _types?: { readonly object: T; readonly settings: Settings; readonly deps?: Deps };
}

/** Describes a controller. The definition is checked when it is loaded with its settings. */
export function defineController<
  T extends KubeObject,
  Settings = Readonly<Record<string, never>>,
  Owns extends Objects = [],
  Watches extends Objects = [],
  Reads extends Objects = [],
  Deps = unknown,
  For extends PropertyKey = never,
  Read extends PropertyKey = NoKinds<For>,
  Fetched extends PropertyKey = NoKinds<For>,
  Part = unknown,
>(
  definition: ControllerDefinition<T, Settings, Owns, Watches, Reads, Deps, ReadableFrom<For, Read, Fetched, Part>> &
    Declarations<For, Read, Fetched, Part>,
): Controller<T, Settings, Deps> {
  return definition;
}
