import { keyOf, objectId } from "../../protocol/key.js";
import type { Result } from "../../protocol/result.js";
import { targetId, type Write } from "../../protocol/write.js";
import type { KubeObject } from "../../sdk/object.js";
import { isPartial } from "../view/partial.js";
import type { StateReader } from "../view/reader.js";
import { storedFormOf } from "../view/typed.js";
import { fieldsIn, type Patch } from "./patches.js";

/** Whether a patch writes to anything but metadata and status. */
export const patchesSpec = ({ body }: Patch): boolean =>
  fieldsIn(body).some((name) => name !== "metadata" && name !== "status");

export interface Known {
  /** The version that a write to it is guarded by. */
  readonly resourceVersion?: string;
  /** The object with this run's unsent writes applied, as far as they can be predicted. */
  readonly object: KubeObject;
  /** Whether `object` is certain, so that a write that leaves it alone can be dropped. */
  readonly exact: boolean;
  /** The object as it is stored, without the unsent writes. Absent if the run has not read this version. */
  readonly stored?: KubeObject;
  /** An unsent patch changes more than metadata and status. The server may then set or clear other such fields too. */
  readonly specPatched?: boolean;
}

/** What one run knows of the objects that it writes, so that its writes build on each other and do not conflict. */
export class KnownObjects {
  readonly #unsent = new Map<string, Known>();
  /** Flushed objects, with the versions that this run's own writes replaced. */
  readonly #stored = new Map<string, { object: KubeObject; replaces: Set<string> }>();
  /**
   * The resourceVersion that each write was based on. An unguarded write does not carry one, yet it replaces that
   * version too, and the run's later writes must be guarded by the new one.
   */
  readonly #bases = new WeakMap<Write, string>();

  constructor(
    private readonly reader: StateReader,
    private readonly predict: (known: KubeObject, patch: Patch) => KubeObject | undefined,
  ) {}

  hasUnsent(id: string): boolean {
    return this.#unsent.has(id);
  }

  of(given: KubeObject): Known {
    const { uid, resourceVersion } = given.metadata;
    const id = objectId(given, keyOf(given.metadata));
    const stored = this.#stored.get(id);
    const current =
      stored?.object.metadata.uid === uid && stored?.replaces.has(resourceVersion) ? stored.object : undefined;
    const version = current?.metadata.resourceVersion ?? resourceVersion;
    const unsent = this.#unsent.get(id);
    if (unsent) return { ...unsent, resourceVersion: version };
    // The author may pass an edited copy, so only what was really read counts as known.
    const read = current ?? storedFormOf(given) ?? this.reader.peek(given, given.metadata).object;
    return read?.metadata.resourceVersion === version && read
      ? { resourceVersion: version, object: read, exact: !isPartial(read), stored: read }
      : { resourceVersion: version, object: given, exact: false };
  }

  /** What a recorded write was based on, when a replay makes it again in place of an effect. */
  behind({ target }: Write): Known | undefined {
    const id = targetId(target);
    const object = this.reader.peek(target, target).object ?? this.#stored.get(id)?.object;
    return object && this.of(object);
  }

  /** Notes an unsent write. `before` is what it was based on. */
  wrote(write: Write, before: Known | undefined): void {
    if (write.verb === "event") return;
    if (before?.resourceVersion) this.#bases.set(write, before.resourceVersion);
    const after = write.verb === "patch" && before ? this.predict(before.object, write) : undefined;
    const object = after ?? before?.object ?? ("body" in write ? (write.body as unknown as KubeObject) : undefined);
    if (!object) return;
    this.#unsent.set(targetId(write.target), {
      object,
      exact: after !== undefined && before?.exact === true,
      stored: before?.stored,
      specPatched: before?.specPatched === true || (write.verb === "patch" && patchesSpec(write)),
    });
  }

  /** These writes have been answered, or were needless. */
  settled(writes: readonly Write[], stillUnsent: readonly Write[]): void {
    for (const { target } of writes) {
      const id = targetId(target);
      if (!stillUnsent.some((later) => targetId(later.target) === id)) this.#unsent.delete(id);
    }
  }

  flushed(writes: readonly Write[], result: Result): void {
    for (const [index, write] of writes.entries()) {
      const id = targetId(write.target);
      const { status, saw } = result.writes[index] ?? {};
      if (saw) this.reader.forgetFetched(id);
      if (status !== "applied" || !saw || !("object" in saw)) continue;
      const guard = "resourceVersion" in write ? write.resourceVersion : undefined;
      const earlier = this.#stored.get(id)?.replaces;
      // If the guard is not among the versions that this run's writes replaced or made, someone else wrote in between.
      // The earlier versions are then dropped, so that a write based on one of them conflicts.
      const replaces = earlier && (guard === undefined || earlier.has(guard)) ? earlier : new Set<string>();
      const base = guard ?? this.#bases.get(write);
      if (base !== undefined) replaces.add(base);
      this.#stored.set(id, { object: saw.object, replaces: replaces.add(saw.object.metadata.resourceVersion) });
    }
  }

  /**
   * Moves a write's guard to the version that this run's own flush made. A write that was made while that flush was
   * under way still has the version before it, and would conflict.
   */
  rebased(write: Write): Write {
    const stored = this.#stored.get(targetId(write.target));
    return stored && "resourceVersion" in write && write.resourceVersion && stored.replaces.has(write.resourceVersion)
      ? { ...write, resourceVersion: stored.object.metadata.resourceVersion }
      : write;
  }
}
