// Takes a stopped installation from one NATS to another.
import { FORMAT } from "../protocol/format.js";
import { copiedSchema, HEARTBEAT_MS } from "../protocol/state.js";
import { STREAMS, subjects } from "../protocol/subjects.js";
import type { Bus } from "./bus.js";
import { copyStream } from "./copy-stream.js";
import { BusError, hasCode, JETSTREAM_CODES } from "./errors.js";
import { requireInstallation } from "./provision.js";
import type { Stream } from "./stream.js";

interface Info {
  readonly config: { readonly description?: string };
  readonly state: { readonly messages: number; readonly last_seq: number };
  readonly cluster?: { readonly leader?: string; readonly replicas?: readonly { readonly current: boolean }[] };
}

const [SETTLE_POLL_MS, SETTLE_POLLS] = [100, 3000];

function infoOf({ connection, name }: Stream): Promise<Info | undefined> {
  return connection.api<Info>(`STREAM.INFO.${name}`).catch((error: unknown) => {
    if (hasCode(error, JETSTREAM_CODES.streamNotFound)) return undefined;
    throw error;
  });
}

/** Whether a copy to this bus has finished. Until then its streams may be there, and lack messages. */
export async function holdsCopy(bus: Bus): Promise<boolean> {
  if (!(await infoOf(bus.state))) return false;
  return (await bus.state.read(subjects.copied, copiedSchema)).value !== undefined;
}

/** The description holds an id that is drawn when a stream is made. */
const isSameStream = (a: Info, b: Info | undefined): boolean => a.config.description === b?.config.description;

const isWhole = (original: Info, copy: Info | undefined): boolean =>
  isSameStream(original, copy) &&
  copy?.state.last_seq === original.state.last_seq &&
  copy.state.messages === original.state.messages;

async function isOneServer({ connection: from }: Bus, { connection: to }: Bus): Promise<boolean> {
  let heard = false;
  const subject = to.transport.newInbox();
  const subscription = to.transport.subscribe(subject, () => (heard = true));
  await to.transport.ping();
  from.send(subject);
  await from.transport.ping();
  await to.transport.ping();
  subscription.unsubscribe();
  return heard;
}

async function untilWhole(stream: Stream, original: Info, replicas: number): Promise<void> {
  for (let polls = 0; polls < SETTLE_POLLS; polls++) {
    const info = await infoOf(stream);
    const copies = 1 + (info?.cluster?.replicas ?? []).filter(({ current }) => current).length;
    if (isWhole(original, info) && copies >= replicas) return;
    await stream.connection.platform.clock.pause(SETTLE_POLL_MS);
  }
  throw new BusError(`The copy of ${stream.name} has not become whole. Look at the NATS log, and run this again.`);
}

/**
 * Changes nothing on `from`, and can be run again after any failure. Resolves to the number of messages, or to nothing
 * if an earlier call has finished.
 */
export async function copyInstallation(from: Bus, to: Bus, replicas: number): Promise<number | undefined> {
  await requireInstallation(from);
  const survey = (bus: Bus): Promise<(Info | undefined)[]> => Promise.all(STREAMS.map((role) => infoOf(bus[role])));
  const [originals, present] = [await survey(from), await survey(to)];
  const streams = STREAMS.map((role, at) => {
    const original = originals[at];
    if (!original) throw new BusError(`The NATS to copy from lacks ${from[role].name}, so there is nothing to keep.`);
    return { role, original, there: present[at] };
  });
  const related = streams.every(({ original, there }) => isSameStream(original, there));
  const { value: mark } = related ? await to.state.read(subjects.copied, copiedSchema) : {};
  const stateSeq = streams.at(-1)?.original.state.last_seq ?? 0;
  if (mark?.stateSeq === stateSeq) return undefined;

  if (related && (await isOneServer(from, to)))
    throw new BusError("Both addresses lead to the same NATS. Give the new one with --nats or NATS_URL.");

  const requireStopped = async (): Promise<void> => {
    const now = await survey(from);
    if (now.every((info, at) => info?.state.last_seq === originals[at]?.state.last_seq)) return;
    throw new BusError("Services still run on the NATS to copy from. Stop them, and run this again.");
  };
  await from.platform.clock.pause(3 * HEARTBEAT_MS);
  await requireStopped();
  // Nothing is ever deleted or replaced. A stream that an interrupted call has finished is left as it is.
  const inTheWay = streams.find(({ original, there }) => there && !isWhole(original, there));
  if (inTheWay) {
    throw new BusError(
      `The NATS to copy to already has a ${to[inTheWay.role].name}, which differs. To lose what it holds, stop its services and delete the installation's streams there.`,
    );
  }

  for (const { role, original, there } of streams) {
    if (!there) await copyStream(from[role], to[role], replicas);
    await untilWhole(to[role], original, replicas);
  }
  await requireStopped();
  await to.state.publish(subjects.copied, { v: FORMAT, stateSeq });
  return streams.reduce((sum, { original }) => sum + original.state.messages, 0);
}
