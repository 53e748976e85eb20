import type { Entry, IndexFunction, SourceView } from "../../core/view/store.js";
import type { Applied } from "../../protocol/applied.js";
import type { KubeObject } from "../../sdk/object.js";

/** A point in the log: it takes in every event up to `seq`, and every event stored by `atMs`. */
export interface Moment {
  readonly seq: number;
  readonly atMs: number;
}

interface Version extends Moment {
  readonly key: string;
  /** Absent after a delete. */
  readonly object: KubeObject | undefined;
  readonly applied: Applied | undefined;
  older: Version | undefined;
}

interface Index {
  readonly valuesOf: IndexFunction;
  /** For each value: how many kept versions of each key have it. */
  readonly keys: Map<string, Map<string, number>>;
}

export const isBy = (event: Moment, moment: Moment): boolean => event.seq <= moment.seq || event.atMs <= moment.atMs;

/** A source's objects, and enough of their recent versions to show it as it was a little earlier. */
export class SourcePast {
  readonly #latest = new Map<string, Version>();
  readonly #indexes = new Map<string, Index>();
  /** The versions that replaced another or are deletes, oldest first from `#oldest` on. */
  #replacing: Version[] = [];
  #oldest = 0;
  /** From here on, every moment can be shown. */
  #horizon: Moment = { seq: 0, atMs: 0 };

  add(key: string, { seq, atMs }: Moment, entry: Entry | undefined): void {
    const { object, applied } = entry ?? {};
    const version = { key, seq, atMs, object, applied, older: this.#latest.get(key) };
    this.#latest.set(key, version);
    for (const index of this.#indexes.values()) count(index, version, 1);
    if (version.older ?? !object) this.#replacing.push(version);
  }

  /** Forgets replaced versions beyond the `keep` latest, but none that `needed` shows. */
  forget(keep: number, needed: Moment): void {
    while (this.#replacing.length - this.#oldest > keep) {
      const version = this.#replacing[this.#oldest];
      if (!version || !isBy(version, needed)) break;
      this.#oldest++;
      for (const index of this.#indexes.values()) if (version.older) count(index, version.older, -1);
      version.older = undefined;
      if (!version.object && this.#latest.get(version.key) === version) this.#latest.delete(version.key);
      this.#horizon = { seq: version.seq, atMs: version.atMs };
    }
    if (this.#oldest > keep / 2) [this.#replacing, this.#oldest] = [this.#replacing.slice(this.#oldest), 0];
  }

  /** `forgotten` is called if an answer needs a version that is gone. Index names count only within `scope`. */
  view(moment: Moment, scope: string, forgotten: () => void): SourceView {
    const check = (): void => void (isBy(this.#horizon, moment) || forgotten());
    return {
      position: moment.seq,
      get: (key) => {
        let version = this.#latest.get(key);
        while (version && !isBy(version, moment)) version = version.older;
        if (!version) check();
        return version?.object && (version as Entry);
      },
      keys: () => (check(), this.#latest.keys()),
      lookup: (name, valuesOf, value) => (
        check(),
        this.#index(`${scope} ${name}`, valuesOf).keys.get(value)?.keys() ?? []
      ),
    };
  }

  #index(name: string, valuesOf: IndexFunction): Index {
    let index = this.#indexes.get(name);
    if (!index) {
      this.#indexes.set(name, (index = { valuesOf, keys: new Map() }));
      for (const latest of this.#latest.values())
        for (let version: Version | undefined = latest; version; version = version.older) count(index, version, 1);
    }
    return index;
  }
}

function count({ valuesOf, keys }: Index, { key, object }: Version, step: 1 | -1): void {
  for (const value of object ? valuesOf(object) : []) {
    const bucket = keys.get(value) ?? new Map<string, number>();
    const versions = (bucket.get(key) ?? 0) + step;
    if (versions > 0) keys.set(value, bucket.set(key, versions));
    else if (bucket.delete(key) && bucket.size === 0) keys.delete(value);
  }
}
