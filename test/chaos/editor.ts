import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { kinds, type Kind, type KubeObject } from "../../libs/sdk/index.js";
import { KubeApiError, type KubeApi, type ObjectRef } from "../../libs/tooling/stack/index.js";
import { Alarm, FOREIGN, NAMESPACE, PARENT_LABEL, Widget } from "./kinds.js";
import { randomFor, type Random } from "./random.js";

const WIDGETS = Array.from({ length: 48 }, (_, index) =>
  index % 4 === 0 ? `dotted.widget.${index}` : `widget-${index}`,
);
const ODD_NAMES = ["system:a.b", "*", ">", "a.*.>", "with space", "größe-日本語", "~7e", "a\\b,c=d", "x".repeat(700)];
/** More than one NATS message holds, even compressed, and under the API server's limit. */
const BIG_BYTES = 1_080_000;

const refOf = ({ apiVersion, kind }: Kind, name: string): ObjectRef => ({
  apiVersion,
  kind,
  metadata: { name, namespace: NAMESPACE },
});

/** Plays the users, and another controller that shares the Widgets. */
export class Editor {
  /** Edits that the API server accepted, and those that it did not. */
  readonly counts = { accepted: 0, failed: 0 };
  #value = 0;

  constructor(
    private readonly api: KubeApi,
    private readonly seed: number,
    /** The children that the recorder has seen. */
    private readonly children: () => readonly KubeObject[],
  ) {}

  /** Edits until `signal` aborts. Each Widget falls quiet at its own time, so that later edits hide no lost one. */
  async run(act: number, lengthMs: number, signal: AbortSignal): Promise<void> {
    const plan = randomFor(this.seed, `quiet ${act}`);
    const quietAtMs = WIDGETS.map((name) => ({ name, atMs: Date.now() + plan.between(lengthMs / 8, lengthMs * 1.5) }));
    const widget = (random: Random): string => {
      const active = quietAtMs.filter(({ atMs }) => atMs > Date.now());
      return active.length > 0 ? random.pick(active).name : "hot";
    };
    const every = async (purpose: string, gapMs: number, edit: (random: Random) => Promise<unknown>): Promise<void> => {
      const random = randomFor(this.seed, `${purpose} ${act}`);
      while (!signal.aborted) {
        await edit(random).then(
          () => this.counts.accepted++,
          () => this.counts.failed++,
        );
        await sleep(random.between(0, gapMs * 2), undefined, { signal }).catch(() => undefined);
      }
    };
    await Promise.all([
      every("hot", 40, (random) => (random.chance(0.7) ? this.#setValue("hot") : this.#setCondition("hot"))),
      every("widgets", 60, (random) => this.#editWidget(widget(random), random)),
      every("big", 6000, () => this.#setValue("big", bigText(this.#value))),
      every("roles", 300, (random) => this.#editRole(random.pick(ODD_NAMES), random)),
      every("alarms", 300, (random) => this.#setAlarm(random)),
    ]);
  }

  /** Lets every deletion finish. */
  async releaseDeleted(): Promise<void> {
    for (const { metadata } of await this.api.list<Widget>(Widget.apiVersion, Widget.kind, NAMESPACE)) {
      if (metadata.deletionTimestamp) await this.#release(metadata.name);
    }
  }

  async #editWidget(name: string, random: Random): Promise<unknown> {
    const roll = random.between(0, 100);
    const child = this.children().find(({ metadata }) => metadata.labels?.[PARENT_LABEL] === name);
    if (roll < 8 && child) return this.api.delete(refOf(kinds.ConfigMap, child.metadata.name));
    if (roll >= 92) await this.api.delete(refOf(Widget, name));
    // One deletion in two takes no notice of the finalizers' owners, so that the name is back at once.
    if (roll >= 96) await this.#release(name, true);
    await this.#setValue(name);
    // These land while the run for the new value is under way.
    await sleep(random.between(0, 30));
    if (roll < 40) return this.#setCondition(name);
    if (roll < 55) return this.#hold(name);
    if (roll < 70) return this.#release(name);
  }

  async #setValue(name: string, padding?: string): Promise<unknown> {
    const ref = refOf(Widget, name);
    const exists = await this.api.get(ref);
    const spec = { value: ++this.#value, padding };
    // The version keeps a request that was held up from landing after a later one.
    return exists
      ? this.#guarded(name, () => ({ spec: { ...spec, value: ++this.#value } }))
      : this.api.create({ ...ref, spec });
  }

  #setCondition(name: string): Promise<void> {
    const change = ({ status }: Widget): object => {
      const others = status?.conditions?.filter(({ type }) => type !== FOREIGN.condition) ?? [];
      const lastTransitionTime = "2000-01-01T00:00:00Z";
      const own = {
        type: FOREIGN.condition,
        status: "True",
        reason: "Set",
        message: String(++this.#value),
        lastTransitionTime,
      };
      return { status: { conditions: [...others, own] } };
    };
    return this.#guarded(name, change, "status");
  }

  #hold(name: string): Promise<void> {
    return this.#guarded(name, ({ metadata }) => ({
      metadata: metadata.deletionTimestamp
        ? {}
        : {
            annotations: { [FOREIGN.annotation]: "held" },
            finalizers: [...new Set([...(metadata.finalizers ?? []), FOREIGN.finalizer])],
          },
    }));
  }

  /** In two steps, because a deletion's event shows the object as it was before the last finalizer went. */
  async #release(name: string, all = false): Promise<void> {
    await this.#guarded(name, () => ({ metadata: { annotations: { [FOREIGN.annotation]: "released" } } }));
    await this.#guarded(name, ({ metadata: { finalizers = [], deletionTimestamp } }) => ({
      metadata: { finalizers: all && deletionTimestamp ? [] : finalizers.filter((one) => one !== FOREIGN.finalizer) },
    }));
  }

  async #editRole(name: string, random: Random): Promise<unknown> {
    const ref = refOf(kinds.Role, name);
    if (random.chance(0.15)) await this.api.delete(ref);
    const metadata = { ...ref.metadata, annotations: { value: String(++this.#value) } };
    return (await this.api.get(ref)) ? this.api.patch(ref, { metadata }) : this.api.create({ ...ref, metadata });
  }

  #setAlarm(random: Random): Promise<unknown> {
    const firstAtMs = Date.now() + random.between(200, 5000);
    const spec = { firstAtMs, secondAtMs: firstAtMs + random.between(200, 3000) };
    return this.api.create({ ...refOf(Alarm, `alarm-${++this.#value}`), spec });
  }

  /** Reads, changes and writes with the version read, again after a conflict. */
  async #guarded(
    name: string,
    change: (widget: Widget) => { metadata?: object; spec?: object },
    subresource?: string,
  ): Promise<void> {
    for (;;) {
      const widget = await this.api.get<Widget>(refOf(Widget, name));
      if (!widget) return;
      const body = change(widget);
      const metadata = { ...body.metadata, resourceVersion: widget.metadata.resourceVersion };
      try {
        return void (await this.api.patch(refOf(Widget, name), { ...body, metadata }, { subresource }));
      } catch (error) {
        // The controller can finish a deletion between the read and the write.
        if (!(error instanceof KubeApiError && [404, 409].includes(error.status))) throw error;
      }
    }
  }
}

/** Text that does not compress. */
const bigText = (salt: number): string =>
  createHash("shake128", { outputLength: BIG_BYTES }).update(String(salt)).digest("base64");
