import type { ResultRef } from "../../protocol/decision.js";
import { isAtLeast, objectId, parseKey } from "../../protocol/key.js";
import type { Result, ObservedState } from "../../protocol/result.js";
import type { Input, Plan } from "../controller/plan.js";
import { inScope } from "./overlay.js";
import type { SourceCache } from "./source-cache.js";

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

const versionIn = (response: Response | undefined): string | undefined =>
  response && "object" in response.observed ? response.observed.object.metadata.resourceVersion : undefined;

/** For each key of one partition: the responses to its writes that the log has not caught up with. */
export class Overlays {
  readonly #byKey = new Map<string, Map<string, OverlayEntry>>();

  constructor(
    private readonly plan: Plan,
    private readonly caches: ReadonlyMap<string, SourceCache>,
  ) {}

  keys(): Iterable<string> {
    return this.#byKey.keys();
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
    return after;
  }

  add({ key, run, part, writes }: Result, seq: number): void {
    for (const [index, { saw: observed }] of writes.entries()) {
      if (!observed) continue;
      const entries = this.#byKey.get(key) ?? new Map<string, OverlayEntry>();
      const [latest, shown] = [{ observed, ref: { seq, run, part, index } }, entries.get(observed.id)?.shown];
      const [version, before] = [versionIn(latest), versionIn(shown)];
      if (version && before && !isAtLeast(version, before)) continue;
      this.#byKey.set(key, entries.set(observed.id, { latest, shown: version ? latest : shown }));
    }
  }

  /**
   * Drops what the log has caught up with. Returns the run that wrote an object which the log will never show, as when
   * it was deleted while the watch was down: no event will tell the key, so the caller must run it.
   */
  prune(key: string): string | undefined {
    const entries = this.#byKey.get(key);
    let unseenFrom: string | undefined;
    for (const [id, one] of entries ?? []) {
      const verdicts = this.plan.inputs.map((input) => this.#judge(input, key, one));
      if (verdicts.includes("behind")) continue;
      entries?.delete(id);
      if (verdicts.includes("unseen")) unseenFrom = one.latest.ref.run;
    }
    if (entries?.size === 0) this.#byKey.delete(key);
    return unseenFrom;
  }

  #judge(input: Input, ownKey: string, { latest: { observed }, shown }: OverlayEntry): "behind" | "done" | "unseen" {
    const version = versionIn(shown);
    const prefix = objectId(input.kind, "");
    const cache = this.caches.get(input.source.id);
    if (!cache || cache.absent || !observed.id.startsWith(prefix)) return "done";
    const key = observed.id.slice(prefix.length);
    const { namespace } = input.source;
    if ((input.role === "for" && key !== ownKey) || (namespace !== undefined && namespace !== parseKey(key).namespace))
      return "done";

    const logged = cache.store.get(key)?.object.metadata;
    if ("goneUid" in observed && logged?.uid === observed.goneUid) return "behind";
    const seen = logged?.resourceVersion ?? cache.deletions.get(key)?.resourceVersion;
    if (version === undefined || (seen !== undefined && isAtLeast(seen, version))) return "done";
    if (!isAtLeast(cache.version, version)) return "behind";
    return "object" in observed && input.role !== "reads" && inScope(input, observed.object) ? "unseen" : "done";
  }
}
