import { followLiveState } from "../../../libs/inspect/status/live-view.js";
import { withBus } from "../bus-faults.js";
import type { DrillKind } from "../schedule.js";
import type { Violation } from "../violation.js";
import * as controllers from "./controllers.js";
import { Broken, Drill, type DrillOptions } from "./drill.js";
import * as keys from "./keys.js";
import * as rollouts from "./rollouts.js";
import { upgrade } from "./upgrade.js";

const DRILLS: Record<DrillKind, (drill: Drill) => Promise<void>> = {
  "keys-compute": keys.computingKeys,
  "slow-filter": keys.slowFilter,
  "key-exits": keys.fatalKey("exit"),
  "key-spins": keys.fatalKey("spin"),
  "key-exhausts": keys.fatalKey("exhaust"),
  "key-kills": keys.fatalKey("kill"),
  "key-polls": keys.pollingKey,
  "short-pauses": keys.shortPauses,
  "long-effects": keys.longEffects,
  "sealed-timer": controllers.undecryptableTimer,
  "sealed-decision": controllers.undecryptableDecision,
  "cluster-unreachable": controllers.unreachableCluster,
  "crd-missing": controllers.missingCrd,
  "mass-deletion": controllers.massDeletion,
  "large-objects": controllers.largeObjects,
  "bad-revision": rollouts.badRevision,
  "ordered-deploys": rollouts.orderedDeploys,
  "selector-rollback": rollouts.selectorRollback,
  upgrade,
};

/** Gives the violation that ended the drill, if one did. The fault may then still be there. */
export function playDrill(kind: DrillKind, options: Omit<DrillOptions, "bus" | "view">): Promise<Violation[]> {
  return withBus(options.stack, async (bus) => {
    try {
      await DRILLS[kind](new Drill({ ...options, bus, view: await followLiveState(bus) }));
      return [];
    } catch (error) {
      if (error instanceof Broken) return [{ rule: error.rule, detail: `${kind}: ${error.message}` }];
      throw error;
    }
  });
}
