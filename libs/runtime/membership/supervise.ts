import { Bus } from "../../bus/bus.js";
import { describeAddress } from "../../bus/connection.js";
import { BusError } from "../../bus/errors.js";
import { MissingKeyError } from "../../bus/keyring.js";
import { provision } from "../../bus/provision.js";
import type { StreamOptions } from "../../bus/stream.js";
import { aborted, pause } from "../../platform/abort.js";
import { messageOf } from "../../platform/error-message.js";
import { counter } from "../../platform/metrics.js";
import type { Member } from "../../protocol/state.js";
import { firstTimes } from "../host/once.js";
import type { ServiceContext } from "../host/service.js";
import { settleGeneration, type Memory } from "./generation.js";
import { Membership } from "./membership.js";

const TOPIC = "the bus";
const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [50, 1000];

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
  const { config, address, keyring, log, metrics, readiness, stopping } = context;
  const joins = counter(
    metrics,
    "reckon_bus_joins_total",
    "Times that a service joined the bus and built its state anew.",
    ["service"],
  );
  const onUnreadable = unreadableReporter(context, service);
  let memory: Memory | undefined;
  let retryMs = FIRST_RETRY_MS;

  while (!stopping.aborted) {
    let bus: Bus | undefined;
    let membership: Membership | undefined;
    const startedAtMs = Date.now();
    try {
      bus = await Bus.open({
        address,
        keyring,
        installation: config.name,
        clientName: `reckon ${config.name} ${service}`,
        onUnreadable,
      });
      const installation = await settleGeneration(bus, await provision(bus, config.bus), memory, log);
      const joining = new Membership(bus, service, installation, readiness);
      await joining.join(memory?.memberId);
      membership = joining;
      joins.inc({ service });
      log.info({ member: membership.id, nats: describeAddress(address) }, "Joined the bus");
      readiness.clear(TOPIC);
      readiness.reset(TOPIC);
      const working = work(membership);
      working.catch(() => undefined);
      await Promise.race([working, aborted(bus.signal)]);
      bus.signal.throwIfAborted();
      await membership.leave();
    } catch (thrown) {
      const error: unknown = bus?.signal.aborted ? bus.signal.reason : thrown;
      if (!(error instanceof BusError || error instanceof MissingKeyError))
        log.error({ err: error }, "Unexpected failure");
      readiness.fail(TOPIC, `Waiting for the bus. ${messageOf(error)}`);
    } finally {
      bus?.close();
      memory = membership?.memory ?? memory;
    }
    retryMs = Date.now() - startedAtMs > 10_000 ? FIRST_RETRY_MS : Math.min(retryMs * 2, LONGEST_RETRY_MS);
    await pause(retryMs, stopping);
  }
}
