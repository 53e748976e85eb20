import {
  chmodSync,
  copyFileSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  type Stats,
  symlinkSync,
} from "node:fs";
import { join } from "node:path";

function isSame(from: string, source: Stats, to: string, copy: Stats): boolean {
  if (source.isDirectory()) return copy.isDirectory();
  if (source.isSymbolicLink()) return copy.isSymbolicLink() && readlinkSync(from) === readlinkSync(to);
  return copy.isFile() && source.size === copy.size && readFileSync(from).equals(readFileSync(to));
}

function copyEntry(from: string, to: string): void {
  const source = lstatSync(from);
  const copy = lstatSync(to, { throwIfNoEntry: false });
  const isKept = copy !== undefined && isSame(from, source, to, copy);
  if (!isKept) rmSync(to, { recursive: true, force: true });
  if (source.isDirectory()) return copyProject(from, to);
  if (source.isSymbolicLink()) return isKept ? undefined : symlinkSync(readlinkSync(from), to);
  if (!isKept) copyFileSync(from, to);
  chmodSync(to, source.mode & 0o111 ? 0o755 : 0o644);
}

/**
 * Makes `to` a copy of the folder `from` that any user can read, without `.git`, sockets and the like. It leaves
 * unchanged files alone, since services may be running from them.
 */
export function copyProject(from: string, to: string): void {
  mkdirSync(to, { recursive: true });
  chmodSync(to, 0o755);
  const names = new Set(
    readdirSync(from, { withFileTypes: true })
      .filter((entry) => entry.name !== ".git" && (entry.isFile() || entry.isDirectory() || entry.isSymbolicLink()))
      .map(({ name }) => name),
  );
  for (const name of readdirSync(to)) if (!names.has(name)) rmSync(join(to, name), { recursive: true });
  for (const name of names) copyEntry(join(from, name), join(to, name));
}
