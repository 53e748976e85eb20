import { NAMESPACE } from "../chaos/kinds.js";
import type { Random } from "../chaos/random.js";
import { putScript } from "./editor.js";
import type { FaultListener } from "./faults.js";
import type { World } from "./world/world.js";

/** Long enough for a key to be tried again if nothing held it back, and for a rollout to be judged. */
const AT_LEAST_MS = 4000;

/** The faults of a controller's own code. */
export class CodeFaults {
  /** By key: whether its run ends only the thread, or the whole process. */
  readonly #poisoned = new Map<string, "thread" | "process">();
  #count = 0;

  constructor(
    private readonly world: World,
    private readonly listener: FaultListener,
    private readonly track: (work: Promise<unknown>) => void,
  ) {}

  /** Makes a key that ends every worker that runs it, for a while. */
  async poison(lastsMs: number, random: Random): Promise<void> {
    const [name, ends] = [`poison${++this.#count}`, random.pick(["thread", "thread", "process"] as const)];
    this.world.note(`fault poison-key: ${name} ends its ${ends}, ${lastsMs} ms`);
    this.#poisoned.set(`${NAMESPACE}/${name}`, ends);
    putScript(this.world, name, { failures: 0, againChance: 0, sleepMs: 2000 });
    await this.world.scheduler.sleep(AT_LEAST_MS + Math.min(lastsMs, 12_000));
    this.#poisoned.delete(`${NAMESPACE}/${name}`);
  }

  /** A key with a script is running in this process. */
  ran(key: string, pid: number): void {
    const { world, listener } = this;
    const ends = this.#poisoned.get(key);
    const instance = ends && world.instances.find(({ process }) => process.pid === pid);
    if (!instance) return;
    world.note(`${key} ends the ${ends} of ${instance.process.name}`);
    if (ends === "thread") {
      listener.blamed(key);
      return instance.supervisor?.crash({ controller: "alarm", key, message: "It is poisoned." });
    }
    instance.process.kill();
    listener.disturbed(1);
    const restart = (): void => {
      listener.disturbed(-1);
      for (const replica of world.replicas)
        if (replica.instance === instance) replica.instance = world.launch("reconciler");
    };
    this.track(world.scheduler.sleep(1000).then(restart));
  }

  /** A controller computes for long, in many short runs. */
  keepBusy(lastsMs: number, random: Random): Promise<void> {
    const { instance } = random.pick(this.world.replicas.filter(({ service }) => service === "reconciler"));
    this.world.note(`fault busy-thread: ${instance.process.name}, ${lastsMs} ms`);
    instance.supervisor?.busy(lastsMs);
    return this.world.scheduler.sleep(lastsMs);
  }

  /** A worker whose revision throws on every Widget runs beside the others, and is then rolled back. */
  async deployBug(lastsMs: number): Promise<void> {
    const instance = this.world.launch("reconciler", -++this.#count);
    this.world.note(`fault bad-deploy: ${instance.process.name}, ${lastsMs} ms`);
    await this.world.scheduler.sleep(AT_LEAST_MS + Math.min(lastsMs, 12_000));
    await instance.stop();
  }
}
