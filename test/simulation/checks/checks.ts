import type { StoredMessage } from "../../../libs/bus/memory/stored-stream.js";
import { SUMMARY_HEADER } from "../../../libs/bus/message.js";
import type { Call } from "../../../libs/cluster/cluster.js";
import type { ClusterChange } from "../../../libs/cluster/memory/memory-api-server.js";
import type { DecisionBatch } from "../../../libs/protocol/decision.js";
import { parseSummary } from "../../../libs/protocol/event.js";
import { keyOf } from "../../../libs/protocol/key.js";
import type { ResultBatch } from "../../../libs/protocol/result.js";
import type { Member, PartitionLeases } from "../../../libs/protocol/state.js";
import { shardInSubject, subjects, type StreamName } from "../../../libs/protocol/subjects.js";
import type { Timer } from "../../../libs/protocol/timer.js";
import type { KubeObject } from "../../../libs/sdk/object.js";
import { HistoryCheck } from "../../chaos/history-check.js";
import { ANCHORS } from "../editor.js";
import type { FaultListener } from "../faults.js";
import { FleetCheck } from "../fleet/check.js";
import type { Probe } from "../world/controllers.js";
import type { SimProcess } from "../world/process.js";
import type { Moment, Observer, World } from "../world/world.js";
import { BusView, type Guarantee, type Report } from "./bus-view.js";
import { DecisionCheck } from "./decisions.js";
import { IsolationCheck } from "./isolation.js";
import { TimerCheck } from "./timers.js";

export interface Violation {
  readonly guarantee: Guarantee;
  readonly rule: string;
  readonly detail: string;
}

/** Checks the guarantees that hold at every moment, as things happen. `rest.ts` has those that hold in the end. */
export class Checks implements Observer, FaultListener {
  /** The first one ends the run. */
  violation: Violation | undefined;
  readonly counts = { writes: 0, widgetRuns: 0 };
  /** Told of each moment that a fault can wait for, with the process that is at work. */
  onMoment: (moment: Moment, pid: number | undefined) => void = () => undefined;
  /** Told of each run of a key with a script. */
  onScript: (key: string, pid: number) => void = () => undefined;
  readonly bus: BusView;
  readonly timers: TimerCheck;
  readonly fleet: FleetCheck;
  /** The furthest that any two clocks have been apart. A timer is judged by the clock of whoever holds it. */
  clockSlackMs = 0;
  readonly #decisions: DecisionCheck;
  readonly #isolation: IsolationCheck;
  readonly #history: HistoryCheck;
  readonly #deleted = new Set<string>();
  /** By subject in EVENTS, and cluster. */
  readonly #versions = new Map<string, number>();
  #foreign = false;

