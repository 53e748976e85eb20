import {
  defineController,
  generationChanged,
  kinds,
  mergePatchBetween,
  type Draft,
  type ObjectKey,
  type Reader,
} from "../../sdk/index.js";
import { findDeployment, imageOf, isCandidate, trackedDeployment, type Deployment } from "./deployment.js";
import { loop, type WorkingCopy } from "./functions.js";
import { Registry, trackedName } from "./registry.js";
import { pullPolicyOf, settings } from "./settings.js";
import { statusOf } from "./status.js";

/** An adopted Deployment has no owner reference, so only a registry's status leads back from it. */
function registriesTracking(deployment: Deployment, reader: Reader): ObjectKey[] {
  const { name, namespace, labels } = deployment.metadata;
  const tracking = reader.list(Registry, { namespace, index: { deployment: name } });
  // A change can arrive before the status that records the adoption does, and would then be missed.
  const named = labels?.app ? reader.get(Registry, labels.app, namespace) : undefined;
  const adopting = named && isCandidate(deployment, named) && !trackedDeployment(named, reader) ? [named] : [];
  return [...tracking, ...adopting].map(({ metadata }) => metadata);
}

export default defineController({
  name: "registry-deployment",
  settings,
  for: { kind: Registry, when: generationChanged },
  owns: [{ kind: kinds.Deployment, indexes: { app: ({ metadata }) => metadata.labels?.app } }],
  watches: [{ kind: kinds.Deployment, map: registriesTracking }],
  reads: [{ kind: Registry, indexes: { deployment: trackedName } }],
  writes: [
    { kind: Registry, verbs: [], subresources: ["status"] },
    { kind: kinds.Deployment, verbs: ["create", "patch", "delete"], subresources: [] },
  ],
  events: false,

  reconcile(registry, ctx) {
    if (registry.metadata.deletionTimestamp !== undefined) return;
    const { settings, log } = ctx;
    if (settings.imagePullPolicy && !pullPolicyOf(settings)) {
      log.warn(`The imagePullPolicy "${settings.imagePullPolicy}" is ignored. Use Always, IfNotPresent or Never.`);
    }

    const found = findDeployment(registry, ctx);
    const copy: WorkingCopy = { registry, settings, observed: found };
    loop.run(copy, log);

    const wanted = copy.deployment as unknown as Draft<Deployment>;
    const patch = mergePatchBetween(found ?? {}, wanted);
    const hasImage = imageOf(registry, settings) !== undefined;
    const writes = found ? Object.keys(patch).length > 0 : hasImage;
    const status = statusOf(registry, { found, hasImage, writes }, ctx.now());
    ctx.patch(registry, { status: mergePatchBetween(registry.status ?? {}, status) }, { subresource: "status" });
    if (!writes) return;
    if (found) ctx.patch(found, patch);
    else ctx.create(kinds.Deployment, wanted, { owner: registry });
  },

  gone({ last }, ctx) {
    if (!last) return;
    const copy: WorkingCopy = { registry: last, settings: ctx.settings, observed: trackedDeployment(last, ctx) };
    loop.cleanup(copy, ctx.log);
    if (copy.released) ctx.delete(copy.released, { guard: false });
  },
});
