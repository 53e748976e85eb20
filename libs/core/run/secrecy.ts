// Tells which of a run's values history may show. Code can turn a Secret's value into anything, so looking for the
// value would not do. A value is shown only if it is made of words that are public anyway.
import type { EffectRecord } from "../../protocol/decision.js";
import { isSecret } from "../../protocol/source.js";
import type { Write } from "../../protocol/write.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Plan } from "../controller/plan.js";
import { isPartial } from "../view/partial.js";
import { digestOf } from "../writes/digest.js";
import { leavesOf, MOST_SECRET_LENGTH, quotableIn, redact, valuesIn, wordsIn } from "./redact.js";

/** Words that only later objects have count as unknown. */
const MOST_OBJECTS = 200;
const TIME = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;
const COUNT = /^\d{1,3}$/;

const wordsOf = (text: string): string[] => wordsIn(text.replace(TIME, "0"));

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

  /** An error message without the values of the Secrets that the run has seen or written. */
  redact(message: string): string {
    const own = wordsOfController(this.plan);
    let seen: ReadonlySet<string> | undefined;
    const values = [...this.#secrets, ...this.#bodies()].flatMap(quotableIn);
    return redact(message, values, (word) => own.has(word) || (seen ??= this.#wordsSeen([])).has(word));
  }

  /** For the record's `hidden`. */
  hidden(effects: readonly EffectRecord[]): string[] | undefined {
    const bodies = this.#bodies();
    if (this.#secrets.size + bodies.length === 0 && !this.drewLots && effects.every((one) => one.public)) return [];
    const published = effects.flatMap(({ input, ended, public: shown }) => (shown ? leavesOf([input, ended]) : []));
    // What a public effect threw may quote a piece of a value, which must not become a public word by that.
    const thrown = effects.flatMap(({ ended, public: shown }) => (shown && ended?.type === "threw" ? ended : []));
    const quoting = new Set(leavesOf(thrown).filter((one) => this.redact(String(one)) !== String(one)));
    const harmless = published.filter((one) => !quoting.has(one));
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
      !secret.has(word) && (COUNT.test(word) || own.has(word) || (seen ??= this.#wordsSeen(harmless)).has(word));
    const mayHold = (leaf: string | number): boolean =>
      leaf !== "" &&
      (quoting.has(leaf) ||
        values.has(String(leaf)) ||
        !wordsOf(String(leaf)).every(isPublic) ||
        this.#encodes(leaf, values));
    return [...new Set([...written, ...published])].filter(mayHold).map(digestOf);
  }

  #bodies(): unknown[] {
    return this.#writes.flatMap((write) => ("body" in write && isSecret(write.target) ? [write.body] : []));
  }

  /** A public effect's own words are public, unless they are a Secret's value as it is stored. */
  #encodes(leaf: string | number, values: ReadonlySet<string>): boolean {
    const decoded = Buffer.from(String(leaf), "base64").toString();
    return decoded !== "" && values.has(decoded);
  }

  #wordsSeen(published: readonly (string | number)[]): Set<string> {
    const objects = [...this.#others].map((one) =>
      isSecret(one)
        ? [
            { ...one.metadata, annotations: null },
            one.kind,
            fieldOf(one, "type"),
            Object.keys(fieldOf(one, "data") ?? {}),
          ]
        : one,
    );
    const texts = leavesOf([objects, this.#writes.map(({ target }) => target), published]);
    return new Set(wordsOf(texts.join(" ")));
  }
}
