import { primaryFor, type Plan } from "../../libs/core/controller/plan.js";
import { callId, keptEffects, mergeMemos } from "../../libs/core/run/memo.js";
import type { RunReport } from "../../libs/core/run/run.js";
import { digestOf } from "../../libs/core/writes/digest.js";
import { FORMAT } from "../../libs/protocol/format.js";
import { partitionOf } from "../../libs/protocol/key.js";
import { memoSchema, type Memo } from "../../libs/protocol/memo.js";
import { keyIn, subjects } from "../../libs/protocol/subjects.js";
import { ignoreLostRace } from "../../libs/runtime/membership/generation.js";
import type { ControllerScope } from "./controller-scope.js";
import type { ControllerView } from "./feeds/controller-view.js";
import { decodeOrSetAside } from "./feeds/sealed.js";
import type { LiveRun } from "./live-run.js";
import type { Partition } from "./partitions/partition.js";

/** What a key's last stored run had. */
interface Noted {
  readonly calls: string;
  readonly answers: string;
  readonly atMs: number;
}

const [SAVE_AFTER_MS, AT_ONCE] = [250, 32];
/** A key that polls, and whose answers keep changing, stores them no more often than this. */
const POLL_SAVE_MS = 60_000;
const [FIRST_SWEEP_MS, SWEEP_EVERY_MS] = [60_000, 3_600_000];

/** Keeps the memos of one controller's keys. No run reads them. */
export class MemoStore {
  readonly #noted = new WeakMap<Partition, Map<string, Noted>>();
  #unsaved = new Map<string, Memo>();
  #saving: Promise<void> = Promise.resolve();

  constructor(
    private readonly scope: ControllerScope,
    private readonly plan: Plan,
    private readonly view: ControllerView,
    private readonly partitions: ReadonlyMap<number, Partition>,
  ) {}

  /** `nextRunMs` is the delay of the key's timer, if the run has set one. */
  note(live: LiveRun, report: RunReport, nextRunMs: number | undefined): void {
    if (report.effects.length + live.unwatched.length === 0) return;
    const { key, partition } = live;
    const uid = this.#uidOf(key);
    if (uid === undefined) return;
    const [effects, objects] = [keptEffects(report, live.startedAtMs), live.unwatched.toReversed()];
    const versions = objects.map(({ id, object }) => [id, object?.metadata.resourceVersion]);
    const { clock } = this.scope;
    const now = {
      calls: digestOf([uid, effects.map(callId), versions]),
      answers: digestOf(effects.map(({ ended }) => ended)),
    };
    const noted = this.#noted.get(partition) ?? new Map<string, Noted>();
    const last = noted.get(key);
    const soonAgain = last && (nextRunMs ?? Infinity) + clock.monotonicMs() - last.atMs < POLL_SAVE_MS;
    if (last?.calls === now.calls && (last.answers === now.answers || (soonAgain && live.writes === 0))) return;
    this.#noted.set(partition, noted.set(key, { ...now, atMs: clock.monotonicMs() }));

    const memo: Memo = { v: FORMAT, key, uid, cluster: this.plan.cluster, effects, objects };
    if (this.#unsaved.size === 0)
      this.scope.spawn(clock.pause(SAVE_AFTER_MS, this.scope.signal).then(() => this.saved()));
    this.#unsaved.set(key, mergeMemos(memo, this.#unsaved.get(key)));
  }

  /** Resolves once all that has been noted is stored. */
  saved(): Promise<void> {
    if (this.#unsaved.size === 0) return this.#saving;
    const memos = [...this.#unsaved.values()];
    this.#unsaved = new Map();
    return (this.#saving = this.#saving.then(async () => {
      for (let at = 0; at < memos.length && !this.scope.signal.aborted; at += AT_ONCE)
        await Promise.all(memos.slice(at, at + AT_ONCE).map((memo) => this.#save(memo)));
    }));
  }

  /** Now and then, removes the memos of this worker's keys whose objects are gone. */
  async keepSweeping(): Promise<void> {
    const { bus, clock, signal } = this.scope;
    await clock.pause(FIRST_SWEEP_MS, signal);
    for (; !signal.aborted; await clock.pause(SWEEP_EVERY_MS, signal)) {
      for await (const batch of bus.state.scan({ filter: subjects.memos(this.plan.name), headersOnly: true })) {
        for (const { subject, seq } of batch) {
          const key = keyIn(subject.slice(subject.indexOf(".") + 1)) ?? (await this.#read(subject)).memo?.key;
          const partition = key === undefined ? undefined : this.partitions.get(partitionOf(key));
          if (key === undefined || partition?.keys.phase !== "active" || !this.view.listed || this.#uidOf(key))
            continue;
          this.#noted.get(partition)?.delete(key);
          await bus.state.remove(seq);
        }
      }
    }
  }

  #uidOf(key: string): string | undefined {
    return this.view.caches.get(primaryFor(this.plan, key).source.id)?.store.get(key)?.object.metadata.uid;
  }

  async #read(subject: string): Promise<{ memo?: Memo; seq: number }> {
    const { state } = this.scope.bus;
    const message = await state.last(subject);
    return {
      memo: (message && (await decodeOrSetAside(state, message, memoSchema))) ?? undefined,
      seq: message?.seq ?? 0,
    };
  }

  /** Whoever wins a race has the key's partition, and so the later run. */
  async #save(memo: Memo): Promise<void> {
    const subject = subjects.memo(this.plan.name, memo.key);
    const { memo: stored, seq } = await this.#read(subject);
    const options = { expect: seq, encrypt: this.plan.sensitive };
    await this.scope.bus.state.publish(subject, mergeMemos(memo, stored), options).catch(ignoreLostRace);
  }
}
