// Which keys an event concerns. Declared inputs have the controller's triggers; rosters and families have the topics
// of the keys' last runs.
import { keyOf, parseKey } from "../../protocol/key.js";
import { isRoster, stateName } from "../../protocol/roster.js";
import { isSharded, remoteOf, shardOf, storedKey } from "../../protocol/shard.js";
import { distinctSources, type Source } from "../../protocol/source.js";
import { jsonEqual } from "../../sdk/merge-patch.js";
import type { WatchEvent } from "../../sdk/predicate.js";
import { describeError } from "../controller/errors.js";
import type { Family } from "../controller/family.js";
import { isPrimary, type Plan } from "../controller/plan.js";
import { redactFor } from "../run/redact.js";
import { shardView } from "../view/shard-view.js";
import { isOn, isWhole, rosterFor, standingOf, UNLISTED, type Standing } from "../view/standing.js";
import { topics } from "../view/topics.js";
import { freeze } from "../view/typed.js";
import { ownerUidOf } from "../writes/remote-owner.js";
import type { KeyMachine } from "./key-machine.js";
import type { Needs } from "./needs.js";
import { consultTriggers, ownerKey, type Request, type Routing, type TriggerHost } from "./triggers.js";

export interface RoutingHost extends TriggerHost {
  partitions(): Iterable<{ readonly needs: Needs; readonly keys: Pick<KeyMachine, "timers"> }>;
}

const NOTHING: Routing = { requests: [], dropped: [] };

const now = (key: string): Request => ({ type: "now", key });

function dependents(host: RoutingHost, changed: readonly string[]): Request[] {
  return [...host.partitions()].flatMap(({ needs }) => needs.keysFor(changed)).map(now);
}

function standingIn(plan: Plan, host: RoutingHost, source: Source, cluster: string | undefined): Standing | undefined {
  const roster = rosterFor(plan, source);
  const entry = roster && host.view(roster, "").get(cluster ?? source.cluster);
  return entry && standingOf(plan, roster, entry.object);
}

function changedTopics(
  { families }: Plan,
  roster: Source,
  name: string,
  states: readonly (Standing | undefined)[],
): string[] {
  const differ = (part: (standing: Standing) => unknown): boolean => {
    const [before, after] = states.map((one) => one && part(one));
    return !jsonEqual(before, after);
  };
  const names = new Set(states.flatMap((one) => Object.keys(one?.shards ?? {})));
  const shards = families.flatMap(({ source }) =>
    [...names].flatMap((one) => {
      const prefix = stateName(source, "");
      const usability = ({ shards: { [one]: shard = UNLISTED } }: Standing): unknown => isWhole(shard) || shard;
      return one.startsWith(prefix) && differ(usability) ? topics.shard(source, one.slice(prefix.length)) : [];
    }),
  );
  const hasChanged = remoteOf(roster) !== undefined && differ(({ shards: _, ...shown }) => shown);
  return hasChanged ? [topics.fleet(roster), topics.cluster(name), ...shards] : shards;
}

/** A cluster's events count only while it is listed, so when it becomes so, all its objects arrive as creates. */
function presentCluster(plan: Plan, host: RoutingHost, roster: Source, name: string, runAll: boolean): Request[] {
  const triggering = plan.inputs.filter(({ source, role }) => role !== "reads" && isOn(roster, source));
  return distinctSources(triggering.map(({ source }) => source)).flatMap((source) => {
    const view = shardView(host.view(source, ""), source, name);
    return [...view.keys()].flatMap((key) => {
      const object = view.get(key)?.object;
      if (runAll && isPrimary(plan, source.id)) return now(key);
      return object ? consultTriggers(plan, host, source.id, { type: "create", object }).requests : [];
    });
  });
}

