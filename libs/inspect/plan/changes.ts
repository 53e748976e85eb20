// What a rehearsal did to the objects, as diffs in groups.
import { APPLIED_ANNOTATION } from "../../core/writes/applied.js";
import { keyOf, parseKey } from "../../protocol/key.js";
import { fieldOf, jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { diffObjects, type FieldChange } from "../history/diff.js";
import { concealedIn, NOTHING_CONCEALED, type Concealed } from "../history/mask.js";
import { generalised, groupsOf } from "./alike.js";
import type { Rehearsal, Touched } from "./rehearsal.js";
import { ACTIONS, type Action, type ChangeGroup, type PlannedObject } from "./report.js";

interface Change {
  readonly head: Omit<ChangeGroup, "objects">;
  readonly object: Omit<PlannedObject, "variant">;
}

const specOf = (object: KubeObject | undefined, ...path: string[]): unknown =>
  ["spec", ...path].reduce<unknown>(fieldOf, object);

function restartsPods({ object, before, after }: Touched): boolean {
  return (
    object.apiVersion === "apps/v1" &&
    ["Deployment", "StatefulSet", "DaemonSet"].includes(object.kind) &&
    specOf(before, "template") !== undefined &&
    specOf(after, "updateStrategy", "type") !== "OnDelete" &&
    !jsonEqual(specOf(before, "template"), specOf(after, "template"))
  );
}

function actionOf({ before, after, doubt }: Touched): Action {
  if (!before) return doubt === undefined ? "create" : "write";
  if (!after || after.metadata.deletionTimestamp !== before.metadata.deletionTimestamp) return "delete";
  if (after.metadata.uid !== before.metadata.uid) return "replace";
  return doubt === undefined ? "update" : "write";
}

function concealedFor({ by }: Touched): Concealed {
  const sensitive = [...by.values()].filter(({ worker }) => worker.plan.sensitive);
  if (sensitive.length === 0) return NOTHING_CONCEALED;
  return concealedIn(true, ...sensitive.map(({ worker, key }) => worker.outcomes.get(key)?.hidden));
}

/** Without what the plan itself makes up: times, and the UIDs of new objects. */
function endOf(touched: Touched | undefined): string | undefined {
  const { before, after } = touched ?? {};
  const state = after && {
    ...after,
    metadata: { ...after.metadata, resourceVersion: undefined, generation: undefined },
  };
  return touched && `${actionOf(touched)} ${generalised(JSON.stringify([before?.metadata.name, state]), [])}`;
}

function changeOf(touched: Touched, inBase: Touched | undefined): Change | undefined {
  const { cluster, object, before, after, doubt, collected, later } = touched;
  const [first] = touched.by.values();
  if (!first) return undefined;
  const action = actionOf(touched);
  const fields = after && action !== "delete" ? diffObjects(before, after, undefined, concealedFor(touched)) : [];
  const { name, namespace } = object.metadata;
  return {
    head: {
      action,
      cluster,
      apiVersion: object.apiVersion,
      kind: object.kind,
      controller: first.worker.plan.name,
      ...((action === "update" || action === "write") && restartsPods(touched) && { restartsPods: true }),
      ...(collected && { collected }),
      ...(((!before && !after) || (action === "update" && fields.length === 0)) && { undone: true }),
      ...(later && { later }),
      ...(inBase && endOf(inBase) === endOf(touched) && { alsoByBase: true }),
      ...(doubt !== undefined && { doubt }),
    },
    object: { name, namespace, key: first.key, fields },
  };
}

const isDigest = ({ field }: FieldChange): boolean => field.includes(APPLIED_ANNOTATION);

function likeness({ object: { name, namespace, key, fields } }: Change, part: (field: FieldChange) => unknown): string {
  const told = fields.map((one) => (isDigest(one) ? one.field : part(one)));
  return generalised(JSON.stringify(told), [name, namespace, parseKey(key).name]);
}

/** Deletions first. `base` is the rehearsal of the old code. */
export function changesIn(rehearsal: Rehearsal, base: Rehearsal | undefined): ChangeGroup[] {
  const changes = [...rehearsal.touched].flatMap(([id, touched]) => changeOf(touched, base?.touched.get(id)) ?? []);
  changes.sort((a, b) => (keyOf(a.object) < keyOf(b.object) ? -1 : 1));
  const shapeOf = ({ field, before, after }: FieldChange): unknown => [
    field,
    before === undefined,
    after === undefined,
  ];
  return groupsOf(changes, (change) => JSON.stringify(change.head) + likeness(change, shapeOf))
    .map((group) => ({
      ...group[0].head,
      objects: groupsOf(group, (change) => likeness(change, ({ before, after }) => [before, after])).flatMap(
        (alike, variant) => alike.map(({ object }) => ({ ...object, variant })),
      ),
    }))
    .sort((a, b) => ACTIONS.indexOf(a.action) - ACTIONS.indexOf(b.action));
}
