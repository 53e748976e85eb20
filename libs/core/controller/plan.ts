import { z } from "zod";
import { defineSource, isSecret, type Source } from "../../protocol/source.js";
import type { ControllerDefinition } from "../../sdk/controller.js";
import { delayMs } from "../../sdk/duration.js";
import { DefinitionError } from "../../sdk/errors.js";
import type { FromSettings, WatchInput, WriteDeclaration, WriteVerb } from "../../sdk/input.js";
import type { Kind } from "../../sdk/kind.js";
import { formatSelector, parseSelector, type Requirement } from "../../sdk/selector.js";
import { checkDefinition, checkFor, isKind } from "./definition.js";
import { formatPath, problemsIn, type Problem } from "./issues.js";

export interface Input extends Pick<WatchInput, "kind" | "when" | "map" | "handler" | "indexes"> {
  readonly role: "for" | "owns" | "watches" | "reads";
  readonly source: Source;
  readonly requirements: readonly Requirement[];
}

/** The right to write one kind. */
export interface Grant {
  readonly kind: Kind;
  readonly namespace?: string;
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
  readonly primary: Input;
  /** `primary` first. */
  readonly inputs: readonly Input[];
  /** Without repeats; that of `primary` first. */
  readonly sources: readonly Source[];
  readonly grants: readonly Grant[];
  /** Who reports its Events; absent if it may record none. */
  readonly eventSource?: string;
  readonly concurrency: number;
  readonly timeoutMs: number;
  /** Whether a new revision starts on a share of the keys, or on all of them. */
  readonly rollout: "gradual" | "together";
  /** It reads or writes Secrets, so its records are encrypted. */
  readonly sensitive: boolean;
}

export interface PlanOptions {
  readonly settings?: unknown;
  readonly name?: string;
  readonly revision?: string;
  readonly cluster?: string;
  readonly concurrency?: number;
  readonly timeoutMs?: number;
  readonly rollout?: Plan["rollout"];
}

export class SettingsError extends Error {
  override readonly name = "SettingsError";
  constructor(readonly problems: readonly Problem[]) {
    super(problems.map(({ path, message }) => `${formatPath(["settings", ...path])}: ${message}`).join("; "));
  }
}

const ALL_VERBS: readonly WriteVerb[] = ["create", "patch", "delete"];

export function fromSettings<Value>(value: FromSettings<Value, unknown>, settings: unknown): Value {
  return typeof value === "function" ? (value as (settings: unknown) => Value)(settings) : value;
}

export function sameKind(a: Pick<Kind, "apiVersion" | "kind">, b: Pick<Kind, "apiVersion" | "kind">): boolean {
  return a.kind === b.kind && a.apiVersion === b.apiVersion;
}

/** The declared kind under which the controller writes objects of this type, if it does. */
export function writableKind({ grants }: Plan, type: Pick<Kind, "apiVersion" | "kind">): Kind | undefined {
  return grants.find(({ kind }) => sameKind(kind, type))?.kind;
}

function parseSettings(definition: ControllerDefinition, given: unknown): unknown {
  const declared = definition.settings ?? z.object({});
  // A plain z.object would silently drop a misspelled setting.
  const schema = declared instanceof z.ZodObject && !declared.def.catchall ? declared.strict() : declared;
  const { data, error } = schema.safeParse(given ?? {});
  if (error) throw new SettingsError(problemsIn(error, schema));
  return data;
}

function namespaceOf(declared: Pick<WatchInput, "kind" | "namespace">, settings: unknown): string | undefined {
  const namespace = fromSettings(declared.namespace, settings);
  if (namespace === undefined) return undefined;
  if (!declared.kind.namespaced)
    throw new DefinitionError(`${declared.kind.kind} has no namespaces. Remove its namespace.`);
  if (typeof namespace === "string" && /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(namespace)) return namespace;
  throw new DefinitionError(`${JSON.stringify(namespace)} is not a namespace. Give one name, or none to mean all.`);
}

function planInput(role: Input["role"], given: Kind | WatchInput, cluster: string, settings: unknown): Input {
  const declared: WatchInput = isKind(given) ? { kind: given } : given;
  const { apiVersion, kind, plural, namespaced } = declared.kind;
  const requirements = parseSelector(fromSettings(declared.labels, settings) ?? "");
  const namespace = namespaceOf(declared, settings);
  const selector = formatSelector(requirements) || undefined;
  const source = defineSource({ cluster, apiVersion, kind, plural, namespaced, namespace, selector });
  return { ...declared, role, source, requirements };
}

function planGrants(definition: ControllerDefinition, inputs: readonly Input[], settings: unknown): Grant[] {
  const grant = (declared: WriteDeclaration, namespace: string | undefined): Grant => ({
    kind: declared.kind,
    namespace,
    verbs: declared.verbs ?? ALL_VERBS,
    subresources: declared.subresources ?? (declared.kind.statusSubresource ? ["status"] : []),
  });
  const declared = (definition.writes ?? []).map((one): WriteDeclaration => (isKind(one) ? { kind: one } : one));
  const writable = inputs.filter(({ role }) => role === "for" || role === "owns");
  return [
    ...writable
      .filter((input) => !declared.some(({ kind }) => sameKind(kind, input.kind)))
      .map(({ kind, source }) => grant({ kind }, source.namespace)),
    ...declared.flatMap((one) => {
      const namespace = namespaceOf(one, settings);
      // Narrowing the verbs of a `for` or `owns` kind must not widen its namespace.
      const narrowed = namespace === undefined ? writable.filter(({ kind }) => sameKind(kind, one.kind)) : [];
      return narrowed.length > 0 ? narrowed.map(({ source }) => grant(one, source.namespace)) : [grant(one, namespace)];
    }),
  ];
}

/** Throws `SettingsError` or `DefinitionError`. */
export function planController(controller: unknown, options: PlanOptions = {}): Plan {
  const definition = checkDefinition(controller);
  const settings = parseSettings(definition, options.settings);
  const { name = definition.name, cluster = "default", revision = "0" } = options;

  const declaredFor = fromSettings(definition.for, settings);
  checkFor(declaredFor);
  const primary = planInput("for", declaredFor, cluster, settings);
  const others = (["owns", "watches", "reads"] as const).flatMap((role) =>
    (definition[role] ?? []).map((input) => planInput(role, input, cluster, settings)),
  );
  const inputs = [primary, ...others];
  const grants = planGrants(definition, inputs, settings);
  for (const webhook of definition.webhooks ?? []) parseSelector(fromSettings(webhook.labels, settings) ?? "");

  return {
    name,
    revision,
    cluster,
    definition,
    settings,
    primary,
    inputs,
    sources: [...new Map(inputs.map(({ source }) => [source.id, source])).values()],
    grants,
    eventSource: definition.events === false ? undefined : (definition.events?.source ?? name),
    concurrency: options.concurrency ?? definition.concurrency ?? 32,
    timeoutMs: options.timeoutMs ?? delayMs(definition.timeout ?? "5m"),
    rollout: options.rollout ?? "gradual",
    sensitive: [...inputs, ...grants].some(({ kind }) => isSecret(kind)),
  };
}
