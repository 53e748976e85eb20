import type { ResultRef } from "../../protocol/decision.js";
import { isAtLeast, keyOf, parseKey } from "../../protocol/key.js";
import type { Result, ObservedState } from "../../protocol/result.js";
import { stateName } from "../../protocol/roster.js";
import { shardName, storedKey, type KindName } from "../../protocol/shard.js";
import type { Source } from "../../protocol/source.js";
import { targetId, type Target } from "../../protocol/write.js";
import { familiesOf } from "../controller/family.js";
import { sameKind, type Input, type Plan } from "../controller/plan.js";
import { inScope } from "./overlay.js";
import { isShownTo, keyFor } from "./own-children.js";
import type { SourceCache } from "./source-cache.js";
import { isWhole, rosterFor, rosterNamed, standingOf, UNLISTED, type Standing } from "./standing.js";
import type { ObjectKey } from "../../sdk/object.js";

/** What the API server answered to one write, and where that is in RESULTS. */
export interface Response {
  readonly observed: ObservedState;
  readonly ref: ResultRef;
}

interface OverlayEntry {
  readonly latest: Response;
  /** The last one that had the object. After a delete it is still needed, since only it has a version. */
  readonly shown: Response | undefined;
}

type Named = KindName & ObjectKey;
type Watched = Omit<Input, "kind">;

function namedBy(id: string): Named {
  const [apiVersion = "", kind = ""] = id.split(" ", 2);
  return { apiVersion, kind, ...parseKey(id.slice(apiVersion.length + kind.length + 2)) };
}

const versionIn = (response: Response | undefined): string | undefined =>
  response && "object" in response.observed ? response.observed.object.metadata.resourceVersion : undefined;

/** For each key of one partition: the responses to its writes that the log has not caught up with. */
export class Overlays {
  readonly #byKey = new Map<string, Map<string, OverlayEntry>>();
  /** By key, then by object: the creates that got no answer, and where that is in RESULTS. */
  readonly #doubts = new Map<string, Map<string, { readonly target: Target; readonly seq: number }>>();

  constructor(
    private readonly plan: Plan,
    private readonly caches: ReadonlyMap<string, SourceCache>,
  ) {}

  keys(): Iterable<string> {
    return this.#doubts.size === 0 ? this.#byKey.keys() : new Set([...this.#byKey.keys(), ...this.#doubts.keys()]);
  }

