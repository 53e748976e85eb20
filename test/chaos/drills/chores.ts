import { randomBytes } from "node:crypto";
import { inParallel } from "../../../bench/in-parallel.js";
import type { KubeApi, LocalKube, ObjectRef } from "../../../libs/tooling/stack/index.js";
import { Chore, Errand } from "../kinds.js";

/** The controllers that drills work with. Each has the namespace of its name. */
export const CHORE_CONTROLLERS = ["chore", "bystander", "faraway", "errand"] as const;
export type ChoreController = (typeof CHORE_CONTROLLERS)[number];

export const numbered = (stem: string, count: number): string[] =>
  Array.from({ length: count }, (_, index) => `${stem}-${index}`);

let lastValue = 0;

/** The objects of one of those controllers, through the API server alone. */
export class Chores {
  readonly kind: typeof Chore;
  readonly #api: KubeApi;

  constructor(
    private readonly kube: LocalKube,
    readonly controller: ChoreController,
  ) {
    this.kind = controller === "errand" ? Errand : Chore;
    this.#api = kube.api;
  }

  refOf(name: string): ObjectRef {
    return { apiVersion: this.kind.apiVersion, kind: this.kind.kind, metadata: { name, namespace: this.controller } };
  }

  /** Creates them or replaces their specs, each with a value that is higher than any before. */
  put(names: readonly string[], spec: Omit<Chore["spec"], "value"> = {}): Promise<void> {
    return inParallel(names.length, 8, (index) =>
      this.#api.apply({ ...this.refOf(names[index]!), spec: { ...spec, value: ++lastValue } }),
    );
  }

  /** Gives existing ones a new value and this many random bytes. The server reads a large patch faster than an apply. */
  async pad(names: readonly string[], bytes: number): Promise<void> {
    const spec = (): object => ({ value: ++lastValue, padding: randomBytes(bytes).toString("base64") });
    await Promise.all(names.map((name) => this.#api.patch(this.refOf(name), { spec: spec() })));
  }

  /** The stack has no garbage collector, so children stay. */
  delete(names: readonly string[]): Promise<void> {
    return inParallel(names.length, 16, (index) => this.#api.delete(this.refOf(names[index]!)));
  }

  /** Throws, with their names, if the status of some has not followed their spec. */
  async requireServed(names: readonly string[]): Promise<true> {
    const { apiVersion, kind } = this.kind;
    const found =
      names.length === 1
        ? [await this.#api.get<Chore>(this.refOf(names[0]!))]
        : await this.#api.list<Chore>(apiVersion, kind, this.controller);
    const served = new Set(found.map((one) => one && one.status?.value === one.spec.value && one.metadata.name));
    const waiting = names.filter((name) => !served.has(name));
    if (waiting.length === 0) return true;
    throw new Error(`${waiting.length} of ${names.length} are not served, such as ${waiting.slice(0, 5).join(", ")}`);
  }

  static async prepare(kube: LocalKube): Promise<void> {
    for (const name of CHORE_CONTROLLERS)
      await kube.api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name } });
  }
}
