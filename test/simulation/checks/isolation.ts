import { keyOf, partitionOf } from "../../../libs/protocol/key.js";
import type { Checkpoint, PartitionLeases } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Timer } from "../../../libs/protocol/timer.js";
import type { Widget } from "../../chaos/kinds.js";
import type { World } from "../world/world.js";
import type { BusView, Report } from "./bus-view.js";

const QUARANTINE_MS = 30_000;
/** A fault's consequences, such as an eviction, can come this long after its end. */
const AFTERMATH_MS = 6000;

/** G11 and G12. Another fault can excuse a lapse, so some rules hold only while there is none. */
export class IsolationCheck {
  /** By key: when it last ended a thread. */
  readonly #blamedAtMs = new Map<string, number>();
  #disturbances = 0;
  #calmFromMs = 0;
  #leases: PartitionLeases | undefined;
  /** The keys of the Widgets that were in order when the rollout under way began. */
  #served = new Set<string>();

  constructor(
    private readonly world: () => World,
    private readonly bus: BusView,
    private readonly report: Report,
  ) {}

  disturbed(change: 1 | -1): void {
    this.#disturbances += change;
    this.#calmFromMs = this.world().scheduler.nowMs + AFTERMATH_MS;
  }

  blamed(key: string): void {
    this.#blamedAtMs.set(key, this.world().scheduler.nowMs);
  }

  /** A key with a script has begun a run under a valid lease. `nowMs` is by its worker's clock. */
  ran(key: string, nowMs: number, slackMs: number): void {
    const timer = this.bus.last<Timer>("timers", subjects.timer("alarm", key));
    if (timer?.quarantined && nowMs < (timer.dueAtMs ?? 0) - slackMs)
      this.report("G11", "quarantine broken", `${key} ran ${(timer.dueAtMs ?? 0) - nowMs} ms before its time`);
    const blamedAtMs = this.#blamedAtMs.get(key) ?? -Infinity;
    const wasCalm = this.#disturbances === 0 && this.#calmFromMs <= blamedAtMs;
    // Another key can end the successor before that has stored the quarantine.
    const others = [...this.#blamedAtMs].some(([other, atMs]) => other !== key && atMs > blamedAtMs - AFTERMATH_MS);
    if (wasCalm && !others && this.world().scheduler.nowMs - blamedAtMs < QUARANTINE_MS - slackMs)
      this.report("G11", "no quarantine", `${key} ended a worker, and ran again without a wait`);
  }

  /** An older store brings back an older share, which no worker has widened. */
  busLostData(): void {
    this.#leases = this.bus.last<PartitionLeases>("state", subjects.partitionLeases("widget"));
  }

  /** The Widgets' leases have changed. */
  leased(leases: PartitionLeases): void {
    const before = this.#leases;
    const { rollout, serving, partitions } = (this.#leases = leases);
    if (rollout && rollout.revision !== before?.rollout?.revision) this.#served = this.#widgetsInOrder(serving);
    const isBad = (revision: string | undefined): boolean => revision?.startsWith("r-") ?? false;
    const held = partitions.filter(({ revision }) => revision === rollout?.revision).length;
    const isProved =
      rollout?.share !== before?.rollout?.share &&
      rollout?.revision === before?.rollout?.revision &&
      (rollout?.share ?? 0) > 4;
    if (!isProved || !isBad(rollout?.revision) || this.#disturbances > 1) return;
    const failing = [...this.#served].find((key) => {
      const timer = this.bus.last<Timer>("timers", subjects.timer("widget", key));
      return timer?.brokeIn === rollout?.revision && partitions[partitionOf(key)]?.revision === rollout?.revision;
    });
    if (failing)
      this.report("G12", "bad revision widened", `${failing} fails, on ${held} partitions of ${rollout?.revision}`);
  }

  #widgetsInOrder(serving: string | undefined): Set<string> {
    const widgets = this.world()
      .apiServer.store.all()
      .filter(({ kind }) => kind === "Widget") as Widget[];
    const isRun = (key: string): boolean => {
      const checkpoint = this.bus.last<Checkpoint>("state", subjects.checkpoint("widget", partitionOf(key)));
      return checkpoint?.revision === serving && checkpoint?.unfinished.length === 0;
    };
    const inOrder = widgets.filter(({ status, metadata }) => `r${status?.release}` === serving && !metadata.labels);
    return new Set(inOrder.map(({ metadata }) => keyOf(metadata)).filter(isRun));
  }
}