  doubtsOf(key: string): Target[] {
    return [...(this.#doubts.get(key)?.values() ?? [])].map(({ target }) => target);
  }

  /** Oldest first for each object. */
  of(key: string): Response[] {
    const entries = [...(this.#byKey.get(key)?.values() ?? [])];
    return entries.flatMap(({ latest, shown }) => (shown && shown !== latest ? [shown, latest] : latest));
  }

  /** The position in RESULTS before the earliest response that is still needed. */
  get resultsAfter(): number {
    let after = Infinity;
    for (const entries of this.#byKey.values())
      for (const { latest, shown } of entries.values()) after = Math.min(after, (shown ?? latest).ref.seq - 1);
    for (const doubts of this.#doubts.values()) for (const { seq } of doubts.values()) after = Math.min(after, seq - 1);
    return after;
  }

  add({ key, run, part, writes, checked = [] }: Result, seq: number): void {
    for (const id of checked) this.#doubts.get(key)?.delete(id);
    for (const [index, { saw: observed, doubt: target }] of writes.entries()) {
      if (target) this.#doubts.set(key, (this.#doubts.get(key) ?? new Map()).set(targetId(target), { target, seq }));
      if (!observed) continue;
      const entries = this.#byKey.get(key) ?? new Map<string, OverlayEntry>();
      const [latest, earlier] = [{ observed, ref: { seq, run, part, index } }, entries.get(observed.id)?.shown];
      // The versions of another cluster under the same name cannot be compared.
      const shown = earlier?.observed.incarnation === observed.incarnation ? earlier : undefined;
      const [version, before] = [versionIn(latest), versionIn(shown)];
      if (version && before && !isAtLeast(version, before)) continue;
      this.#byKey.set(key, entries.set(observed.id, { latest, shown: version ? latest : shown }));
    }
  }

  /**
   * Drops what the log has caught up with. Returns the run that wrote a state which the log will never show, as when
   * the object was deleted while the watch was down: no event will tell the key, so the caller must run it.
   */
  prune(key: string): string | undefined {
    const entries = this.#byKey.get(key);
    let unseenFrom: string | undefined;
    for (const [id, one] of entries ?? []) {
      const named = namedBy(id);
      const verdicts = this.#inputsFor(named, one.latest.observed).map((input) => this.#judge(input, key, named, one));
      if (verdicts.includes("behind")) continue;
      entries?.delete(id);
      if (verdicts.includes("unseen")) unseenFrom = one.latest.ref.run;
    }
    if (entries?.size === 0) this.#byKey.delete(key);
    const doubts = this.#doubts.get(key);
    for (const [id, { target }] of doubts ?? []) {
      const isLogged = ({ source }: Watched): unknown =>
        this.caches.get(source.id)?.store.get(storedKey(source, target, target));
      if (this.#isReplaced(target, target) || this.#inputsFor(target, target).some(isLogged)) doubts?.delete(id);
    }
    if (doubts?.size === 0) this.#doubts.delete(key);
    return unseenFrom;
  }

  #standing(roster: Source | undefined, cluster = this.plan.cluster): Standing | undefined {
    const entry = roster && this.caches.get(roster.id)?.store.get(cluster);
    return entry && standingOf(this.plan, roster, entry.object);
  }

  /** Whether the cluster has left, or another has taken its name. */
  #isReplaced({ cluster }: Named, { remote, incarnation }: Pick<Target, "remote" | "incarnation">): boolean {
    if (cluster === undefined) return false;
    const roster = rosterNamed(this.plan, remote);
    return incarnation === undefined || this.#standing(roster, cluster)?.incarnation !== incarnation;
  }

  /** The inputs whose log will show the object, if it is in their scope. */
  #inputsFor(named: Named, origin: Pick<Target, "remote" | "incarnation">): Watched[] {
    const { inputs, families } = this.plan;
    if (this.#isReplaced(named, origin)) return [];
    const isWatched = ({ source, remote }: Watched): boolean => {
      if ((remote === undefined) !== (named.cluster === undefined)) return false;
      if (!source.across) return true;
      const { shards = {} } = this.#standing(rosterFor(this.plan, source), named.cluster) ?? {};
      return isWhole(shards[stateName(source, shardName(source, named.cluster, named))] ?? UNLISTED);
    };
    return [...inputs.filter(({ kind }) => sameKind(kind, named)), ...familiesOf(families, named)].filter(isWatched);
  }

  #judge(input: Watched, ownKey: string, named: Named, entry: OverlayEntry): "behind" | "done" | "unseen" {
    const [{ observed }, version] = [entry.latest, versionIn(entry.shown)];
    const { source, role } = input;
    const cache = this.caches.get(source.id);
    if (!cache || cache.absent || (source.namespace ?? named.namespace) !== named.namespace) return "done";
    if (role === "for" && keyOf(named) !== ownKey) return "done";
    const key = keyFor(ownKey, source, storedKey(source, named, named));

    const logged = cache.store.get(key)?.object;
    if ("goneUid" in observed && logged?.metadata.uid === observed.goneUid) return "behind";
    const seen = logged?.metadata.resourceVersion ?? cache.deletions.get(key)?.resourceVersion;
    if (version === undefined) return "done";
    const hasReached = seen !== undefined && isAtLeast(seen, version);
    if (!hasReached && !isAtLeast(cache.versionFor(key), version)) return "behind";
    if (!("object" in observed) || (role === "reads" && !source.groups)) return "done";
    if (inScope(input, observed.object) && isShownTo(ownKey, source, observed.object))
      return hasReached ? "done" : "unseen";
    // The key has seen it outside its selector. A list shows its return as an update, which a filter may drop.
    return hasReached && logged && isShownTo(ownKey, source, logged) && seen !== version ? "unseen" : "done";
  }
}
