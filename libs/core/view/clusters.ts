import type { Read } from "../../protocol/decision.js";
import { addressIn, stateName } from "../../protocol/roster.js";
import { isKindName, remoteOf, shardName, type KindName } from "../../protocol/shard.js";
import type { Source } from "../../protocol/source.js";
import type { Target } from "../../protocol/write.js";
import type { FleetCluster } from "../../sdk/context.js";
import { defineKind, type Kind } from "../../sdk/kind.js";
import { isKind } from "../controller/definition.js";
import { UndeclaredError } from "../controller/errors.js";
import { familiesOf, type Family } from "../controller/family.js";
import { sameKind, type Input, type Plan } from "../controller/plan.js";
import type { ViewProvider } from "./reader.js";
import { isWhole, rosterFor, rosterNamed, standingOf, UNLISTED, type Standing } from "./standing.js";
import type { SourceView } from "./store.js";
import { topics } from "./topics.js";

export interface ClustersOptions {
  readonly plan: Plan;
  readonly view: ViewProvider;
  /** The cluster of the run's key, or of the trigger's object. */
  readonly near: string | undefined;
  /** False while what is read goes into no record. */
  readonly isRecorded?: () => boolean;
  readonly record?: (read: Read) => void;
  readonly need?: (topic: string) => void;
  /** Ends the run. A trigger has none, and finds nothing where a run would wait. */
  readonly putOff?: (reason: string) => never;
  /** Told of each kind of a family that is found to be served. */
  readonly onKind?: (family: Family, kind: Kind) => void;
}

type Declared = Pick<Input, "kind" | "remote">;

/** What one run or trigger knows of other clusters and of families. A `cluster` that is `undefined` is its own. */
export class Clusters {
  /** By roster: how often it was looked at, and its position in the record. */
  readonly #looks = new Map<string, { count: number; at: number }>();
  /** The rosters of which the whole is a topic already. */
  readonly #asked = new Set<Source>();

  constructor(private readonly options: ClustersOptions) {}

  /** `ctx.clusters`. */
  list(fleet: string): FleetCluster[] {
    const { plan } = this.options;
    const roster = rosterNamed(plan, fleet);
    if (roster)
      return this.all(roster).map(({ name, reason, labels }) => ({
        ...{ name, ready: reason === undefined },
        ...(reason !== undefined && { reason }),
        labels: { ...labels },
      }));
    throw new UndeclaredError(
      `${plan.name} did not declare the fleet ${JSON.stringify(fleet)}. Name it as the \`fleet\` of an input or a write.`,
    );
  }

