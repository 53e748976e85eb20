import { statusIn, stateName, type ShardState } from "../../protocol/roster.js";
import { remoteOf } from "../../protocol/shard.js";
import { describeSource, type Source } from "../../protocol/source.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Plan } from "../controller/plan.js";

/** What a roster's entry means for one controller. */
export interface Standing {
  readonly name: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly incarnation: string | undefined;
  /** Every declared input is whole there, though it may be out of date. */
  readonly listed: boolean;
  /** Why it is not ready, if it is not. */
  readonly reason: string | undefined;
  /** The optional sources whose kinds it lacks. */
  readonly absent: readonly string[];
  readonly shards: Readonly<Record<string, ShardState>>;
}

export const isWhole = ({ state }: ShardState): boolean => state === "current" || state === "stale";

export const UNLISTED: ShardState = { state: "unlisted" };

export const isOn = (roster: Source, { cluster, across }: Source): boolean =>
  cluster === roster.cluster && across === roster.across;

/** The roster that vouches for this source's shards. */
export function rosterFor({ rosters }: Plan, source: Source): Source | undefined {
  return rosters.find((one) => isOn(one, source));
}

/** The roster of a fleet, or of another cluster. */
export function rosterNamed({ rosters }: Plan, remote: string | undefined): Source | undefined {
  return remote === undefined ? undefined : rosters.find((one) => remoteOf(one) === remote);
}

export function lackOf(source: Source, name: string, { state, problem }: ShardState): string {
  const what = describeSource({ ...source, cluster: "default", shard: name });
  if (state === "absent") return `It does not serve ${source.kind} in ${source.apiVersion}. Install its CRD.`;
  return problem ?? (state === "stale" ? `The watch of ${what} is not open.` : `Its ${what} are not listed yet.`);
}

function judge({ inputs, optional }: Plan, roster: Source, entry: KubeObject): Standing {
  const { name, labels = {} } = entry.metadata;
  const { incarnation, problem, shards } = statusIn(entry);
  const states = inputs
    .filter(({ source }) => isOn(roster, source))
    .map(({ source }) => ({ source, shard: shards[stateName(source, name)] ?? UNLISTED }));
  const absent = states.filter(({ source, shard }) => shard.state === "absent" && optional.includes(source.id));
  const needed = states.filter((one) => !absent.includes(one));
  const lacking = needed.find(({ shard }) => shard.state !== "current");
  const reason =
    problem ??
    (lacking ? lackOf(lacking.source, name, lacking.shard) : incarnation ? undefined : "It has not answered yet.");
  const listed = needed.every(({ shard }) => isWhole(shard));
  return { name, labels, incarnation, listed, reason, absent: absent.map(({ source }) => source.id), shards };
}

const judged = new WeakMap<Source, WeakMap<KubeObject, Standing>>();

/** `roster` is one of the plan's own. */
export function standingOf(plan: Plan, roster: Source, entry: KubeObject): Standing {
  const known = judged.get(roster) ?? new WeakMap<KubeObject, Standing>();
  const standing = known.get(entry) ?? judge(plan, roster, entry);
  judged.set(roster, known.set(entry, standing));
  return standing;
}
