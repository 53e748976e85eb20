interface Cut {
  readonly file: string;
  /** It occurs once in the file. */
  readonly text: string;
  readonly broken: string;
}

/** A piece of the product that some guarantee rests on, and how to take it out. */
export interface Guard {
  readonly name: string;
  /** At most one for each file. */
  readonly cuts: readonly Cut[];
}

const guard = (name: string, file: string, text: string, broken = ""): Guard => ({
  name,
  cuts: [{ file, text, broken }],
});
const PARTITIONS = "services/reconciler/partitions";

/** `npm run sim:guards` breaks each in turn, to show that the simulator notices. A new guard belongs here. */
export const GUARDS: readonly Guard[] = [
  guard("version-guard", "services/writer/requests.ts", "metadata), uid, resourceVersion }", "metadata), uid }"),
  guard("lease-check", "services/writer/decision-taker.ts", "!this.#fence.holds(batch, decision)", "false"),
  guard("watcher-compare-and-set", "services/watcher/source-publisher.ts", "      expect,\n"),
  guard("wait-for-predecessor", `${PARTITIONS}/decision-recovery.ts`, "open.partition.keys.block(open.key);"),
  guard("overlay", "services/reconciler/decision-channel.ts", "partition.overlays.add(result, seq);"),
  {
    name: "whole-view",
    // Either of the two keeps a starting worker off a partial list.
    cuts: [
      { file: "libs/core/view/source-cache.ts", text: "return marker?.listed === true &&", broken: "return true ||" },
      { file: "services/reconciler/feeds/controller-view.ts", text: "starting ? those", broken: "false ? those" },
    ],
  },
  guard("due-time", `${PARTITIONS}/timer-store.ts`, "if (remainingMs <= 0)", "if (remainingMs <= 50)"),
  guard(
    "stored-attempt",
    `${PARTITIONS}/timer-store.ts`,
    "restoreTimer(timer);",
    "restoreTimer({ ...timer, attempt: 0 });",
  ),
  guard(
    "unfinished-keys",
    `${PARTITIONS}/takeover.ts`,
    "if (checkpoint) partition.keys.restore",
    "if (false) partition.keys.restore",
  ),
  guard("missed-events", `${PARTITIONS}/takeover.ts`, "if (!event) continue;", "continue;"),
  guard("backlog-cursor", `${PARTITIONS}/takeover.ts`, "if (resuming.size > 0) resume", "if (false) resume"),
  guard("resume-from-checkpoint", `${PARTITIONS}/takeover.ts`, "|| !intact)", "|| true)"),
  guard(
    "lost-data",
    "libs/runtime/membership/generation.ts",
    "memory !== undefined && (await hasGoneBack(bus, memory))",
    "false",
  ),
  guard("quarantine", `${PARTITIONS}/takeover.ts`, "previous.revision === revision ? culprits : []", "[] as never[]"),
  guard(
    "quarantine-holds",
    "libs/core/keys/key-machine.ts",
    "activity: IDLE, timer: timerAfterCrash",
    "timer: timerAfterCrash",
  ),
  guard("probation", `${PARTITIONS}/rollout.ts`, "probation?.isPassed(scope.clock.monotonicMs()) ?? true", "true"),
  guard("recorded-overlay", "services/reconciler/live-run.ts", "overlay: this.#overlayRefs,", "overlay: [],"),
  guard(
    "event-behind-garbage",
    "services/watcher/source-publisher.ts",
    "if (hidden) this.#note",
    "if (false) this.#note",
  ),
];
