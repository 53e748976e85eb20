import { WrongSequenceError } from "../../libs/bus/errors.js";
import { MissingKeyError } from "../../libs/bus/keyring.js";
import type { Plan } from "../../libs/core/controller/plan.js";
import { aborted, linkedAbort } from "../../libs/platform/abort.js";
import { messageOf } from "../../libs/platform/error-message.js";
import type { ControllerState } from "../../libs/protocol/state.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { ControllerFault, ControllerScope } from "./controller-scope.js";
import { ControllerWorker } from "./controller-worker.js";
import { Setup } from "./outside/setup.js";
import type { RunReporter } from "./run-reporter.js";
import type { Worker } from "./worker.js";

const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [50, 5000];
/** A controller that lasted this long ends a run of failures. */
const STEADY_AFTER_MS = 10_000;
/** A wait that is over sooner is part of any start or takeover. */
const STUCK_AFTER_MS = 5000;

/** Keeps one controller going on a worker. After a fault of its own it starts again from the bus, and no other does. */
export class ControllerKeeper {
  readonly setup: Setup;
  #current: ControllerWorker | undefined;
  /** Why it last had to start again, until it runs again. */
  #fault: string | undefined;
  #waitingSinceMs: number | undefined;

  constructor(
    readonly plan: Plan,
    private readonly context: ServiceContext,
    private readonly reporter: RunReporter,
  ) {
    this.setup = new Setup(plan, context);
  }

  get current(): ControllerWorker | undefined {
    return this.#current?.scope.signal.aborted ? undefined : this.#current;
  }

  get rolloutHalted(): boolean {
    return this.current?.scope.membership.live.partitions.get(this.plan.name)?.value?.rollout?.halted !== undefined;
  }

  /** Why the controller cannot do its work here, once that has lasted. */
  get stuck(): string | undefined {
    const { current } = this;
    if (current?.describe()) this.#fault = undefined;
    const reason = this.#fault ?? this.setup.obstacle ?? current?.obstacle;
    const nowMs = this.context.platform.clock.monotonicMs();
    this.#waitingSinceMs = reason === undefined ? undefined : (this.#waitingSinceMs ?? nowMs);
    return nowMs - (this.#waitingSinceMs ?? nowMs) >= STUCK_AFTER_MS ? reason : undefined;
  }

  describe(): ControllerState | undefined {
    return this.current?.describe();
  }

  /** Returns once the service is stopping and every partition is handed on. Rejects if the membership ends. */
  async run(worker: Worker): Promise<void> {
    const { membership, blames } = worker;
    const { clock } = membership;
    const { name } = this.plan;
    const { stopping, log } = this.context;
    for (let retryMs = FIRST_RETRY_MS; !stopping.aborted;) {
      const scope = new ControllerScope(membership);
      const startedAtMs = clock.monotonicMs();
      try {
        await scope.until(() => this.#report(blames.ofController(name)), stopping);
        if (!stopping.aborted) this.setup.use(membership, () => scope.look());
        await scope.until(() => this.#isSetUp(), stopping);
        const { plan, context, reporter, setup } = this;
        const running = (this.#current = new ControllerWorker(
          plan,
          scope,
          worker,
          context,
          reporter,
          setup.deps,
        )).run();
        await Promise.race([running.catch((error: unknown) => scope.fail(error)), aborted(scope.signal)]);
        return scope.signal.throwIfAborted();
      } catch (error) {
        membership.signal.throwIfAborted();
        const expected = [ControllerFault, MissingKeyError, WrongSequenceError].some((type) => error instanceof type);
        if (!expected) log.error({ err: error, controller: name }, "Unexpected failure");
        this.#report(messageOf(error));
        membership.announce();
      } finally {
        scope.end();
      }
      const steady = clock.monotonicMs() - startedAtMs > STEADY_AFTER_MS;
      retryMs = steady ? FIRST_RETRY_MS : Math.min(retryMs * 2, LONGEST_RETRY_MS);
      const waiting = linkedAbort(membership.signal, stopping);
      await clock.pause(retryMs, waiting.signal);
      waiting.abort();
    }
  }

  #isSetUp(): boolean {
    const { obstacle } = this.setup;
    if (obstacle === undefined) return true;
    this.#fault = undefined;
    this.context.readiness.pending(this.plan.name, obstacle);
    return false;
  }

  /** Returns whether there is nothing to report. */
  #report(cause: string | undefined): boolean {
    if (cause === undefined) return true;
    this.#fault = `${this.plan.name} has stopped, and will start again. ${cause}`;
    this.context.readiness.fail(this.plan.name, this.#fault);
    return false;
  }
}
