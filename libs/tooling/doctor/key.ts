// Whether there is a key where one is needed, and it opens what is stored.
import type { Bus } from "../../bus/bus.js";
import { decodeFrame, isSealed } from "../../bus/frame.js";
import { MissingKeyError, type Keyring } from "../../bus/keyring.js";
import type { Stream } from "../../bus/stream.js";
import type { Plan } from "../../core/controller/plan.js";
import { isSecret } from "../../protocol/source.js";
import { subjects, type StreamName } from "../../protocol/subjects.js";
import { z } from "zod";
import { failed, listed, ok, unknown, type Verdict } from "./finding.js";

export interface SealedMessage {
  readonly stream: string;
  readonly subject: string;
  readonly frame: Buffer;
}

/** The newest message in each place where these controllers store what is encrypted. It makes no consumer. */
export async function newestSealed(
  bus: Bus,
  plans: readonly Plan[],
  present: readonly StreamName[],
): Promise<SealedMessage[]> {
  const places = plans.flatMap(({ name, sources }): [Stream, string][] => [
    // Three tokens after the source leave out its markers.
    ...sources
      .filter((one) => isSecret(one) && !one.across)
      .map(({ id }): [Stream, string] => [bus.events, `${id}.*.*.*`]),
    ...[bus.decisions, bus.results, bus.timers].map((stream): [Stream, string] => [stream, subjects.controller(name)]),
    [bus.state, subjects.memos(name)],
  ]);
  const newest = async ([stream, filter]: [Stream, string]): Promise<SealedMessage[]> => {
    const message = present.includes(stream.role) ? await stream.last(filter) : undefined;
    const frame = message && (await stream.frameOf(message));
    return frame && isSealed(frame) ? [{ stream: stream.name, subject: message.subject, frame }] : [];
  };
  return (await Promise.all(places.map(newest))).flat();
}

function lacksKeyFor({ frame, subject }: SealedMessage, keyring: Keyring): boolean {
  try {
    decodeFrame(frame, subject, z.unknown(), keyring);
    return false;
  } catch (error) {
    return error instanceof MissingKeyError;
  }
}

/** `home` says where the keys are kept. `stored` is an error if NATS could not be read. */
export function judgeKey(keyring: Keyring, home: string, stored: readonly SealedMessage[] | Error): Verdict {
  const id = keyring.currentId;
  const isInUse = !(stored instanceof Error) && stored.length > 0;
  if (id === undefined) {
    const fix = isInUse
      ? `Put the key that the services have used into ${home}.`
      : `Put the services' key into ${home}. For a new installation, make one with: reckon keygen`;
    return failed("A controller touches Secrets, which are stored only encrypted, and there is no key.", fix);
  }
  if (stored instanceof Error)
    return unknown(
      `The key ${id} could not be tried on what is stored. ${stored.message}`,
      "Fix the findings about NATS.",
    );
  const locked = new Set(stored.filter((message) => lacksKeyFor(message, keyring)).map(({ stream }) => stream));
  if (locked.size === 0)
    return ok(
      isInUse
        ? `It is ${id}. The newest encrypted messages can be opened.`
        : `It is ${id}. Nothing encrypted is stored yet.`,
    );
  return failed(
    `Messages in ${listed([...locked])} were encrypted with another key than ${id}.`,
    `Add that key to ${home}, after the new one. If it is lost, delete the five streams and start again.`,
  );
}
