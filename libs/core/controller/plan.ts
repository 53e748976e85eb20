import { z } from "zod";
import { parseKey } from "../../protocol/key.js";
import { rosterOf } from "../../protocol/roster.js";
import { isInFamily, remoteOf } from "../../protocol/shard.js";
import { defineSource, distinctSources, isSecret, type Primaries, type Source } from "../../protocol/source.js";
import type { ControllerDefinition } from "../../sdk/controller.js";
import { delayMs, type Duration } from "../../sdk/duration.js";
import { DefinitionError } from "../../sdk/errors.js";
import type { FetchDeclaration, OwnsInput, WatchInput, WriteDeclaration, WriteVerb } from "../../sdk/input.js";
import type { DetailedKind } from "../../sdk/kind-details.js";
import { groupOf, type Kind } from "../../sdk/kind.js";
import { formatSelector, parseSelector, type Requirement } from "../../sdk/selector.js";
import type { Limit } from "../../sdk/setup.js";
import { DEFAULT_BACKOFF, type Timing } from "../keys/next-step.js";
import { checkDefinition, checkDerived, isKind } from "./definition.js";
import { planFamily, type Family } from "./family.js";
import { formatFields, parseFields, type FieldTerm } from "./field-selector.js";
import { formatPath, problemsIn, type Problem } from "./issues.js";
import { fromSettings, namespacesOf, placeOf, type Place } from "./placement.js";
import { checkRoleRights, type RoleRights } from "./role-rights.js";

/** A declared input in one namespace, or in all. */
export interface Input extends Pick<WatchInput, "kind" | "when" | "map" | "handler" | "indexes" | "optional"> {
  readonly role: "for" | "owns" | "watches" | "reads";
  readonly source: Source;
  /** The fleet or the cluster that it is in, unless that is the controller's own. */
  readonly remote?: string;
  readonly requirements: readonly Requirement[];
  readonly fieldTerms: readonly FieldTerm[];
}

/** The right to write one kind. */
export interface Grant extends RoleRights {
  readonly kind: Kind;
  readonly namespace?: string;
  /** As in an input. */
  readonly remote?: string;
  readonly verbs: readonly WriteVerb[];
  readonly subresources: readonly string[];
}

/** A controller with its settings applied and every default filled in. All services work from this. */
export interface Plan {
  readonly name: string;
  readonly revision: string;
  readonly cluster: string;
  readonly definition: ControllerDefinition;
  readonly settings: unknown;
  /** The `for` input: one for each of its namespaces. */
  readonly primaries: readonly Input[];
  /** The first of them. `primaryFor` gives that of a key. */
  readonly primary: Input;
  /** `primaries` first. */
  readonly inputs: readonly Input[];
  readonly families: readonly Family[];
  /** One for each fleet and other cluster that it names, and for its own cluster if it has a family there. */
  readonly rosters: readonly Source[];
  /** Those of the inputs, the families and the rosters, without repeats; that of `primary` first. */
  readonly sources: readonly Source[];
  /** The IDs of the sources that it can do without. */
  readonly optional: readonly string[];
  readonly grants: readonly Grant[];
  readonly fetches: readonly Pick<Grant, "kind" | "namespace" | "remote">[];
  readonly timing: Timing;
  readonly limits: ReadonlyMap<string, Limit>;
  /** Who reports its Events; absent if it may record none. */
  readonly eventSource?: string;
  readonly concurrency: number;
  readonly timeoutMs: number;
  /** Whether a new revision starts on a share of the keys, or on all of them. */
  readonly rollout: "gradual" | "together";
  /** It reads or writes Secrets, so its records are encrypted. */
  readonly sensitive: boolean;
  /** The text of its module, by which history tells the controller's own words from a Secret's. */
  readonly code?: string;
}

export interface PlanOptions {
  readonly settings?: unknown;
  readonly name?: string;
  readonly revision?: string;
  readonly cluster?: string;
  readonly concurrency?: number;
  readonly timeoutMs?: number;
  readonly rollout?: Plan["rollout"];
  readonly code?: string;
}

export class SettingsError extends Error {
  override readonly name = "SettingsError";
  constructor(readonly problems: readonly Problem[]) {
    super(problems.map(({ path, message }) => `${formatPath(["settings", ...path])}: ${message}`).join("; "));
  }
}

const ALL_VERBS: readonly WriteVerb[] = ["create", "patch", "delete"];

export function sameKind(a: Pick<Kind, "apiVersion" | "kind">, b: Pick<Kind, "apiVersion" | "kind">): boolean {
  return a.kind === b.kind && a.apiVersion === b.apiVersion;
}

/** The declared kind under which the controller writes objects of this type, if it does. */
export function writableKind({ grants }: Plan, type: Pick<Kind, "apiVersion" | "kind">): Kind | undefined {
  return grants.find(({ kind }) => sameKind(kind, type))?.kind;
}