  all(roster: Source): Standing[] {
    this.#asked.add(roster);
    this.options.need?.(topics.fleet(roster));
    const view = this.#look(roster);
    return [...view.keys()].sort().flatMap((name) => this.#in(view, roster, name) ?? []);
  }

  /** For `ctx.in`. Throws unless the name means exactly one cluster. */
  named(name: string): string | undefined {
    const { plan, need } = this.options;
    if (name === plan.cluster) return undefined;
    const remotes = plan.rosters.filter((roster) => remoteOf(roster) !== undefined);
    const having = remotes.filter((roster) => typeof name === "string" && this.standing(roster, name));
    const addresses = new Set(having.flatMap((roster) => addressIn(this.standing(roster, name)?.incarnation) ?? []));
    const names = (rosters: readonly Source[], word: string): string => rosters.map((one) => one.cluster).join(word);
    if (having.length > 0 && addresses.size <= 1) return name;
    if (typeof name === "string") need?.(topics.cluster(name));
    if (having.length > 0)
      throw new Error(`${names(having, " and ")} have different clusters named "${name}". Rename one's Secret.`);
    const fleets = remotes.filter(({ across }) => across === "fleet");
    const fix = "Name it as the `cluster` of an input or a write.";
    if (fleets.length > 0 && typeof name === "string")
      throw new Error(`There is no cluster "${name}" in the fleet ${names(fleets, " or ")}.`);
    throw new UndeclaredError(`${plan.name} did not declare the cluster ${JSON.stringify(name)}. ${fix}`);
  }

  /** Where a call without `ctx.in` goes: to the controller's own cluster if the kind is declared there, else nearby. */
  usualFor(type: KindName): string | undefined {
    const { plan, near } = this.options;
    if (near === undefined) return undefined;
    const isOwn = ({ remote }: Pick<Input, "remote">): boolean => remote === undefined;
    return this.#declarationsOf(plan, type).some(isOwn) ? undefined : near;
  }

  standing(roster: Source, name: string): Standing | undefined {
    const { near, need } = this.options;
    const standing = this.#in(this.#look(roster), roster, name);
    // The keys in a cluster would otherwise all run when it fails, with nothing that they could do about it.
    const matters = name !== near || standing?.reason !== undefined;
    if (matters && remoteOf(roster) !== undefined && !this.#asked.has(roster)) need?.(topics.cluster(name));
    return standing;
  }

  /** `undefined` if the declaration does not cover the cluster. */
  standingFor({ remote }: Pick<Input, "remote">, cluster: string): Standing | undefined {
    const roster = rosterNamed(this.options.plan, remote);
    return roster && this.standing(roster, cluster);
  }

  covers(declared: Pick<Input, "remote">, cluster: string | undefined): boolean {
    return cluster === undefined ? declared.remote === undefined : this.standingFor(declared, cluster) !== undefined;
  }

  /** Whether a declared input has objects to show in the cluster. With `wait`, a run is put off until that is known. */
  shows(input: Input, cluster: string, wait: boolean): boolean {
    const standing = this.standingFor(input, cluster);
    if (standing?.listed) return !standing.absent.includes(input.source.id);
    if (wait && standing) this.options.putOff?.(`Cluster "${cluster}" is not listed. ${standing.reason}`);
    return false;
  }

  /**
   * The inputs that the families give for a kind: none if the cluster does not serve it, and `undefined` if it is in no
   * family. It begins the watch, and puts the run off until that is listed.
   */
  inputsFor(type: KindName, cluster: string | undefined): Input[] | undefined {
    const { plan, need, putOff, onKind } = this.options;
    const families = familiesOf(plan.families, type).filter((family) => this.covers(family, cluster));
    if (families.length === 0) return undefined;
    const { apiVersion, kind: name } = type;
    if (!isKindName(type))
      throw new TypeError(`${JSON.stringify({ apiVersion, kind: name })} names no kind. Give both as in a manifest.`);
    for (const { source } of families) need?.(topics.shard(source, shardName(source, cluster, type)));
    return families.flatMap((family): Input[] => {
      const { source } = family;
      const roster = rosterFor(plan, source);
      const { shards = {}, reason } = (roster && this.standing(roster, cluster ?? plan.cluster)) ?? {};
      const shard = shards[stateName(source, shardName(source, cluster, type))] ?? UNLISTED;
      if (shard.state === "absent") return [];
      if (!isWhole(shard) || !shard.kind) {
        const what = `${name} in ${apiVersion} is not listed${cluster === undefined ? "" : ` in "${cluster}"`}.`;
        putOff?.([what, shard.problem ?? reason].filter(Boolean).join(" "));
        return [];
      }
      const kind = isKind(type) ? type : defineKind({ apiVersion, kind: name, ...shard.kind, external: true });
      onKind?.(family, kind);
      return [{ ...family, kind }];
    });
  }

  /** Adds to a target in another cluster how a writer gets there. `among` are the declarations that could allow it. */
  locate<T extends Target>(target: T, among: readonly Declared[]): T {
    const { cluster } = target;
    if (cluster === undefined) return target;
    const any = this.options.plan.rosters.map((roster) => ({ remote: remoteOf(roster) }));
    for (const declared of [...among.filter(({ kind }) => sameKind(kind, target)), ...any]) {
      const standing = this.standingFor(declared, cluster);
      const incarnation = standing?.reason === undefined ? standing?.incarnation : undefined;
      if (standing) return { ...target, remote: declared.remote, ...(incarnation !== undefined && { incarnation }) };
    }
    throw new Error(`The cluster "${cluster}" of ${target.kind} ${target.name} is in none of the controller's fleets.`);
  }

  #declarationsOf({ inputs, grants, fetches, families }: Plan, type: KindName): Pick<Input, "remote">[] {
    return [
      ...[...inputs, ...grants, ...fetches].filter(({ kind }) => sameKind(kind, type)),
      ...familiesOf(families, type),
    ];
  }

  #in(view: SourceView, roster: Source, name: string): Standing | undefined {
    const entry = view.get(name);
    return entry && standingOf(this.options.plan, roster, entry.object);
  }

  /** A run over a large fleet looks hundreds of times, so a look is recorded only if the roster has moved on. */
  #look(roster: Source): SourceView {
    const { view: provider, record, isRecorded } = this.options;
    if (!isRecorded?.()) return provider(roster, "list {}", true);
    const looks = this.#looks.get(roster.id) ?? { count: 0, at: -1 };
    this.#looks.set(roster.id, looks);
    const what = looks.count++ === 0 ? "list {}" : `list {"look":${looks.count}}`;
    const view = provider(roster, what);
    if (view.position !== looks.at)
      record?.({ source: roster.id, what, at: view.position, found: [...view.keys()].length });
    looks.at = view.position;
    return view;
  }
}
