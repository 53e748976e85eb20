import { watchedBy, type Input, type Plan } from "../../core/controller/plan.js";
import { inScope } from "../../core/view/overlay.js";
import { changeOf } from "../../core/view/source-cache.js";
import { isOn, standingOf } from "../../core/view/standing.js";
import { Store } from "../../core/view/store.js";
import type { ObjectEvent } from "../../protocol/event.js";
import { isPlacedIn, remoteOf, storedKey } from "../../protocol/shard.js";
import { describeSource, type Source } from "../../protocol/source.js";
import type { KubeObject } from "../../sdk/object.js";
import type { WatchEvent } from "../../sdk/predicate.js";
import { coversOf, rosterTranslator } from "../replay/cover.js";
import type { KnownCluster } from "./known-cluster.js";
import { coverFor, type RecordedSource, type Snapshot } from "./snapshot.js";

interface View {
  readonly input: Omit<Input, "kind">;
  readonly store: Store;
  readonly cover: RecordedSource | undefined;
}

/** One controller's views of the cluster, as the plan changes it. */
export class PlannedViews {
  /** What keeps the views from being the cluster's. */
  readonly gaps: string[] = [];
  readonly #views = new Map<string, View>();
  /** By the ID of each source that has no view: why. */
  readonly #lacks = new Map<string, string>();
  readonly #rosters = new Map<string, Store>();
  #seq = 0;

  constructor(
    plan: Plan,
    snapshot: Snapshot,
    private readonly cluster: KnownCluster,
  ) {
    for (const source of plan.sources) {
      const inputs = watchedBy(plan).filter((one) => one.source.id === source.id);
      const [[input], name, cover] = [inputs, describeSource(source), coverFor(source, snapshot.sources)];
      if (!input) continue;
      const locked = coversOf(source, snapshot.locked).length > 0;
      const lack = locked
        ? `${name} are encrypted. Give the key with --key-file, or export with --stand-ins`
        : `no watcher has recorded ${name}`;
      // A new kind of child is the usual case, and most of its objects are yet to be made.
      const isAssumed = !cover && !locked && inputs.every(({ role }) => role === "owns");
      const isServed = cover && (!cover.absent || plan.optional.includes(source.id));
      if (cover?.doubt) this.gaps.push(`the record of ${name} may be out of date: ${cover.doubt}`);
      if (isAssumed) this.gaps.push(`${lack}, so those that are not on record are taken not to exist`);
      else if (!isServed) {
        const why = cover ? `the cluster does not serve ${name}` : lack;
        this.gaps.push(why);
        this.#lacks.set(source.id, why);
        continue;
      }
      const store = new Store();
      this.#views.set(source.id, { input, store, cover });
      const listed = cover ? [...cover.objects.values()].map(({ object }) => object) : cluster.store.all();
      for (const one of listed) {
        const object = isPlacedIn(source, one) ? cluster.store.get(one) : undefined;
        if (object && inScope(input, object, cover?.source)) this.#set(store, source, object);
      }
    }
    for (const roster of plan.rosters) this.#addRoster(plan, roster, coverFor(roster, snapshot.sources));
  }

  #addRoster(plan: Plan, roster: Source, recorded: RecordedSource | undefined): void {
    const own = [...this.#views].filter(([, { input }]) => isOn(roster, input.source) && !input.source.groups);
    const lacking = plan.inputs.find(({ source }) => isOn(roster, source) && this.#lacks.has(source.id));
    const lack = lacking
      ? this.#lacks.get(lacking.source.id)
      : `no watcher has recorded the clusters of ${roster.cluster}`;
    if (!recorded && !lacking) this.gaps.push(lack ?? "");
    if (!recorded || lacking) return void this.#lacks.set(roster.id, lack ?? "");
    if (recorded.doubt)
      this.gaps.push(`the record of the clusters of ${roster.cluster} may be out of date: ${recorded.doubt}`);
    const borrowed = own.flatMap(([id, { cover }]) =>
      cover?.source.id === id ? [] : [[id, cover?.source.id] as const],
    );
    const [translate, store] = [rosterTranslator(new Map(borrowed)), new Store()];
    for (const [name, entry] of recorded.objects) {
      const object = translate(entry.object);
      store.set(name, { ...entry, object });
      const { reason } = standingOf(plan, roster, object);
      if (reason !== undefined && remoteOf(roster))
        this.gaps.push(`cluster "${name}" is not ready, so what it will get is not known. ${reason}`);
    }
    this.#rosters.set(roster.id, store);
  }

  /** The view, or why there is none. */
  of({ id }: Source): Store | string {
    return this.#views.get(id)?.store ?? this.#rosters.get(id) ?? this.#lacks.get(id) ?? "";
  }

  isAbsent({ id }: Source): boolean {
    return this.#views.get(id)?.cover?.absent ?? false;
  }

  /** The last state of an object that was deleted before the plan. */
  tombstoneOf({ id }: Source, key: string): ObjectEvent | undefined {
    return this.#views.get(id)?.cover?.tombstones.get(key);
  }

  *objects(): Generator<[Source, KubeObject]> {
    for (const { input, store } of this.#views.values())
      for (const key of store.keys()) yield [input.source, store.get(key)?.object as KubeObject];
  }

  /** Gives the change as each source that shows the object would report it. */
  fold(type: WatchEvent["type"], object: KubeObject): [Source, WatchEvent][] {
    return [...this.#views.values()].flatMap(({ input, store }): [Source, WatchEvent][] => {
      if (!isPlacedIn(input.source, object)) return [];
      const key = storedKey(input.source, object, object.metadata);
      const old = store.get(key)?.object;
      // Metadata cannot be tested against a field selector, so it stays where it was.
      const isShown = inScope(input, object, old && this.cluster.isPartial(object) ? input.source : undefined);
      if (isShown && type !== "delete") this.#set(store, input.source, object);
      else store.delete(key);
      const change = changeOf({ type, object }, old, () => isShown);
      return change ? [[input.source, change]] : [];
    });
  }

  #set(store: Store, source: Source, object: KubeObject): void {
    store.position = ++this.#seq;
    store.set(storedKey(source, object, object.metadata), {
      object,
      seq: this.#seq,
      applied: this.cluster.store.appliedTo(object),
    });
  }
}
