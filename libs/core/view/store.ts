import type { Applied } from "../../protocol/applied.js";
import type { KubeObject } from "../../sdk/object.js";

export interface Entry {
  readonly object: KubeObject;
  /** The event that gave this state. */
  readonly seq: number;
  readonly applied?: Applied;
}

export type IndexFunction = (object: KubeObject) => readonly string[];

/** One source as it stood at one position of the log. */
export interface SourceView {
  readonly position: number;
  get(key: string): Entry | undefined;
  keys(): Iterable<string>;
  /** The keys of the objects for which `index` gives `value`, or any superset. One name always means one function. */
  lookup(name: string, index: IndexFunction, value: string): Iterable<string>;
}

interface Index {
  readonly valuesOf: IndexFunction;
  readonly keys: Map<string, Set<string>>;
}

const NO_KEYS: ReadonlySet<string> = new Set();

/** The current objects of one source. An index is built on its first use, and kept up from then on. */
export class Store implements SourceView {
  position = 0;
  readonly #entries = new Map<string, Entry>();
  readonly #indexes = new Map<string, Index>();

  get size(): number {
    return this.#entries.size;
  }

  get(key: string): Entry | undefined {
    return this.#entries.get(key);
  }

  keys(): Iterable<string> {
    return this.#entries.keys();
  }

  set(key: string, entry: Entry): void {
    this.#unindex(key);
    this.#entries.set(key, entry);
    for (const index of this.#indexes.values()) addTo(index, key, entry.object);
  }

  delete(key: string): void {
    this.#unindex(key);
    this.#entries.delete(key);
  }

  lookup(name: string, valuesOf: IndexFunction, value: string): Iterable<string> {
    let index = this.#indexes.get(name);
    if (!index) {
      index = { valuesOf, keys: new Map() };
      for (const [key, { object }] of this.#entries) addTo(index, key, object);
      this.#indexes.set(name, index);
    }
    return index.keys.get(value) ?? NO_KEYS;
  }

  #unindex(key: string): void {
    const old = this.#indexes.size > 0 ? this.#entries.get(key) : undefined;
    if (!old) return;
    for (const { valuesOf, keys } of this.#indexes.values()) {
      for (const value of valuesOf(old.object)) {
        const bucket = keys.get(value);
        if (bucket?.delete(key) && bucket.size === 0) keys.delete(value);
      }
    }
  }
}

function addTo({ valuesOf, keys }: Index, key: string, object: KubeObject): void {
  for (const value of valuesOf(object)) keys.set(value, (keys.get(value) ?? new Set<string>()).add(key));
}
