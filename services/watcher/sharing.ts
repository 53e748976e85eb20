import type { Member, SourceState } from "../../libs/protocol/state.js";
import type { LiveState } from "../../libs/runtime/membership/live-state.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import type { SourceStatus } from "./source-status.js";
import type { SourceWatcher } from "./source-watcher.js";

type Plain = SourceWatcher<SourceStatus>;

/** A watcher tries again for a source after this long, whether it got it or not. The time doubles. */
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [2000, 300_000];

const holderOf = (live: LiveState, sourceId: string): string | undefined => live.leases.get(sourceId)?.value?.holder;

function heldBy(live: LiveState, { id, sources }: Member): SourceState[] {
  return sources.filter(({ source }) => !source.across && holderOf(live, source.id) === id);
}

/**
 * The sources that may go from one watcher to another, largest first. A move needs a lead of two, so each makes the
 * shares more even, and none is undone. The largest source stays, since a move pauses it for the longest.
 */
function movable(live: LiveState, from: Member | undefined, to: Member | undefined): string[] {
  if (from?.state !== "active" || to?.state !== "active") return [];
  const held = heldBy(live, from).sort((a, b) => b.objects - a.objects);
  if (held.length - heldBy(live, to).length < 2) return [];
  return [...held.slice(1), ...held.slice(0, 1)].flatMap(({ source, offered }) => (offered ? source.id : []));
}

/**
 * Evens out the plain sources among the watchers. One that holds too few asks for a source that it has found it can
 * watch, and the holder passes the lease straight to it. So a watcher of an earlier release never gets in between.
 */
export class Sharing {
  /** By source. */
  readonly #pauses = new Map<string, { readonly ms: number; readonly untilMs: number }>();

  /** It asks only for those of its `own` configuration, since it may lack the rights to an adopted source. */
  constructor(
    private readonly membership: Membership,
    private readonly stopping: AbortSignal,
    private readonly own: readonly Plain[],
    private readonly all: () => readonly Plain[],
  ) {}

  /** Returns when the service stops. */
  async run(): Promise<void> {
    await Promise.all([this.#keepAsking(), this.#keepGiving()]);
  }

  #member(id: string | undefined): Member | undefined {
    return this.membership.live.members.get(id ?? "")?.value;
  }

  #wanted(): Plain | undefined {
    const { live, id, clock } = this.membership;
    const fullestFirst = live
      .present("watcher")
      .filter((other) => other.id !== id)
      .sort((a, b) => heldBy(live, b).length - heldBy(live, a).length);
    for (const sourceId of fullestFirst.flatMap((other) => movable(live, other, this.#member(id)))) {
      const isPaused = clock.monotonicMs() < (this.#pauses.get(sourceId)?.untilMs ?? 0);
      const one = isPaused ? undefined : this.own.find(({ source }) => source.id === sourceId);
      if (one) return one;
    }
    return undefined;
  }

  async #keepAsking(): Promise<void> {
    const { membership, stopping } = this;
    while (!stopping.aborted) {
      await membership.until(() => this.#wanted() !== undefined, stopping);
      const one = stopping.aborted ? undefined : this.#wanted();
      if (!one) continue;
      if (await one.couldResume()) await this.#ask(one);
      const ms = Math.min(2 * (this.#pauses.get(one.source.id)?.ms ?? FIRST_PAUSE_MS / 2), LONGEST_PAUSE_MS);
      this.#pauses.set(one.source.id, { ms, untilMs: membership.clock.monotonicMs() + ms });
    }
  }

  async #ask({ source, status }: Plain): Promise<void> {
    const { membership } = this;
    const { live, id } = membership;
    const asked = holderOf(live, source.id);
    if (asked === id) return;
    const isOpen = (): boolean =>
      holderOf(live, source.id) === id
        ? status.asks
        : movable(live, this.#member(asked), this.#member(id)).includes(source.id);
    status.asks = true;
    membership.announce();
    await membership.until(() => !isOpen(), this.stopping);
    status.asks = false;
  }

  #request(): { readonly one: Plain; readonly heir: string } | undefined {
    const { live, id } = this.membership;
    for (const other of live.present("watcher")) {
      const sourceId = other.sources.find(({ asks }) => asks)?.source.id;
      const isDue = sourceId !== undefined && movable(live, this.#member(id), other).includes(sourceId);
      const one = isDue ? this.all().find(({ source }) => source.id === sourceId) : undefined;
      if (one?.status.describe().offered) return { one, heir: other.id };
    }
    return undefined;
  }

  /** One source at a time, so that each move is judged by the leases that the last one left. */
  async #keepGiving(): Promise<void> {
    const { membership, stopping } = this;
    while (!stopping.aborted) {
      await membership.until(() => this.#request() !== undefined, stopping);
      const request = stopping.aborted ? undefined : this.#request();
      if (!request) continue;
      request.one.handOver(request.heir);
      await membership.until(() => holderOf(membership.live, request.one.source.id) !== membership.id, stopping);
    }
  }
}
