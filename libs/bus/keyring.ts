import { createCipheriv, createDecipheriv, createHash, randomBytes } from "node:crypto";

const [KEY_BYTES, ID_BYTES, NONCE_BYTES, TAG_BYTES] = [32, 8, 12, 16];

/** The message is sound, but none of this process's keys opens it. */
export class MissingKeyError extends Error {
  override readonly name = "MissingKeyError";
}

export function generateKey(): string {
  return randomBytes(KEY_BYTES).toString("base64");
}

/** AES-256-GCM keys. The first one encrypts; all of them decrypt. */
export class Keyring {
  readonly #keys = new Map<string, Buffer>();

  /** `text` holds base64 keys, apart by commas or lines, with `#` comments. Errors never quote it. */
  constructor(text = "") {
    const words = text
      .replace(/#.*/g, "")
      .split(/[\s,]+/)
      .filter(Boolean);
    for (const [index, word] of words.entries()) {
      if (!/^[A-Za-z0-9+/_-]{43}=?$/.test(word)) {
        throw new RangeError(`key ${index + 1} is not ${KEY_BYTES} bytes in base64. Make one with: reckon keygen`);
      }
      const key = Buffer.from(word, "base64");
      this.#keys.set(
        createHash("sha256")
          .update("reckon key id")
          .update(key)
          .digest("hex")
          .slice(0, ID_BYTES * 2),
        key,
      );
    }
  }

  /** Names the key that encrypts; `undefined` if there is none. */
  get currentId(): string | undefined {
    return this.#keys.keys().next().value;
  }

  /** `context` is bound to the result, so that a sealed message cannot be moved to another subject. */
  seal(plain: Uint8Array, context: string): Buffer {
    const [current] = this.#keys;
    if (!current) throw new MissingKeyError("Secrets need an encryption key. Make one with: reckon keygen");
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv("aes-256-gcm", current[1], nonce).setAAD(Buffer.from(context));
    return Buffer.concat([
      Buffer.from(current[0], "hex"),
      nonce,
      cipher.update(plain),
      cipher.final(),
      cipher.getAuthTag(),
    ]);
  }

  open(sealed: Buffer, context: string): Buffer {
    if (sealed.length < ID_BYTES + NONCE_BYTES + TAG_BYTES) throw new RangeError("it is cut short");
    const id = sealed.toString("hex", 0, ID_BYTES);
    const key = this.#keys.get(id);
    if (!key)
      throw new MissingKeyError(
        `A message is encrypted with key ${id}, which is not here. Add it to RECKON_KEY or --key-file.`,
      );
    const decipher = createDecipheriv("aes-256-gcm", key, sealed.subarray(ID_BYTES, ID_BYTES + NONCE_BYTES));
    decipher.setAAD(Buffer.from(context)).setAuthTag(sealed.subarray(-TAG_BYTES));
    return Buffer.concat([decipher.update(sealed.subarray(ID_BYTES + NONCE_BYTES, -TAG_BYTES)), decipher.final()]);
  }
}
