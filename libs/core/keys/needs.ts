import type { RunRecord } from "../../protocol/decision.js";
import type { Checkpoint } from "../../protocol/state.js";
import type { Timer } from "../../protocol/timer.js";
import { shardIn } from "../view/topics.js";

/** Stands for every topic. */
const UNKNOWN = "*";
/** A checkpoint names at most this many keys for one set of shards. */
const MOST_KEYS_STORED = 256;

/** The topics of each key's last run, in one partition. */
export class Needs {
  readonly #byKey = new Map<string, Set<string>>();
  readonly #byTopic = new Map<string, Set<string>>();
  /** The topics that are shards, so that a heartbeat need not look at the others. */
  readonly #shards = new Set<string>();
  /** Of the runs under way. */
  readonly #fresh = new Map<string, Set<string>>();

  get shards(): Iterable<string> {
    return this.#shards;
  }

  keysFor(topics: readonly string[]): string[] {
    return topics.length === 0 ? [] : [UNKNOWN, ...topics].flatMap((topic) => [...(this.#byTopic.get(topic) ?? [])]);
  }

  /** During a run of the key. It counts at once, so a change after the read runs the key again. */
  add(key: string, topic: string): void {
    this.#fresh.set(key, (this.#fresh.get(key) ?? new Set<string>()).add(topic));
    this.#link(key, topic);
  }

  /** A run that was cut short may not have got to all that the key needs, so it only adds. `timer` is what it left. */
  finish(key: string, { phase, outcome }: Pick<RunRecord, "phase" | "outcome">, timer: Timer | undefined): void {
    const remains = timer !== undefined || (phase !== "gone" && phase !== "none");
    const fresh = this.#fresh.get(key);
    this.#fresh.delete(key);
    if (!remains) this.#keepOnly(key, undefined);
    else if (outcome.type === "done" || (outcome.type === "requeue" && !outcome.putOff)) this.#keepOnly(key, fresh);
    else if (outcome.type !== "aborted") this.#unlink(key, UNKNOWN);
  }

  /** The key's object is gone. */
  forget(key: string): void {
    this.#keepOnly(key, this.#fresh.get(key));
  }

  checkpoint(): Checkpoint["needs"] {
    if (this.#shards.size === 0) return undefined;
    const groups = new Map<string, { shards: string[]; keys: string[] }>();
    for (const [key, topics] of this.#byKey) {
      const shards = [...topics].filter((topic) => this.#shards.has(topic)).sort();
      const group = groups.get(shards.join()) ?? { shards, keys: [] };
      if (shards.length > 0) groups.set(shards.join(), group);
      group.keys.push(key);
    }
    return [...groups.values()].map((one) => (one.keys.length > MOST_KEYS_STORED ? { shards: one.shards } : one));
  }

  /** After a takeover. What these keys last read is not known, so each runs at the next change of any topic. */
  restore(keys: readonly string[], stored: Checkpoint["needs"] = []): void {
    const living = new Set(keys);
    for (const key of keys) this.#link(key, UNKNOWN);
    for (const { shards, keys: named = keys } of stored)
      for (const key of named) for (const topic of living.has(key) ? shards : []) this.#link(key, topic);
  }

  #keepOnly(key: string, kept: ReadonlySet<string> | undefined): void {
    for (const topic of this.#byKey.get(key) ?? []) if (!kept?.has(topic)) this.#unlink(key, topic);
  }

  #link(key: string, topic: string): void {
    this.#byKey.set(key, (this.#byKey.get(key) ?? new Set<string>()).add(topic));
    this.#byTopic.set(topic, (this.#byTopic.get(topic) ?? new Set<string>()).add(key));
    if (shardIn(topic)) this.#shards.add(topic);
  }

  #unlink(key: string, topic: string): void {
    const [topics, keys] = [this.#byKey.get(key), this.#byTopic.get(topic)];
    if (topics?.delete(topic) && topics.size === 0) this.#byKey.delete(key);
    if (!keys?.delete(key) || keys.size > 0) return;
    this.#byTopic.delete(topic);
    this.#shards.delete(topic);
  }
}