function routeRoster(plan: Plan, host: RoutingHost, roster: Source, event: WatchEvent): Request[] {
  const { name } = event.object.metadata;
  const earlier = event.type === "update" ? event.old : event.type === "delete" ? event.object : undefined;
  const before = earlier && standingOf(plan, roster, earlier);
  const after = event.type === "delete" ? undefined : standingOf(plan, roster, event.object);
  const requests = dependents(host, changedTopics(plan, roster, name, [before, after]));
  if (!after) {
    // Their runs do nothing, and so remove the timers.
    const timers = isOn(roster, plan.primary.source) ? [...host.partitions()].flatMap(({ keys }) => keys.timers()) : [];
    return [...requests, ...timers.flatMap(({ key }) => (parseKey(key).cluster === name ? now(key) : []))];
  }
  const hasTurned = before?.listed === true && !jsonEqual(before.absent, after.absent);
  const isNew = !before?.listed || before.incarnation !== after.incarnation;
  const isStillListed = standingIn(plan, host, roster, name)?.listed;
  const presents = after.listed && isStillListed && (isNew || hasTurned);
  return presents ? [...requests, ...presentCluster(plan, host, roster, name, hasTurned)] : requests;
}

function passes(plan: Plan, host: RoutingHost, { when }: Family, event: WatchEvent): boolean {
  try {
    return when?.(freeze(event), plan.settings) ?? true;
  } catch (error) {
    const message = redactFor([event.object, "old" in event && event.old], describeError(error));
    const fields = { kind: event.object.kind, object: keyOf(event.object.metadata) };
    host.log.error(fields, `A trigger in \`families\` failed: ${message}`);
    return true;
  }
}

function routeFamily(plan: Plan, host: RoutingHost, source: Source, event: WatchEvent): Routing {
  const { object } = event;
  const shard = shardOf(source, object);
  if (!isWhole(standingIn(plan, host, source, object.metadata.cluster)?.shards[stateName(source, shard)] ?? UNLISTED))
    return NOTHING;
  const families = plan.families.filter((family) => family.source.id === source.id);
  if (!families.some((family) => passes(plan, host, family, event)))
    return { requests: [], dropped: ["families.when"] };
  const states = event.type === "update" ? [event.old, object] : [object];
  const changed = [
    topics.object(source, storedKey(source, object, object.metadata)),
    topics.list(source, shard),
    topics.list(source, shard, object.metadata.namespace),
    ...states.flatMap((one) => ownerUidOf(one) ?? []).map(topics.children),
  ];
  const writes = families.some(({ verbs }) => verbs.length > 0);
  const owners = writes ? states.flatMap((one) => ownerKey(plan, one) ?? []) : [];
  return { requests: [...dependents(host, changed), ...owners.map(now)], dropped: [] };
}

/** Whether this source's events can queue a key. */
export function triggers({ inputs, families, rosters }: Plan, sourceId: string): boolean {
  const others = [...inputs.filter(({ role }) => role !== "reads"), ...families].map(({ source }) => source);
  return [...others, ...rosters].some(({ id }) => id === sourceId);
}

/** The keys that one event of one source concerns. It never throws. */
export function route(plan: Plan, host: RoutingHost, sourceId: string, event: WatchEvent): Routing {
  const source = plan.rosters.length > 0 ? plan.sources.find(({ id }) => id === sourceId) : undefined;
  if (source && isRoster(source)) return { requests: routeRoster(plan, host, source, event), dropped: [] };
  if (source?.groups) return routeFamily(plan, host, source, event);
  if (source && event.type === "delete" && isPrimary(plan, sourceId))
    for (const { needs } of host.partitions()) needs.forget(keyOf(event.object.metadata));
  if (source && isSharded(source)) {
    const standing = standingIn(plan, host, source, event.object.metadata.cluster);
    const counts = event.type === "delete" ? standing !== undefined || !isPrimary(plan, sourceId) : standing?.listed;
    if (!counts) return NOTHING;
  }
  return consultTriggers(plan, host, sourceId, event);
}
