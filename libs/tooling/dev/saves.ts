// Polling, because it also sees an editor's rename over a file, and works on mounted and network folders.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { systemClock } from "../../platform/clock.js";

const POLL_MS = 200;
/** Bounds the search when the configuration lies in a folder such as the home directory. */
const MOST_ENTRIES = 5000;

function stampOf(path: string): string {
  try {
    const { ino, size, mtimeMs } = statSync(path);
    return `${ino} ${size} ${mtimeMs}`;
  } catch {
    return "";
  }
}

function entriesOf(folder: string): { name: string; isDirectory(): boolean }[] {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch {
    return [];
  }
}

/** The files under a folder that could be a module, a configuration or a manifest, nearest first. */
export function sourcesIn(root: string): string[] {
  const [folders, files]: [string[], string[]] = [[root], []];
  let seen = 0;
  for (const folder of folders) {
    for (const entry of entriesOf(folder)) {
      if (++seen > MOST_ENTRIES) return files;
      if (entry.name.startsWith(".") || entry.name === "node_modules") continue;
      if (entry.isDirectory()) folders.push(join(folder, entry.name));
      else if (/\.([cm]?[jt]sx?|json|ya?ml)$/.test(entry.name)) files.push(join(folder, entry.name));
    }
  }
  return files;
}

/** Tells which files were saved since it was made. */
export class Saves {
  readonly #stamps = new Map<string, string>();

  constructor(files: readonly string[]) {
    this.include(files);
  }

  /** Notes the current state of the files that are not tracked yet, so that only their later saves count. */
  include(files: readonly string[]): void {
    for (const file of files) if (!this.#stamps.has(file)) this.#stamps.set(file, stampOf(file));
  }

  /** The first of `watched` to be edited, made or removed, once it has stopped changing. `undefined` on abort. */
  async next(watched: () => readonly string[], signal: AbortSignal): Promise<string | undefined> {
    let last: string | undefined;
    for (; !signal.aborted; await systemClock.pause(POLL_MS, signal)) {
      const saved = watched().filter((file) => stampOf(file) !== (this.#stamps.get(file) ?? ""));
      const state = saved.map(stampOf).join();
      if (saved.length > 0 && state === last) return saved[0];
      last = saved.length > 0 ? state : undefined;
    }
    return undefined;
  }
}
