import { DefinitionError } from "./errors.js";

/** Labels that must all be equal, or a selector as kubectl takes it: `"tier=web,env in (dev,test),!legacy"`. */
export type LabelSelector = string | Readonly<Record<string, string>>;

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

/** Throws if the API server would refuse the selector. */
export function parseSelector(selector: LabelSelector): Requirement[] {
  const requirements: Requirement[] =
    typeof selector !== "string"
      ? Object.entries(selector).map(([key, value]) => ({ key, operator: "In", values: [value] }))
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

export function matchesLabels(selector: LabelSelector, labels: Readonly<Record<string, string>> | undefined): boolean {
  return meetsAll(parseSelector(selector), labels);
}
