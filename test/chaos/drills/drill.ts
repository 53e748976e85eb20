import type { Bus } from "../../../libs/bus/bus.js";
import type { LiveView } from "../../../libs/inspect/status/live-view.js";
import { gatherStatus } from "../../../libs/inspect/status/status.js";
import type { KeyStatus } from "../../../libs/inspect/status/timer-index.js";
import { messageOf } from "../../../libs/platform/error-message.js";
import { waitFor, type LocalStack, type ReckonProcess } from "../../../libs/tooling/stack/index.js";
import type { Fleet, Replica } from "../fleet.js";
import type { ServiceName } from "../schedule.js";
import type { Rule } from "../violation.js";
import { Chores, numbered, type ChoreController } from "./chores.js";

/** Enough keys to lie in most partitions. They stay from one drill to the next. */
export const STANDING = numbered("standing", 32);

/** A drill throws this for a guarantee that did not hold. */
export class Broken extends Error {
  constructor(
    readonly rule: Rule,
    detail: string,
  ) {
    super(detail);
  }
}

export interface DrillOptions {
  readonly stack: LocalStack;
  readonly fleet: Fleet;
  readonly bus: Bus;
  readonly view: LiveView;
  /** Picks among a drill's variants, by its remainder. It rises by one each time that the drill is played. */
  readonly choice: number;
  /** How long anything may take that a drill sets no limit for. */
  readonly limitMs: number;
  readonly say: (text: string) => void;
}

/** What a drill can do and check. The limits are wide, for a busy machine, so each wait's time is printed. */
export class Drill {
  readonly chores: Chores;

  constructor(readonly options: DrillOptions) {
    this.chores = this.of("chore");
  }

  of(controller: ChoreController): Chores {
    return new Chores(this.options.stack.kube, controller);
  }

  /** The same, without a line for each wait. */
  quietly(): Drill {
    return new Drill({ ...this.options, say: () => undefined });
  }

  /** Waits for a truthy value. A condition that throws counts as "not yet", unless it throws `Broken`. */
  async expect<T>(
    rule: Rule,
    what: string,
    condition: () => T | Promise<T>,
    limitMs = this.options.limitMs,
  ): Promise<T> {
    const { fleet, say } = this.options;
    const startedAtMs = Date.now();
    const broken = new AbortController();
    const attempt = async (): Promise<T> => {
      try {
        if (fleet.crashes.length > 0) throw new Broken("service down", fleet.crashes.join("\n"));
        return await condition();
      } catch (error) {
        if (error instanceof Broken) broken.abort(error);
        throw error;
      }
    };
    const wait = { timeoutMs: limitMs, intervalMs: 200, signal: broken.signal };
    const value = await waitFor(what, attempt, wait).catch((error: unknown) => {
      throw error instanceof Broken ? error : new Broken(rule, messageOf(error));
    });
    say(`  ${Date.now() - startedAtMs} ms for ${what}`);
    return value as T;
  }

  async served(
    chores: Chores,
    names: readonly string[],
    rule: Rule = "not converged",
    limitMs?: number,
  ): Promise<void> {
    const what = `${names.length === 1 ? names[0] : `${names.length} keys`} of ${chores.controller} to be served`;
    await this.expect(rule, what, () => chores.requireServed(names), limitMs);
  }

  /** Edits the standing keys of these controllers, and waits until each is served. */
  async othersServed(
    rule: Rule = "shared fate",
    controllers: readonly ChoreController[] = ["chore", "bystander"],
  ): Promise<void> {
    await Promise.all(
      controllers.map(async (controller) => {
        await this.of(controller).put(STANDING);
        await this.served(this.of(controller), STANDING, rule);
      }),
    );
  }

  /** These Chores, as `reckon status` lists them. */
  async statusesOf(list: "failing" | "sleeping", names: readonly string[]): Promise<(KeyStatus | undefined)[]> {
    const { keys } = (await gatherStatus(this.options.bus, 1000))[list];
    return names.map((name) => keys.find(({ controller, key }) => controller === "chore" && key === `chore/${name}`));
  }

  /** Waits until the heartbeat of some such service says that the controller is stuck. */
  async namedAsStuck(service: ServiceName, controller: ChoreController): Promise<void> {
    await this.expect("not named", `a ${service} to name ${controller} as stuck`, () =>
      this.options.view.live.present(service).some(({ stuck }) => stuck?.[controller] !== undefined),
    );
  }

  /** Throws if a worker has to join the bus again while `during` runs, as it does after it has lost its leases. */
  async keepingLeases(during: () => Promise<unknown>): Promise<void> {
    const { live } = this.options.view;
    const before = live.present("reconciler");
    await during();
    const lost = before.filter(({ id }) => !live.isPresent(id)).map(({ id }) => id);
    if (lost.length > 0) throw new Broken("shared fate", `${lost.join(" and ")} lost every lease`);
  }

  async ready(rule: Rule, { name }: Replica, child: ReckonProcess, limitMs?: number): Promise<void> {
    const isReady = async (): Promise<boolean> => {
      const problems = await child.problems();
      if (problems.length > 0) throw new Error(problems.join(" "));
      return true;
    };
    await this.expect(rule, `a new ${name} to be ready`, isReady, limitMs);
  }

  /** As a Deployment does: each new process starts beside the old one, which is stopped once the new one is ready. */
  async roll(...services: readonly ServiceName[]): Promise<void> {
    const { fleet } = this.options;
    for (const replica of services.flatMap((service) => fleet.of(service))) {
      const old = replica.process;
      await this.ready("unsafe rollout", replica, fleet.launch(replica));
      await fleet.end(old, "stop");
    }
  }

  /** Stops the replicas and starts new ones, without waiting for those to be ready. */
  async recreate(replicas: readonly Replica[]): Promise<void> {
    const { fleet } = this.options;
    await Promise.all(replicas.map((replica) => fleet.end(replica.process, "stop")));
    await Promise.all(replicas.map((replica) => fleet.launch(replica).url()));
  }
}
