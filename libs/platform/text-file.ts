import { readFileSync, statSync } from "node:fs";
import { pin, pinned } from "./pinned.js";
import { UsageError } from "./usage-error.js";

/** Reads a text file as editors save it: UTF-8 or UTF-16, with or without a byte order mark, any line ends. */
export function readTextFile(path: string, fix: string, largestMiB: number = 1): string {
  return pinned<string>(`text ${path}`) ?? pin(`text ${path}`, readFromDisk(path, fix, largestMiB));
}

function readFromDisk(path: string, fix: string, largestMiB: number): string {
  let bytes: Buffer;
  try {
    const stats = statSync(path);
    if (stats.size > largestMiB * 2 ** 20) throw new Error(`it is over the limit of ${largestMiB} MiB`);
    if (stats.isCharacterDevice()) throw new Error("it is a device");
    bytes = readFileSync(path);
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    const reason =
      { ENOENT: "no such file", EISDIR: "it is a folder", EACCES: "permission denied" }[code ?? ""] ?? message;
    throw new UsageError(`${path}: ${reason}. ${fix}`, { cause });
  }
  const [first, second] = bytes;
  const encoding =
    (first === 0xff && second === 0xfe) || second === 0
      ? "utf-16le"
      : (first === 0xfe && second === 0xff) || first === 0
        ? "utf-16be"
        : "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch (cause) {
    throw new UsageError(`${path}: this is not UTF-8 text. Save it as UTF-8.`, { cause });
  }
}
