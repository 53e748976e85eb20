import { holdsCopy } from "../../bus/copy.js";
import { BusError } from "../../bus/errors.js";
import { provision } from "../../bus/provision.js";
import type { StreamOptions } from "../../bus/stream.js";
import { aborted } from "../../platform/abort.js";
import { counter } from "../../platform/metrics.js";
import type { Member } from "../../protocol/state.js";
import { firstTimes } from "../host/once.js";
import type { ServiceContext } from "../host/service.js";
import { stayOnBus } from "../host/stay-on-bus.js";
import { settleGeneration } from "./generation.js";
import { Membership } from "./membership.js";

const awaitingCopy = (name: string): string =>
  "The timers and the history are still in the small install. Apply `reckon manifests --size growing`, which copies " +
  `them. To start without them, delete the StatefulSet and the ConfigMap ${name}-small, and restart this Pod.`;

function unreadableReporter({ log, metrics }: ServiceContext, service: string): StreamOptions["onUnreadable"] {
  const total = counter(
    metrics,
    "reckon_unreadable_messages_total",
    "Messages set aside as garbage or as being from a later release.",
    ["service", "stream"],
  );
  const isFirst = firstTimes();
  return (stream, { seq, subject, atMs }, reason) => {
    if (!isFirst(`${stream} ${seq} ${atMs}`)) return;
    total.inc({ service, stream });
    log.warn({ stream, seq, subject }, `Set aside a message: ${reason}`);
  };
}

/**
 * Keeps a service on the bus. `work` gets a fresh membership, builds its state from the bus, and returns once it has
 * drained after `context.stopping`. When anything fails, all of that is dropped and `work` is called again, so
 * recovery from every fault is the same code as starting.
 */
export async function supervise(
  context: ServiceContext,
  service: Member["service"],
  work: (membership: Membership) => Promise<void>,
): Promise<void> {
  const { config, busEndpoint, log, metrics, readiness, supervisor } = context;
  const joins = counter(
    metrics,
    "reckon_bus_joins_total",
    "Times that a service joined the bus and built its state anew.",
    ["service"],
  );
  const onUnreadable = unreadableReporter(context, service);
  let memory = supervisor?.memory;

  await stayOnBus(context, { role: service, onUnreadable }, async (bus, ready) => {
    if (config.awaitsCopy && !memory && !(await holdsCopy(bus))) throw new BusError(awaitingCopy(config.name));
    const installation = await settleGeneration(bus, await provision(bus, config.bus), memory, log);
    const heart = supervisor?.heartFor(bus.signal, () => membership.memory);
    const membership: Membership = new Membership(bus, service, installation, readiness, memory, heart);
    membership.configured = config.plans.map(({ name }) => name);
    await membership.join();
    try {
      joins.inc({ service });
      log.info({ member: membership.id, nats: busEndpoint.description }, "Joined the bus");
      ready();
      const working = work(membership);
      working.catch(() => undefined);
      await Promise.race([working, aborted(bus.signal)]);
      bus.signal.throwIfAborted();
      await membership.leave();
    } finally {
      memory = membership.memory;
    }
  });
}
