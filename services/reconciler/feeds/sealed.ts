import type { ZodType } from "zod";
import { MissingKeyError } from "../../../libs/bus/keyring.js";
import type { RawMessage } from "../../../libs/bus/message.js";
import type { Stream } from "../../../libs/bus/stream.js";

/** Like `decode`, but a message that no key opens is set aside too, and gives `null`. */
export async function decodeOrSetAside<T>(
  stream: Stream,
  message: RawMessage,
  schema: ZodType<T>,
): Promise<T | undefined | null> {
  try {
    return await stream.decode(message, schema);
  } catch (error) {
    if (!(error instanceof MissingKeyError)) throw error;
    stream.setAside(message, error.message);
    return null;
  }
}
