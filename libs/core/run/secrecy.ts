// Tells which of a run's values history may show. Code can turn a Secret's value into anything, so looking for the
// value would not do. A value is shown only if it is made of words that are public anyway.
import type { EffectRecord } from "../../protocol/decision.js";
import { isSecret } from "../../protocol/source.js";
import type { Write } from "../../protocol/write.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Plan } from "../controller/plan.js";
import { isPartial, metadataOf } from "../view/partial.js";
import { digestOf } from "../writes/digest.js";

/** Words that only later objects have count as unknown. */
const MOST_OBJECTS = 200;
/** A run that has seen more of Secrets than this is masked whole. */
const MOST_SECRET_LENGTH = 4 * 2 ** 20;
const TIME = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;
const COUNT = /^\d{1,3}$/;

const wordsOf = (text: string): string[] => text.replace(TIME, "0").match(/[\p{L}\p{N}]+/gu) ?? [];

function leavesOf(value: unknown): (string | number)[] {
  if (typeof value === "string" || typeof value === "number") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(leavesOf) : [];
}

function valuesIn(secret: unknown): string[] {
  const encoded = leavesOf(fieldOf(secret, "data")).map((one) => Buffer.from(String(one), "base64").toString());
  return [...encoded, ...leavesOf(fieldOf(secret, "stringData")).map(String)];
}

const ownWords = new WeakMap<Plan, ReadonlySet<string>>();

function wordsOfController(plan: Plan): ReadonlySet<string> {
  const words = ownWords.get(plan) ?? new Set(wordsOf(`${plan.name} ${plan.code ?? ""}`));
  ownWords.set(plan, words);
  return words;
}

/** What one run of a controller that touches Secrets has seen and written. */
export class Secrecy {
  readonly #secrets = new Set<KubeObject>();
  readonly #others = new Set<KubeObject>();
  readonly #writes: Write[] = [];
  /** It has drawn a random number, of which it may have made a password. */
  drewLots = false;

  constructor(private readonly plan: Plan) {}

  saw(object: KubeObject): void {
    if (isSecret(object) && !isPartial(object)) this.#secrets.add(object);
    if (this.#others.size < MOST_OBJECTS) this.#others.add(object);
  }

  wrote(writes: readonly Write[]): void {
    this.#writes.push(...writes);
  }

  /** For the record's `hidden`. */
  hidden(effects: readonly EffectRecord[]): string[] | undefined {
    const bodies = this.#writes.flatMap((write) => ("body" in write && isSecret(write.target) ? [write.body] : []));
    if (this.#secrets.size + bodies.length === 0 && !this.drewLots && effects.every((one) => one.public)) return [];
    const published = effects.flatMap(({ input, ended, public: shown }) => (shown ? leavesOf([input, ended]) : []));
    const written = this.#writes.flatMap((write) => {
      if (write.verb === "delete") return [];
      if (write.verb === "event") return write.message;
      // History masks a Secret's own data in any case.
      return leavesOf(isSecret(write.target) ? { ...write.body, data: null, stringData: null } : write.body);
    });
    if (written.length + published.length === 0) return [];

    const values = new Set([...this.#secrets, ...bodies].flatMap(valuesIn));
    const text = [...values].join(" ");
    if (text.length > MOST_SECRET_LENGTH) return undefined;
    const secret = new Set(wordsOf(text));
    const own = wordsOfController(this.plan);
    let seen: ReadonlySet<string> | undefined;
    const isPublic = (word: string): boolean =>
      !secret.has(word) && (COUNT.test(word) || own.has(word) || (seen ??= this.#wordsSeen(published)).has(word));
    const mayHold = (leaf: string | number): boolean =>
      leaf !== "" &&
      (values.has(String(leaf)) || !wordsOf(String(leaf)).every(isPublic) || this.#encodes(leaf, values));
    return [...new Set([...written, ...published])].filter(mayHold).map(digestOf);
  }

  /** A public effect's own words are public, unless they are a Secret's value as it is stored. */
  #encodes(leaf: string | number, values: ReadonlySet<string>): boolean {
    const decoded = Buffer.from(String(leaf), "base64").toString();
    return decoded !== "" && values.has(decoded);
  }

  #wordsSeen(published: readonly (string | number)[]): Set<string> {
    const objects = [...this.#others].map((one) =>
      isSecret(one) ? [metadataOf(one), fieldOf(one, "type"), Object.keys(fieldOf(one, "data") ?? {})] : one,
    );
    const texts = leavesOf([objects, this.#writes.map(({ target }) => target), published]);
    return new Set(wordsOf(texts.join(" ")));
  }
}