  constructor(private readonly world: () => World) {
    this.bus = new BusView(world);
    this.timers = new TimerCheck(this.bus, this.report);
    this.#decisions = new DecisionCheck(this.bus, this.report);
    this.fleet = new FleetCheck(world, this.bus, this.#decisions, this.report);
    this.#isolation = new IsolationCheck(world, this.bus, this.report);
    this.#history = new HistoryCheck({
      clockSlackMs: () => this.clockSlackMs,
      mustKnowOf: (child, sibling) => this.#decisions.sameEra(child, sibling),
    });
  }

  readonly report: Report = (guarantee, rule, detail) => {
    if (this.violation) return;
    this.violation = { guarantee, rule, detail };
    this.world().note(`${guarantee} is broken, ${rule}: ${detail}`);
  };

  probeFor(process: SimProcess): Probe {
    return {
      widgetRan: (widget, children, anchors) => {
        const key = keyOf(widget.metadata);
        this.counts.widgetRuns++;
        this.onMoment("run", process.pid);
        // What a deposed worker sees does not matter, since it can commit nothing.
        if (process.dead || this.bus.leaseOf("widget", key).pid !== process.pid) return;
        if (anchors !== ANCHORS)
          this.report("G9", "partial view", `${key} saw ${anchors} of ${ANCHORS} objects on ${process.name}`);
        const release = this.world().instances.find((one) => one.process.pid === process.pid)?.release;
        this.#decisions.ran(key, `r${release}`, [widget, ...children], this.#deleted);
      },
      scriptRan: (key, attempt, fails) => {
        const pid = process.dead ? -1 : process.pid;
        this.timers.scriptRan(key, attempt, pid, fails);
        if (this.bus.leaseOf("alarm", key).pid === pid) this.#isolation.ran(key, process.nowMs(), this.clockSlackMs);
        if (!process.dead) this.onScript(key, pid);
      },
    };
  }

  stored(message: StoredMessage): void {
    const [, , stream, group, subgroup] = message.subject.split(".") as [string, string, StreamName, string, string?];
    if (this.#foreign || group === "~chunk") return;
    const value = <T>(): T => this.bus.valueOf<T>(stream, message) as T;
    switch (stream) {
      case "events":
        return this.#checkOrder(message);
      case "decisions":
        if (message.subject.endsWith(".write"))
          this.onMoment(
            "decision",
            this.bus.last<Member>("state", subjects.member(value<DecisionBatch>().worker))?.pid,
          );
        this.#decisions.decided(value<DecisionBatch>());
        return this.timers.recorded(value<DecisionBatch>());
      case "results":
        return this.#decisions.answered(value<ResultBatch>());
      case "timers":
        return this.timers.timerStored(value<Timer>());
      case "state":
        if (group === "live" && subgroup === "partitions") this.timers.leasesChanged();
        if (message.subject.endsWith(subjects.partitionLeases("widget")))
          this.#isolation.leased(value<PartitionLeases>());
    }
  }

  changed(change: ClusterChange): void {
    const { type, object } = change;
    this.fleet.hubChanged(change);
    if (type === "delete") this.#deleted.add(object.metadata.uid);
    this.#history.see({ type: type === "delete" ? "deleted" : "present", object });
    const [found] = this.#history.violations;
    if (found) this.report(found.rule === "timer early" ? "G5" : "G4", found.rule, found.detail);
  }

  wrote({ pid }: SimProcess, { verb, body }: Call): void {
    if (verb === "create") this.#decisions.creating((body as KubeObject).metadata.name);
    this.counts.writes++;
    this.onMoment("write", pid);
  }

  broke(detail: string): void {
    this.report("G1", "unexpected failure", detail);
  }

  busLostData(older: boolean): void {
    this.bus.lostData(older);
    this.#versions.clear();
    this.#isolation.busLostData();
    this.timers.leasesChanged();
  }

  blamed(key: string): void {
    this.#isolation.blamed(key);
  }

  disturbed(change: 1 | -1): void {
    this.#isolation.disturbed(change);
  }

  clockSkewed(byMs: number): void {
    this.clockSlackMs = Math.max(this.clockSlackMs, 2 * Math.abs(byMs));
  }

  foreign(publish: () => void): void {
    this.#foreign = true;
    publish();
    this.#foreign = false;
  }

  #checkOrder({ subject, headers }: StoredMessage): void {
    const summary = parseSummary(headers?.[SUMMARY_HEADER]);
    if (!summary || summary.type === "marker") return;
    // The UIDs of the clusters in memory end alike within a cluster. Another's versions cannot be compared.
    const id = `${subject} ${summary.uid.slice(-12)}`;
    // A cluster that leaves has its objects removed from the log, and they come back unchanged when it returns.
    if (summary.type === "delete" && shardInSubject(subject.split(".").slice(3).join(".")))
      return void this.#versions.delete(id);
    const [version, before = 0] = [Number(summary.resourceVersion), this.#versions.get(id)];
    if (version < before)
      this.report("G4", "old state after a newer one", `${subject} got version ${version} after ${before}`);
    this.#versions.set(id, version);
  }
}
