import { nkeyAuthenticator, type Authenticator } from "nats";
import { readTextFile } from "../platform/text-file.js";
import { UsageError } from "../platform/usage-error.js";

const FIX = "NATS_NKEY must be the path of a file with a user's seed, which is 58 characters and begins with SU.";

/** Signs with the one seed in a file. Comments and a public key may stand around it. No error quotes the file. */
export function nkeyFrom(path: string): Authenticator {
  const text = readTextFile(path, FIX).replace(/(#|\/\/).*/g, "");
  const [seed, another] = new Set(text.match(/\bS[A-Z][A-Z2-7]{40,}\b/g));
  const refuse = (reason: string): UsageError => new UsageError(`${path}: ${reason}. ${FIX}`);
  if (!seed) throw refuse(/\bU[A-Z2-7]{55}\b/.test(text) ? "it holds only a public key" : "it holds no seed");
  if (another) throw refuse("it holds several seeds");
  if (!seed.startsWith("SU")) throw refuse("its seed is not a user's");
  const authenticator = nkeyAuthenticator(Buffer.from(seed));
  try {
    authenticator();
  } catch {
    throw refuse("its seed is damaged");
  }
  return authenticator;
}
