import { allOf, defineController, kinds } from "../../sdk/index.js";
import { MADE_BY_FLOW } from "./flow.js";
import { reconcile } from "./reconcile.js";
import { settings } from "./settings.js";
import { Shoot } from "./shoot.js";
import { createdOrNewGeneration, onOurSeed, schedule } from "./trigger.js";

export default defineController({
  name: "shoot-schedule",
  settings,
  for: { kind: Shoot, when: allOf(onOurSeed, createdOrNewGeneration), handler: schedule },
  reads: [{ kind: kinds.ConfigMap, labels: MADE_BY_FLOW }],
  writes: [{ kind: Shoot, verbs: ["patch"], subresources: ["status"] }, kinds.ConfigMap],
  events: { source: "shoot-controller" },
  concurrency: 20,
  timeout: "2h",
  reconcile,
});
