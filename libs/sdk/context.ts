import type { Condition } from "./conditions.js";
import type { IfDeclared, Readable } from "./declared-kinds.js";
import type { KubeApiError } from "./errors.js";
import type { Kind } from "./kind.js";
import type { IfSpeltRight } from "./misspellings.js";
import type { Draft, JsonPatchOperation, KubeObject, MergePatch, ObjectKey, PartialDraft } from "./object.js";
import type { LabelSelector } from "./selector.js";

/** As in pino: `log.info("text")` or `log.info({ field }, "text")`. */
export interface LogMethod {
  (message: string): void;
  (fields: object, message?: string): void;
}

export interface Log {
  readonly debug: LogMethod;
  readonly info: LogMethod;
  readonly warn: LogMethod;
  readonly error: LogMethod;
}

/** Every part that is given must match. */
export interface ListQuery {
  readonly namespace?: string;
  /** `null` selects nothing, as an absent selector does in Kubernetes: write `spec.selector ?? null`. */
  readonly labels?: LabelSelector | null;
  /** Objects whose controller owner is this one, by UID. */
  readonly owner?: KubeObject;
  /** Values to look up in the input's declared `indexes`, by index name. */
  readonly index?: Readonly<Record<string, string>>;
}

/** Synchronous reads of declared inputs. Objects are frozen. Reading anything undeclared throws, if it compiles. */
export interface Reader<Kinds extends Readable = Readable> {
  /** The namespace defaults to the one that the input declares, else to that of the object at hand. */
  get<T extends KubeObject, Name extends string = string>(
    kind: Kind<T, Name> & IfDeclared<Name, Kinds["get"], "reads">,
    name: string,
    namespace?: string,
  ): T | undefined;
  /** Sorted by namespace, then name. An object that fails its kind's schema is logged and left out. */
  list<T extends KubeObject, Name extends string = string>(
    kind: Kind<T, Name> & IfDeclared<Name, Kinds["list"], "reads">,
    query?: ListQuery,
  ): T[];
}

export interface CreateOptions {
  /** Becomes the controller owner, and gives the child its default namespace. */
  readonly owner?: KubeObject;
  /** Gives the owner the child even while it is being deleted. */
  readonly force?: boolean;
}

export interface GuardOptions {
  /** Whether the write needs the `resourceVersion` that was read to be current. Default: true. */
  readonly guard?: boolean;
  /** Sends the write even if it would change nothing, or gives a child to an owner that is being deleted. */
  readonly force?: boolean;
}

export interface PatchOptions extends GuardOptions {
  /** Default: `merge`. */
  readonly type?: "merge" | "strategic" | "json";
  readonly subresource?: string;
}

type PatchBody<T> = MergePatch<T> | Readonly<Record<string, unknown>> | readonly JsonPatchOperation[];

export interface DeleteOptions extends GuardOptions {
  /** Default: `Background`. */
  readonly propagationPolicy?: "Background" | "Foreground" | "Orphan";
}

export interface EventDraft {
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly message: string;
}

export interface EffectOptions {
  /** What the call depends on. It is recorded as JSON, and a replay reports it if it differs. */
  readonly input?: unknown;
  /** One of the controller's `limits`. The effect waits for its turn. */
  readonly limit?: string;
  /** Neither the input nor the result holds a secret, so history shows both. */
  readonly public?: boolean;
}

/** What became of one `apply`, `create`, `patch`, `delete` or `setCondition`. */
export type SettledWrite = ObjectKey & {
  readonly verb: "apply" | "create" | "patch" | "delete";
  readonly kind: string;
} & (
    | {
        /** `unchanged`: it was not sent, since it would have changed nothing. */
        readonly status: "applied" | "unchanged";
        /** As stored by an applied `apply`, `create` or `patch`. */
        readonly object?: KubeObject;
        readonly error?: undefined;
      }
    | {
        /** `skipped`: it was held back, such as a child for an owner that is being deleted. */
        readonly status: "conflict" | "failed" | "skipped";
        readonly object?: undefined;
        readonly error: KubeApiError;
      }
  );

type Json = string | number | boolean | null | undefined | void | readonly Json[] | { readonly [name: string]: Json };
type Method = (...parameters: never[]) => unknown;

/** What is left of a value that has been through JSON: a `Date` is text, a `Map` or `Set` is empty, methods are gone. */
export type Recorded<T> = unknown extends T
  ? T
  : T extends Json
    ? T
    : T extends { toJSON(): infer Value }
      ? Recorded<Value>
      : T extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown> | RegExp
        ? Record<never, never>
        : T extends Method | symbol | bigint
          ? undefined
          : T extends readonly unknown[]
            ? { [Index in keyof T]: Recorded<T[Index]> }
            : {
                [
                  Field in keyof T as unknown extends T[Field] ? Field : T[Field] extends Method ? never : Field
                ]: Recorded<T[Field]>;
              };

