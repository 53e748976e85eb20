import type { Bus } from "../../bus/bus.js";
import type { RawMessage } from "../../bus/message.js";
import type { Stream } from "../../bus/stream.js";
import { nameSchema } from "../../core/controller/definition.js";
import { UsageError } from "../../platform/usage-error.js";
import { isChunk } from "../history/history.js";
import { controllersIn, namesAllControllers } from "./controllers.js";
import { settledLiveState } from "./live-view.js";
import { livingIn } from "./pipeline.js";

/** How many messages of each sort were removed. */
export type Forgotten = Record<"timers" | "checkpoints" | "leases" | "limits" | "effects", number>;

interface Owned {
  readonly controller: string;
  readonly sort: keyof Forgotten;
  readonly stream: Stream;
  readonly seq: number;
  readonly isChunk: boolean;
}

const REMOVALS_AT_ONCE = 16;
const SORTS = new Map<string, keyof Forgotten>([
  ["checkpoint", "checkpoints"],
  ["limit", "limits"],
  ["effects", "effects"],
]);

/** Apart from the leases, a controller's subjects in STATE have its name as their second token. */
function ownerIn({ role }: Stream, message: RawMessage): Pick<Owned, "controller" | "sort"> | undefined {
  const subject = isChunk(message) ? (message.summary?.split(" ").at(-1) ?? "") : message.subject;
  const [first = "", second, third] = subject.split(".");
  if (role === "timers") return { controller: first, sort: "timers" };
  if (first === "live") return second === "partitions" && third ? { controller: third, sort: "leases" } : undefined;
  const sort = SORTS.get(first);
  return sort && second ? { controller: second, sort } : undefined;
}

async function* ownedIn(stream: Stream): AsyncGenerator<Owned> {
  for await (const batch of stream.scan({ headersOnly: true })) {
    for (const message of batch) {
      const owner = ownerIn(stream, message);
      if (owner) yield { ...owner, stream, seq: message.seq, isChunk: isChunk(message) };
    }
  }
}

async function requireUnused(bus: Bus, controller: string): Promise<void> {
  const { live, nowMs } = await settledLiveState(bus);
  const living = livingIn(live, nowMs());
  const users = living.filter((member) => controllersIn(member).includes(controller)).map(({ id }) => id);
  if (users.length > 0) {
    throw new Error(
      `${controller} is in use by ${users.join(", ")}. Take it out of the configuration and roll the services, or stop them.`,
    );
  }
  const starting = living.find((member) => member.service === "reconciler" && !namesAllControllers(member));
  if (starting) throw new Error(`${starting.id} is not ready, and may have ${controller}. Try again once it is ready.`);
}

/** Removes all that a controller has in TIMERS and STATE. Its history stays. It needs no key. */
export async function forget(bus: Bus, controller: string): Promise<Forgotten> {
  const { error } = nameSchema.safeParse(controller);
  if (error) throw new UsageError(`A controller's name ${error.issues[0]?.message}.`);
  await requireUnused(bus, controller);
  const own: Owned[] = [];
  const others = new Set<string>();
  // The checkpoints go before the timers. If this is cut short and the controller returns, every key then runs.
  for (const stream of [bus.state, bus.timers]) {
    for await (const one of ownedIn(stream)) {
      if (one.controller === controller) own.push(one);
      else others.add(one.controller);
    }
  }
  if (own.length === 0) {
    const rest = others.size > 0 ? ` These have something: ${[...others].sort().join(", ")}.` : "";
    throw new UsageError(`Nothing is stored for a controller named "${controller}".${rest}`);
  }
  // A purge by subject would also move the consumers of the running services.
  for (let at = 0; at < own.length; at += REMOVALS_AT_ONCE)
    await Promise.all(own.slice(at, at + REMOVALS_AT_ONCE).map(({ stream, seq }) => stream.remove(seq)));
  const removed: Forgotten = { timers: 0, checkpoints: 0, leases: 0, limits: 0, effects: 0 };
  for (const one of own) if (!one.isChunk) removed[one.sort]++;
  return removed;
}
