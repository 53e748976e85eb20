import { z } from "zod";
import { DefinitionError } from "./errors.js";

/** A selector as it stands in an object's spec. */
interface StructuredSelector {
  readonly matchLabels?: Readonly<Record<string, string>>;
  readonly matchExpressions?: readonly {
    readonly key: string;
    /** `In`, `NotIn`, `Exists` or `DoesNotExist`. */
    readonly operator: string;
    readonly values?: readonly string[];
  }[];
}

/**
 * Labels that must all be equal, `{ matchLabels, matchExpressions }`, or a selector as kubectl takes it:
 * `"tier=web,env in (dev,test),!legacy"`. An empty one matches everything.
 */
export type LabelSelector = string | Readonly<Record<string, string>> | StructuredSelector;

export interface Requirement {
  readonly key: string;
  readonly operator: "In" | "NotIn" | "Exists" | "DoesNotExist";
  readonly values: readonly string[];
}

const KEY = /^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?\/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$/;
const VALUE = /^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$/;

function parseTerm(term: string): Requirement {
  const [, setKey, word, list] = /^(\S+)\s+(in|notin)\s*\((.*)\)$/.exec(term) ?? [];
  if (setKey !== undefined && list !== undefined) {
    return { key: setKey, operator: word === "in" ? "In" : "NotIn", values: list.split(",").map((v) => v.trim()) };
  }
  const [, key, sign, value] = /^([^!=]*)(!=|==|=)(.*)$/.exec(term) ?? [];
  if (key !== undefined && value !== undefined) {
    return { key: key.trim(), operator: sign === "!=" ? "NotIn" : "In", values: [value.trim()] };
  }
  return term.startsWith("!")
    ? { key: term.slice(1).trim(), operator: "DoesNotExist", values: [] }
    : { key: term, operator: "Exists", values: [] };
}

const structuredSchema = z.strictObject({
  matchLabels: z.record(z.string(), z.string()).nullish(),
  matchExpressions: z
    .array(
      z
        .object({
          key: z.string(),
          operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]),
          values: z.array(z.string()).nullish(),
        })
        .refine(
          ({ operator, values }) => operator.endsWith("In") === Boolean(values?.length),
          "In and NotIn need values, and Exists and DoesNotExist take none",
        ),
    )
    .nullish(),
});

const equalities = (labels: object): Requirement[] =>
  Object.entries(labels).map(([key, value]: [string, string]) => ({ key, operator: "In", values: [value] }));

function parseObject(selector: Exclude<LabelSelector, string>): Requirement[] {
  // A label can itself be named matchLabels, and its value is then text.
  const isPart = ([name, value]: [string, unknown]): boolean =>
    Object.hasOwn(structuredSchema.shape, name) && typeof value !== "string";
  if (!Object.entries(selector).some(isPart)) return equalities(selector);
  const { data, error } = structuredSchema.safeParse(selector);
  if (error) {
    const causes = error.issues.map(({ path, message }) =>
      [z.core.toDotPath(path), message].filter(Boolean).join(": "),
    );
    throw new DefinitionError(`Bad label selector ${JSON.stringify(selector)}: ${causes.join("; ")}.`);
  }
  const expressions = (data.matchExpressions ?? []).map((one) => ({ ...one, values: one.values ?? [] }));
  return [...equalities(data.matchLabels ?? {}), ...expressions];
}

/** Throws if the API server would refuse the selector. */
export function parseSelector(selector: LabelSelector): Requirement[] {
  const requirements: Requirement[] =
    typeof selector !== "string"
      ? parseObject(selector)
      : selector.trim() === ""
        ? []
        : selector.split(/,(?![^()]*\))/).map((term) => parseTerm(term.trim()));
  for (const { key, values } of requirements) {
    const badValue = values.findIndex((value) => typeof value !== "string" || !VALUE.test(value));
    if (KEY.test(key) && badValue < 0) continue;
    const cause = KEY.test(key)
      ? `${JSON.stringify(values[badValue])} is not a label value`
      : `${JSON.stringify(key)} is not a label key`;
    throw new DefinitionError(
      `Bad label selector ${JSON.stringify(selector)}: ${cause}. Write it like "tier=web,env in (dev,test),!legacy".`,
    );
  }
  return requirements;
}

/** One spelling for each selector, so that equal selectors share a watch. */
export function formatSelector(requirements: readonly Requirement[]): string {
  const terms = requirements.map(({ key, operator, values }) => {
    if (operator === "Exists") return key;
    if (operator === "DoesNotExist") return `!${key}`;
    if (values.length === 1) return `${key}${operator === "In" ? "=" : "!="}${values.join()}`;
    return `${key} ${operator === "In" ? "in" : "notin"} (${values.toSorted().join()})`;
  });
  return terms.sort().join();
}

export function meetsAll(requirements: readonly Requirement[], labels: Readonly<Record<string, string>> = {}): boolean {
  return requirements.every(({ key, operator, values }) => {
    const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
    if (operator === "Exists" || operator === "DoesNotExist") return (value !== undefined) === (operator === "Exists");
    return (value !== undefined && values.includes(value)) === (operator === "In");
  });
}

/** As in Kubernetes, an empty selector matches everything and an absent one nothing. */
export function matchesLabels(
  selector: LabelSelector | null | undefined,
  labels: Readonly<Record<string, string>> | undefined,
): boolean {
  return selector !== undefined && selector !== null && meetsAll(parseSelector(selector), labels);
}
