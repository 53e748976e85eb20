import { kinds } from "kube-reckon";
import { expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { Run } from "../../../libs/core/run/run.js";
import { Overlays } from "../../../libs/core/view/overlays.js";
import { SourceCache } from "../../../libs/core/view/source-cache.js";
import { configMap, controllerWith } from "./fixtures.js";

const [key, id] = ["default/a", "v1 ConfigMap default/a"];
const version = (uid, resourceVersion) => configMap("a", { uid, resourceVersion });

/** The UID that a run sees, after these responses to its key's writes, while the log shows `logged`. */
async function uidSeen(logged, ...responses) {
  let seen;
  const plan = planController(
    controllerWith({ for: kinds.ConfigMap, reconcile: ({ metadata }) => void (seen = metadata.uid) }),
  );
  const cache = new SourceCache();
  cache.apply({ type: "create", object: logged }, 1);
  const overlays = new Overlays(plan, new Map([[plan.primary.source.id, cache]]));
  for (const [seq, saw] of responses.entries())
    overlays.add(
      { key, run: "r", part: seq, status: "applied", writes: [{ status: "applied", saw: { id, ...saw } }] },
      seq + 1,
    );
  overlays.prune(key);
  const overlay = overlays.of(key).map(({ observed }) => observed);
  const { outcome } = await new Run(plan, {
    key,
    attempt: 0,
    seed: 1,
    startedAtMs: 0,
    overlay,
    view: () => cache.store,
  }).start().report;
  expect(outcome).toEqual({ type: "done" });
  return seen;
}

test("deleting an object also hides an earlier one of its name that the log still shows, and no later one", async () => {
  const responses = [{ goneUid: "first" }, { object: version("second", "20") }, { goneUid: "second" }];
  expect(await uidSeen(version("first", "10"), ...responses.slice(0, 2))).toBe("second");
  expect(await uidSeen(version("first", "10"), ...responses)).toBeUndefined();
  expect(await uidSeen(version("third", "30"), ...responses)).toBe("third");
});
