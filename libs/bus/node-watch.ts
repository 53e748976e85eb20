import type { Cancel } from "../platform/clock.js";
import type { Connection } from "./connection.js";

/** A node in lame-duck mode counts as offline a second before it ends its consumers, if it leads anything. */
const LOOK_EVERY_MS = 500;
/** A leader hears from each of its replicas every second. */
const ABSENT_AFTER_NS = 1_500_000_000;
/** How long after a node has left its streams may still be changing leaders. */
const UNSETTLED_MS = 3000;

export interface Replica {
  readonly name: string;
  readonly current: boolean;
  readonly offline?: boolean;
  /** Nanoseconds since the leader heard from it. */
  readonly active: number;
}

export interface ReplicaGroup {
  readonly leader?: string;
  readonly replicas?: readonly Replica[];
}

interface Watched {
  readonly stream: string;
  readonly node: string;
  readonly onAbsent: () => void;
}

/**
 * Tells when the node that holds a consumer leaves its cluster. The consumer itself only falls silent, which takes
 * seconds to be sure of. One stream's leader is asked about all the nodes that it knows.
 */
export class NodeWatch {
  readonly #watched = new Set<Watched>();
  /** By stream, as last heard. */
  readonly #nodes = new Map<string, readonly string[]>();
  readonly #absent = new Set<string>();
  #leftAtMs = -Infinity;
  #stopLooking: Cancel | undefined;

  constructor(private readonly connection: Connection) {}

  /** Whether a node has only just left. A leader that steps down drops the requests that it has, without a word. */
  get unsettled(): boolean {
    return this.connection.platform.clock.monotonicMs() - this.#leftAtMs < UNSETTLED_MS;
  }

  /** Calls `onAbsent` at each look that finds the node gone, until it is cancelled. */
  watch(stream: string, node: string, onAbsent: () => void): Cancel {
    const watched = { stream, node, onAbsent };
    this.#watched.add(watched);
    this.#stopLooking ??= this.connection.platform.clock.every(LOOK_EVERY_MS, () => this.#look());
    return () => {
      this.#watched.delete(watched);
      if (this.#watched.size > 0) return;
      this.#stopLooking?.();
      this.#stopLooking = undefined;
    };
  }

  #look(): void {
    const covered = new Set<string>();
    for (const { stream, node } of this.#watched) {
      if (covered.has(node)) continue;
      for (const one of [node, ...(this.#nodes.get(stream) ?? [])]) covered.add(one);
      this.#ask(stream).catch(() => undefined);
    }
  }

  async #ask(stream: string): Promise<void> {
    const asking = [...this.#watched];
    // Until this stream answers, as during its election, the next look asks others too.
    this.#nodes.delete(stream);
    const { cluster } = await this.connection.apiOnce<{ cluster?: ReplicaGroup }>(`STREAM.INFO.${stream}`);
    const { leader, replicas = [] } = cluster ?? {};
    if (!leader) return;
    this.#nodes.set(stream, [leader, ...replicas.map(({ name }) => name)]);
    this.#absent.delete(leader);
    for (const { name, offline, active } of replicas) {
      if (!offline && active <= ABSENT_AFTER_NS) {
        this.#absent.delete(name);
        continue;
      }
      if (!this.#absent.has(name)) this.#leftAtMs = this.connection.platform.clock.monotonicMs();
      this.#absent.add(name);
      for (const watched of asking) if (watched.node === name && this.#watched.has(watched)) watched.onAbsent();
    }
  }
}
