import type { Plan } from "../../libs/core/controller/plan.js";
import { repairOfHidden, whyNoChild } from "../../libs/core/writes/children.js";
import { keyOf } from "../../libs/protocol/key.js";
import type { Owner } from "../../libs/protocol/write.js";
import { current, writeObject, type WriteAccess, type Written } from "./object-writer.js";
import type { Guard, ObjectWrite } from "./requests.js";

/** Carries out one decision's writes to objects, with the checks of owners and children that a run's view cannot make. */
export class ChildWriter {
  /** By UID. Each owner is read once. */
  readonly #owners = new Map<string, ReturnType<typeof current>>();

  constructor(
    private readonly plan: Plan,
    private readonly decision: { readonly ownEventsOnly?: true; readonly redelivered: boolean },
  ) {}

  async write(access: WriteAccess, write: ObjectWrite, guard: Guard): Promise<Written> {
    // The owner is not read again for a new child if only events of the key's own object caused the run, since no
    // child's event can then have overtaken them. This spares a request in the most common case.
    const isNew = write.verb === "create" || (write.verb === "apply" && write.absent);
    const written = await this.#unlessHeldBack(access, write, guard, !(isNew && this.decision.ownEventsOnly));
    const existing = written.status === "conflict" && written.saw && "object" in written.saw && written.saw;
    const repair = existing && repairOfHidden(this.plan, write, existing);
    if (!repair) return written;
    if (typeof repair === "string") return { ...written, status: "failed", message: repair };
    const { uid, resourceVersion } = existing.object.metadata;
    const repaired = await this.#unlessHeldBack(access, repair, { uid, resourceVersion }, true);
    // The repair only restored the labels, so the create still ends as a conflict. The next run sees the object.
    return write.verb === "create" && repaired.status === "applied" ? { ...written, saw: repaired.saw } : repaired;
  }

  async #unlessHeldBack(access: WriteAccess, write: ObjectWrite, guard: Guard, check: boolean): Promise<Written> {
    const owner = check && write.verb !== "delete" ? write.owner : undefined;
    const { reason, warning } = owner ? await this.#askOwner(access, write, owner) : {};
    if (reason) return { status: "skipped", message: `Held back: ${reason}.` };
    const written = await writeObject(access, write, guard, this.decision.redelivered);
    return warning ? { ...written, warnings: [...(written.warnings ?? []), warning] } : written;
  }

  async #askOwner(
    access: WriteAccess,
    write: ObjectWrite,
    owner: Owner,
  ): Promise<{ reason?: string; warning?: string }> {
    const reading = this.#owners.get(owner.uid) ?? current(access, owner, true);
    this.#owners.set(owner.uid, reading);
    const found = await reading;
    if (found === undefined) {
      const fix = `Grant \`get\` on ${owner.plural} to the writer.`;
      return {
        warning: `The writer may not read the owner, so a child that is being orphaned can be adopted again. ${fix}`,
      };
    }
    if (found?.object.metadata.uid !== owner.uid)
      return { reason: `its owner, ${owner.kind} ${keyOf(owner)}, is gone` };
    if (found.object.metadata.deletionTimestamp === undefined) return {};
    const child = write.verb === "create" ? undefined : await current(access, write.target, true);
    return { reason: whyNoChild(found.object, child?.object) };
  }
}
