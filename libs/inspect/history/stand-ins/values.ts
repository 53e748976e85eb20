// What the log's Secrets hold, and what an export shows in any case.
import { createHmac, randomBytes } from "node:crypto";
import { wordsIn } from "../../../core/run/redact.js";
import { APPLIED_ANNOTATION } from "../../../core/writes/applied.js";
import { logEntrySchema } from "../../../protocol/event.js";
import { memoSchema } from "../../../protocol/memo.js";
import { isSecret } from "../../../protocol/source.js";
import { subjects } from "../../../protocol/subjects.js";
import { isJsonObject } from "../../../sdk/merge-patch.js";
import type { KubeObject } from "../../../sdk/object.js";
import type { History } from "../history.js";
import type { Concealed } from "../mask.js";

export type Leaf = string | number | boolean;

const decoded = (leaf: Leaf): Buffer => Buffer.from(String(leaf), "base64");
const ALWAYS_PUBLIC = /^(true|false|\d{1,3})$/;

export const isDigestAt = ([, inner, name]: readonly string[]): boolean =>
  inner === "annotations" && name?.startsWith(APPLIED_ANNOTATION) === true;

/** A list's items have the list's path. */
export function mapLeaves<T>(
  value: T,
  change: (leaf: Leaf, path: readonly string[]) => unknown,
  path: readonly string[] = [],
): T {
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, change, path)) as T;
  if (!isJsonObject(value)) return value === null || value === undefined ? value : (change(value as Leaf, path) as T);
  return Object.fromEntries(
    Object.entries(value).map(([name, one]) => [name, mapLeaves(one, change, [...path, name])]),
  ) as T;
}

/** Equal values get equal stand-ins within one export. The salt is not kept, so no guess can be tested against one. */
export class Values {
  readonly #salt = randomBytes(32);
  /** The words in the objects' names, UIDs and versions. */
  readonly #names = new Set<string>();
  /** Every value of the objects that are not Secrets. */
  readonly #shown = new Set<Leaf>();
  /** The Secrets' values, as text and in base64. */
  readonly #secret = new Set<string>();
  readonly #encoded = new Set<string>();

  static async in(history: History): Promise<Values> {
    const values = new Values();
    for await (const { value } of history.read("events", logEntrySchema, { from: "last-per-subject" }))
      if (value.type !== "marker") values.#take(value.object);
    for await (const { value } of history.read("state", memoSchema, { filter: subjects.allMemos }))
      for (const { object } of value.objects) if (object && isSecret(object)) values.#take(object);
    return values;
  }

  standIn(value: Leaf | Buffer): string {
    const bytes = Buffer.isBuffer(value) ? value : Buffer.from(String(value));
    return bytes.length === 0
      ? ""
      : `stand-in-${createHmac("sha256", this.#salt).update(bytes).digest("hex").slice(0, 24)}`;
  }

  /** A Secret, or the body of a write to one. Controllers steer by annotations, so those that only name things stay. */
  inSecret<T extends object>(object: T, concealed?: Concealed): T {
    const own = new Set<string>();
    mapLeaves(
      object,
      (leaf, [field]) => field === "data" && wordsIn(decoded(leaf).toString()).forEach((word) => own.add(word)),
    );
    const isPublic = (word: string): boolean => ALWAYS_PUBLIC.test(word) || (this.#names.has(word) && !own.has(word));
    return mapLeaves(object, (leaf, path) => {
      const [field, inner] = path;
      if (field === "data") return this.#encodedStandIn(leaf);
      if (isDigestAt(path)) return leaf;
      const mayHold = field === "stringData" || (inner === "annotations" && !wordsIn(String(leaf)).every(isPublic));
      return mayHold || concealed?.(leaf) ? this.standIn(leaf) : leaf;
    });
  }

  /**
   * The value with stand-ins for Secrets' values. `undefined` if it has anything else that may come from one: code
   * would act on a stand-in for that as it never did on the real thing.
   */
  exactly<T extends object>(value: T, isVouchedFor: (leaf: Leaf) => boolean): T | undefined {
    const isName = (word: string): boolean =>
      ALWAYS_PUBLIC.test(word) || (this.#names.has(word) && !this.#secret.has(word));
    let isExact = true;
    const copy = mapLeaves(value, (leaf) => {
      if (typeof leaf === "boolean" || isVouchedFor(leaf)) return leaf;
      if (typeof leaf === "string" && this.#secret.has(leaf)) return this.standIn(leaf);
      if (typeof leaf === "string" && this.#encoded.has(leaf)) return this.#encodedStandIn(leaf);
      isExact &&= !this.#secret.has(String(leaf)) && (this.#shown.has(leaf) || wordsIn(String(leaf)).every(isName));
      return leaf;
    });
    return isExact ? copy : undefined;
  }

  #encodedStandIn(leaf: Leaf): string {
    return Buffer.from(this.standIn(decoded(leaf))).toString("base64");
  }

  #take(object: KubeObject): void {
    const { name, namespace = "", uid, resourceVersion } = object.metadata;
    for (const word of wordsIn(`${name} ${namespace} ${uid} ${resourceVersion}`)) this.#names.add(word);
    mapLeaves(object, (leaf, [field]) => {
      if (!isSecret(object)) return this.#shown.add(leaf);
      return field === "data" && this.#encoded.add(String(leaf)) && this.#secret.add(decoded(leaf).toString());
    });
  }
}