export function primaryFor({ primary, primaries }: Plan, key: string): Input {
  if (primaries.length === 1) return primary;
  const { namespace } = parseKey(key);
  return primaries.find(({ source }) => source.namespace === namespace) ?? primary;
}

export function isPrimary({ primaries }: Plan, sourceId: string): boolean {
  return primaries.some(({ source }) => source.id === sourceId);
}

/** Whether this source matters only to the keys that its objects are. */
export function isOnlyPrimary(plan: Plan, sourceId: string): boolean {
  return isPrimary(plan, sourceId) && plan.inputs.every(({ source, role }) => source.id !== sourceId || role === "for");
}

/** Whether a worker needs only those of the source's objects that are in its own partitions. */
export function isPartitioned(plan: Plan, source: Source): boolean {
  return source.owner !== undefined || isOnlyPrimary(plan, source.id);
}

/** Its inputs and its families. */
export function watchedBy({ inputs, families }: Plan): Omit<Input, "kind">[] {
  return [...inputs, ...families];
}

/** As heartbeats and decisions state them. */
export function statedPrimaries({ primary, primaries }: Plan): Primaries & { readonly primary: string } {
  const byNamespace = primaries.map(({ source: { namespace = "", id } }) => [namespace, id] as const);
  return { primary: primary.source.id, ...(primaries.length > 1 && { primaries: Object.fromEntries(byNamespace) }) };
}

function parseSettings(definition: ControllerDefinition, given: unknown): unknown {
  const declared = definition.settings ?? z.object({});
  // A plain z.object would silently drop a misspelled setting.
  const schema = declared instanceof z.ZodObject && !declared.def.catchall ? declared.strict() : declared;
  const { data, error } = schema.safeParse(given ?? {});
  if (error) throw new SettingsError(problemsIn(error, schema));
  return data;
}

/** What the source of an `ownOnly` input is partitioned by. */
function planOwner({ kind, source }: Input, child: Kind, place: Place): Source["owner"] {
  const refuse = (why: string): never => {
    throw new DefinitionError(`owns: ${child.kind} cannot be \`ownOnly\`, since ${why}. Remove \`ownOnly\`.`);
  };
  if (place.across ?? source.across) refuse("it or its owner is in a fleet or another cluster");
  if (kind.namespaced && !child.namespaced) refuse(`it has no namespace, and so no ${kind.kind} can own it`);
  return { group: groupOf(kind.apiVersion), kind: kind.kind, namespaced: kind.namespaced };
}

function planInputs(
  role: Input["role"],
  given: Kind | WatchInput,
  cluster: string,
  settings: unknown,
  primary?: Input,
): Input[] {
  const declared: WatchInput & OwnsInput = isKind(given) ? { kind: given } : given;
  const { apiVersion, kind, plural, namespaced } = declared.kind;
  const requirements = parseSelector(fromSettings(declared.labels, settings) ?? "");
  const fieldTerms = parseFields(fromSettings(declared.fields, settings) ?? "");
  const { shortNames } = declared.kind as DetailedKind;
  const names = { apiVersion, kind, plural, namespaced, ...(shortNames && { shortNames }) };
  const narrowing = {
    selector: formatSelector(requirements) || undefined,
    ...(fieldTerms.length > 0 && { fields: formatFields(fieldTerms) }),
    ...(declared.metadataOnly && { metadataOnly: true as const }),
  };
  const place = placeOf(declared, cluster, settings);
  const byOwner = declared.ownOnly && primary ? { owner: planOwner(primary, declared.kind, place) } : {};
  return namespacesOf(declared.kind, fromSettings(declared.namespace, settings)).map((namespace) => {
    const source = defineSource({ ...place, ...names, namespace, ...narrowing, ...byOwner });
    return { ...declared, role, source, remote: remoteOf(place), requirements, fieldTerms };
  });
}

function planTiming(backoff: { initial?: Duration; max?: Duration } = {}, resync: Duration | undefined): Timing {
  const maxMs = backoff.max === undefined ? undefined : delayMs(backoff.max);
  const initialMs = delayMs(backoff.initial ?? Math.min(DEFAULT_BACKOFF.initialMs, maxMs ?? Infinity));
  if (initialMs > (maxMs ?? Infinity)) throw new DefinitionError("backoff.initial is longer than backoff.max.");
  const resyncMs = resync === undefined ? undefined : Math.ceil(delayMs(resync));
  if ((resyncMs ?? Infinity) < 1000)
    throw new DefinitionError('resync is under a second. Give a period such as "10h".');
  return { initialMs, maxMs: maxMs ?? Math.max(DEFAULT_BACKOFF.maxMs, initialMs), resyncMs };
}