/** One cluster of a fleet. */
export interface FleetCluster {
  readonly name: string;
  /** It answers, and everything that the controller reads there is listed and up to date. */
  readonly ready: boolean;
  /** Why it is not ready. */
  readonly reason?: string;
  /** Those of its Secret. */
  readonly labels: Readonly<Record<string, string>>;
}

/** A run's reads and writes in one cluster. */
export interface ClusterContext<Kinds extends Readable = Readable> extends Reader<Kinds> {
  /**
   * Begins to read a kind of one of the `families`, and gives it, or `undefined` if the cluster does not serve it. The
   * run is put off until the kind is listed. From then on, a change to what the run reads of it runs the key again.
   */
  watch<T extends KubeObject = KubeObject & Readonly<Record<string, unknown>>>(type: {
    readonly apiVersion: string;
    readonly kind: string;
  }): Kind<T> | undefined;
  /** Whether the cluster serves this declared kind. Only an `optional` input can be missing. */
  has(kind: Kind): boolean;
  /**
   * Reads one object of a kind in `fetches` from the API server, and records it. The namespace defaults as for `get`.
   * Throws `KubeApiError` if the server refuses.
   */
  fetch<T extends KubeObject, Name extends string = string>(
    kind: Kind<T, Name> & IfDeclared<Name, Kinds["fetch"], "fetches">,
    name: string,
    namespace?: string,
  ): Promise<T | undefined>;

  /** Server-side apply: makes these fields so, and drops fields that an earlier apply set and this one does not. */
  apply<T extends KubeObject>(
    kind: Kind<T>,
    object: NoInfer<Draft<T> | PartialDraft<T>>,
    options?: CreateOptions & GuardOptions,
  ): void;
  create<T extends KubeObject>(kind: Kind<T>, object: NoInfer<Draft<T>>, options?: CreateOptions): void;
  patch<T extends KubeObject, Body extends PatchBody<T> = PatchBody<T>>(
    object: T,
    body: Body & NoInfer<IfSpeltRight<T, Body>>,
    options?: PatchOptions,
  ): void;
  /** An object that is already gone counts as deleted. */
  delete(object: KubeObject, options?: DeleteOptions): void;
  /**
   * Merges the condition into `status.conditions` by type. `observedGeneration` defaults to the generation, and the
   * message is cut to 32,768 characters.
   */
  setCondition(object: KubeObject, condition: Condition): void;
  /** Records a Kubernetes Event. Repeats are counted on one Event, floods are held back, and a failure blocks nothing. */
  event(object: KubeObject, event: EventDraft): void;
}

/**
 * Everything a run may read and do. Writes are collected, sent when the run returns or throws, and applied in order
 * up to the first failure in their cluster. A conflict runs the key again on fresher state.
 */
export interface Context<
  Settings = unknown,
  Deps = unknown,
  Kinds extends Readable = Readable,
> extends ClusterContext<Kinds> {
  readonly key: ObjectKey;
  readonly settings: Settings;
  /** How many runs of this key have failed in a row before this one. */
  readonly attempt: number;
  readonly log: Log;
  /** Aborts at the run's time limit, and when the worker stops or loses the key's partition. */
  readonly signal: AbortSignal;

  /** The time, recorded for replay. */
  now(): Date;
  /** A number in [0, 1) from the run's recorded seed. */
  random(): number;
  /**
   * Calls the outside world, at least once. The result or error is recorded as JSON, and a replay gets it back
   * without calling `fn`, so `fn` must hand over what it learns by returning it.
   */
  effect<Result>(
    name: string,
    fn: (signal: AbortSignal, deps: Deps) => Result | Promise<Result>,
    options?: EffectOptions,
  ): Promise<Recorded<Result>>;
  effect<Result>(name: string, fn: (signal: AbortSignal) => Result | Promise<Result>): Promise<Recorded<Result>>;
  /** By name. The key runs again when one comes or goes, or changes in any of these fields. */
  clusters(fleet: string): FleetCluster[];
  /** The reads and writes of `ctx`, in another cluster. A read there puts the run off until the cluster is listed. */
  in(cluster: string): ClusterContext<Kinds>;

  /** Sends the writes so far, tries every one whatever becomes of the others, and gives each one's result, in order. */
  flush(options: { readonly settle: true }): Promise<SettledWrite[]>;
  /**
   * Sends the writes so far and returns the stored objects, one for each create, apply and patch that was sent.
   * Throws `ConflictError` on a conflict, after which reads give the fresher object, and `KubeApiError` on a failure.
   */
  flush(): Promise<KubeObject[]>;
}
