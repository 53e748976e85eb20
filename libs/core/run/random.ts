import { createHash } from "node:crypto";

/** SHA-256 in counter mode, 53 bits a number. Recorded seeds depend on this exact sequence, so it is part of the format. */
export function wideRandom(seed: string, stream: string): () => number {
  let counter = 0;
  return () => {
    const digest = createHash("sha256").update(`${seed} ${stream} ${counter++}`).digest();
    return Number(digest.readBigUInt64BE() >> 11n) / 2 ** 53;
  };
}

/** SplitMix32. Recorded seeds depend on this exact sequence, so it is part of the format. */
export function seededRandom(seed: number): () => number {
  let state = seed | 0;
  return () => {
    state = (state + 0x9e3779b9) | 0;
    let mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return ((mixed ^ (mixed >>> 15)) >>> 0) / 2 ** 32;
  };
}

const SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789";

const SUFFIX_LENGTH = 5;

/** `undefined` for a name that `generatedName` cannot give. */
export function prefixOf(name: string): string | undefined {
  const isGenerated = [...name.slice(-SUFFIX_LENGTH)].every((letter) => SUFFIX_LETTERS.includes(letter));
  return isGenerated ? name.slice(0, -SUFFIX_LENGTH) : undefined;
}

/** A name as the API server would make it from `generateName`: at most 63 characters, five of them random. */
export function generatedName(prefix: string, random: () => number): string {
  const suffix = Array.from({ length: SUFFIX_LENGTH }, () => SUFFIX_LETTERS.charAt(random() * SUFFIX_LETTERS.length));
  return prefix.slice(0, 58) + suffix.join("");
}