type Placed<Declaration> = Declaration & { readonly place: Place; readonly remote: string | undefined };

function planGrants(
  declared: readonly Placed<WriteDeclaration>[],
  inputs: readonly Input[],
  settings: unknown,
): Grant[] {
  const grant = (declared: WriteDeclaration & Pick<Grant, "remote">, namespace: string | undefined): Grant => {
    const { kind, verbs = ALL_VERBS, subresources = kind.statusSubresource ? ["status"] : [], escalate } = declared;
    const rights = { escalate, bind: fromSettings(declared.bind, settings) };
    checkRoleRights(kind, verbs, rights);
    return { kind, namespace, remote: declared.remote, verbs, subresources, ...rights };
  };
  const isAbout = (one: Placed<WriteDeclaration>, input: Input): boolean =>
    sameKind(one.kind, input.kind) && one.remote === input.remote;
  const writable = inputs.filter(({ role }) => role === "for" || role === "owns");
  return [
    ...writable
      .filter((input) => !declared.some((one) => isAbout(one, input)))
      .map(({ kind, remote, source }) => grant({ kind, remote }, source.namespace)),
    ...declared.flatMap((one) => {
      const namespaces = namespacesOf(one.kind, fromSettings(one.namespace, settings));
      // Narrowing the verbs of a `for` or `owns` kind must not widen its namespace.
      const narrowed = namespaces[0] === undefined ? writable.filter((input) => isAbout(one, input)) : [];
      const allowed = narrowed.length > 0 ? narrowed.map(({ source }) => source.namespace) : namespaces;
      return allowed.map((namespace) => grant(one, namespace));
    }),
  ];
}

/** Throws `SettingsError` or `DefinitionError`. */
export function planController(controller: unknown, options: PlanOptions = {}): Plan {
  const definition = checkDefinition(controller);
  const settings = parseSettings(definition, options.settings);
  const { name = definition.name, cluster = "default", revision = "0" } = options;

  const declaredFor = fromSettings(definition.for, settings);
  const backoff = fromSettings(definition.backoff, settings);
  const resync = fromSettings(definition.resync, settings);
  const limits = fromSettings(definition.limits, settings);
  checkDerived({ for: declaredFor, backoff, resync, limits });
  const primaries = planInputs("for", declaredFor, cluster, settings) as [Input, ...Input[]];
  const others = (["owns", "watches", "reads"] as const).flatMap((role) =>
    (definition[role] ?? []).flatMap((input) => planInputs(role, input, cluster, settings, primaries[0])),
  );
  const inputs = [...primaries, ...others];
  const families = (definition.families ?? []).flatMap((family) => planFamily(family, cluster, settings));
  const placed = <Declaration extends FetchDeclaration>(one: Kind | Declaration): Placed<Declaration> => {
    const declared = (isKind(one) ? { kind: one } : one) as Declaration;
    const place = placeOf(declared, cluster, settings);
    return { ...declared, place, remote: remoteOf(place) };
  };
  const [toFetch, toWrite] = [(definition.fetches ?? []).map(placed), (definition.writes ?? []).map(placed)];
  const read = [...inputs, ...families].map(({ source }) => source);
  const places = [...read, ...[...toFetch, ...toWrite].map(({ place }) => place)];
  const rosters = distinctSources(places.flatMap((place) => (place.across ? rosterOf(place) : [])));
  const required = new Set(inputs.flatMap(({ source, optional }) => (optional ? [] : source.id)));
  const fetches = toFetch.flatMap(({ kind, namespace: given, remote }) =>
    namespacesOf(kind, fromSettings(given, settings)).map((namespace) => ({ kind, namespace, remote })),
  );
  const grants = planGrants(toWrite, inputs, settings);
  const sensitive =
    [...inputs, ...grants, ...fetches].some(({ kind }) => isSecret(kind)) ||
    families.some(({ source }) => isInFamily(source, { apiVersion: "v1" }));
  for (const webhook of definition.webhooks ?? []) parseSelector(fromSettings(webhook.labels, settings) ?? "");

  return {
    name,
    revision,
    cluster,
    definition,
    settings,
    primaries,
    primary: primaries[0],
    inputs,
    families,
    rosters,
    sources: distinctSources([...read, ...rosters]),
    optional: [...new Set(inputs.map(({ source }) => source.id))].filter((id) => !required.has(id)),
    grants,
    fetches,
    timing: planTiming(backoff, resync),
    limits: new Map(Object.entries(limits ?? {})),
    eventSource: definition.events === false ? undefined : (definition.events?.source ?? name),
    concurrency: options.concurrency ?? definition.concurrency ?? 32,
    timeoutMs: options.timeoutMs ?? delayMs(definition.timeout ?? "5m"),
    rollout: options.rollout ?? "gradual",
    sensitive,
    code: sensitive ? options.code : undefined,
  };
}
