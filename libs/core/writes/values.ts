// Finds what would not survive the way through JSON, or the way to the API server. The values have no cycles.
import { formatPath } from "../controller/issues.js";

/** Says what is wrong with one value, as the end of a sentence. */
type Check = (value: unknown, inList: boolean) => string | undefined;

/** The API server keeps integers up to here in 64 bits, and larger ones as the floats that they are here. */
const LARGEST_INTEGER = 2 ** 63;
const HALF_A_CHARACTER = /\p{Surrogate}/gu;

const isRounded = (value: unknown): boolean =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && Math.abs(value as number) <= LARGEST_INTEGER;

const hasToJson = (value: object): boolean => typeof (value as { toJSON?: unknown }).toJSON === "function";

function firstProblem(value: unknown, check: Check, path: (string | number)[] = []): string | undefined {
  const problem = check(value, typeof path.at(-1) === "number");
  if (problem) return `${path.length > 0 ? formatPath(path) : "it"} ${problem}`;
  if (typeof value !== "object" || value === null || hasToJson(value)) return undefined;
  for (const [name, inner] of Array.isArray(value) ? value.entries() : Object.entries(value)) {
    path.push(name);
    const found = firstProblem(name, check, path) ?? firstProblem(inner, check, path);
    path.pop();
    if (found) return found;
  }
  return undefined;
}

const lostInJson: Check = (value, inList) => {
  if (typeof value === "number") return Number.isFinite(value) ? undefined : `is ${value}, which JSON turns into null.`;
  if (value === undefined) return inList ? "is undefined, which JSON turns into null. Filter it out." : undefined;
  if (typeof value === "function" || typeof value === "symbol") return `is a ${typeof value}, which JSON leaves out.`;
  if (typeof value !== "object" || value === null || Array.isArray(value)) return undefined;
  if (value instanceof Date)
    return Number.isNaN(value.getTime()) ? "is an invalid Date, which JSON turns into null." : undefined;
  const type = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (type === "Object" || type === "Module" || (hasToJson(value) && !ArrayBuffer.isView(value))) return undefined;
  return `is of type ${type}, which JSON does not keep. Turn it into a plain object, a list or text.`;
};

/** The first place where JSON loses some of this value, and how. */
export function lossInJson(value: unknown): string | undefined {
  return firstProblem(value, lostInJson);
}

/**
 * The first place where the API server would not store what this value means, and why. `source` is the object that it
 * may have been copied from: an integer that was rounded on reading is just as wrong once it is text.
 */
export function inexactIn(value: unknown, source?: unknown): string | undefined {
  const wasRounded = (digits: string): boolean =>
    firstProblem(source, (one) =>
      isRounded(one) && String(Math.abs(one as number)) === digits ? digits : undefined,
    ) !== undefined;
  return firstProblem(value, (one, inList) => {
    if (typeof one === "string" && one.search(HALF_A_CHARACTER) >= 0)
      return "holds half of a surrogate pair, which is not text. Cut text between characters, or use toWellFormed().";
    const rounded = typeof one === "string" ? one.match(/\d{16,}/g)?.find(wasRounded) : isRounded(one) && one;
    if (!rounded) return lostInJson(one, inList);
    return `holds the integer ${rounded}, which is past ${Number.MAX_SAFE_INTEGER} and may have been rounded. Keep such numbers in strings.`;
  });
}

/** Text for people, of at most this many characters, all of them whole. */
export function shortened(text: string, most: number): string {
  const whole = text.replace(HALF_A_CHARACTER, "\uFFFD");
  const characters = whole.length > most ? [...whole.slice(0, 2 * most + 1)] : [];
  return characters.length > most ? `${characters.slice(0, most - 3).join("")}...` : whole;
}
