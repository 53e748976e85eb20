import type { DecisionBatch } from "../../../libs/protocol/decision.js";
import { objectId } from "../../../libs/protocol/key.js";
import { partId, type ObservedState, type ResultBatch } from "../../../libs/protocol/result.js";
import type { KubeObject } from "../../../libs/sdk/object.js";
import type { BusView, Report } from "./bus-view.js";

interface Part {
  readonly run: string;
  readonly key: string;
  /** The bus's era and the controller's revision. A new revision need not wait for an old one's decisions. */
  readonly era: string | undefined;
  /** Its worker had lost the partition by the time that it was stored. */
  readonly deposed: boolean;
  /** Parts of the key's other runs that were open at the same time. */
  readonly overlaps: Part[];
  answered: boolean;
  /** A writer has sent one of its writes to the API server. */
  sent: boolean;
}

/** G2, G3 and the fencing of G4, from each decision and each result as it is stored. */
export class DecisionCheck {
  readonly #parts = new Map<string, Part>();
  /** By controller and key. */
  readonly #open = new Map<string, Set<Part>>();
  /** By key, then by object: what the API server last answered to a Widget's writes. */
  readonly #written = new Map<string, Map<string, { era: string | undefined; saw: ObservedState }>>();
  /** By the name of each child that was to be created. */
  readonly #creates = new Map<string, Part>();

  constructor(
    private readonly bus: BusView,
    private readonly report: Report,
  ) {}

  decided({ controller, revision, decisions }: DecisionBatch): void {
    const era = this.bus.era && `${this.bus.era} ${revision}`;
    for (const decision of decisions.filter(({ writes }) => writes.length > 0)) {
      const { run, key, token, writes } = decision;
      const open = this.#open.get(`${controller} ${key}`) ?? new Set();
      const overlaps = [...open].filter((other) => other.run !== run && era !== undefined && other.era === era);
      const deposed = this.bus.leaseOf(controller, key).token !== token && !this.bus.isFinishing(controller, run);
      const part: Part = { run, key, era, deposed, overlaps, answered: false, sent: false };
      for (const other of overlaps) other.overlaps.push(part);
      this.#open.set(`${controller} ${key}`, open.add(part));
      this.#parts.set(partId(decision), part);
      for (const { verb, target } of writes) if (verb === "create") this.#creates.set(target.name, part);
    }
  }

  answered({ controller, results }: ResultBatch): void {
    for (const result of results) {
      const part = this.#parts.get(partId(result));
      if (!part) continue;
      const { key, run, era } = part;
      const applied = result.writes.filter(({ status }) => status === "applied");
      part.sent ||= result.status !== "fenced" || applied.length > 0;
      this.#open.get(`${controller} ${key}`)?.delete(part);
      if (part.sent && part.deposed)
        this.report("G4", "write of a deposed worker", `${key}: run ${run} had lost its partition`);
      const rival = part.sent && part.overlaps.find((other) => other.sent);
      if (rival) this.report("G2", "two runs write at once", `${key}: runs ${rival.run} and ${run}`);
      if (part.answered || controller !== "widget") continue;
      part.answered = true;
      const written = this.#written.get(key) ?? new Map();
      for (const { saw } of applied) if (saw) this.#written.set(key, written.set(saw.id, { era, saw }));
    }
  }

  /** A run has begun under a valid lease, and sees these objects. `deleted` has the UID of every object that is gone. */
  ran(key: string, revision: string, seen: readonly KubeObject[], deleted: ReadonlySet<string>): void {
    for (const [id, { era, saw }] of this.#written.get(key) ?? []) {
      if (era !== `${this.bus.era} ${revision}`) continue;
      const shown = seen.find(
        ({ metadata, ...type }) => objectId(type, `${metadata.namespace}/${metadata.name}`) === id,
      )?.metadata;
      const isStale =
        "goneUid" in saw
          ? shown?.uid === saw.goneUid
          : shown
            ? Number(shown.resourceVersion) < Number(saw.object.metadata.resourceVersion)
            : !deleted.has(saw.object.metadata.uid);
      const wrote = "goneUid" in saw ? "deleted it" : `wrote version ${saw.object.metadata.resourceVersion}`;
      if (isStale)
        this.report(
          "G3",
          "own write not seen",
          `${key} sees ${id} at ${shown?.resourceVersion ?? "no version"}, and ${wrote}`,
        );
    }
  }

  /** A writer sends the create of a child. If the child has been deleted since, a repeat would bring it back. */
  creating(child: string): void {
    const part = this.#creates.get(child);
    if (part?.answered && part.era?.startsWith(`${this.bus.era} `))
      this.report(
        "G4",
        "create repeated",
        `${part.key}: run ${part.run} has its result, and ${child} is created again`,
      );
  }

  /** Whether the run that made one child was bound to know of the other. */
  sameEra(child: string, other: string): boolean {
    const [era, otherEra] = [child, other].map((name) => this.#creates.get(name)?.era);
    return era !== undefined && era === otherEra;
  }
}
