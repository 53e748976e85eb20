import { spawn } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { resolve } from "node:path";

// Exit handlers do not run after SIGKILL, but the kernel always closes a dead process's pipes. So a shell in its own
// session reads one, remembers the last complete line, and runs that line when the pipe ends.
const SCRIPT = `trap '' INT TERM HUP; nl='\n'; while IFS= read -r line; do last=$line; done; eval "$last"`;

const groups = new Set<number>();
const folders = new Set<string>();
let pipe: Socket | undefined;

const quote = (text: string): string => `'${text.replaceAll("'", `'\\''`).replaceAll("\n", `'"$nl"'`)}'`;

function startWatchdog(): Socket {
  const shell = spawn("/bin/sh", ["-c", SCRIPT, "reckon-watchdog"], {
    detached: true,
    cwd: "/",
    env: { PATH: `/usr/bin:/bin:${process.env.PATH ?? ""}` },
    stdio: ["pipe", "ignore", "ignore"],
  });
  const input = shell.stdin as Socket;
  const forget = (): void => {
    if (pipe === input) pipe = undefined;
  };
  shell.on("error", forget).on("exit", forget).unref();
  input.on("error", forget).unref();
  return input;
}

function tellWatchdog(): void {
  const kills = [...groups].map((pid) => `kill -s KILL -- -${pid};`);
  // A dying server can add a file while its folder is being removed, hence the second attempt.
  const removals = [...folders].map(quote).map((path) => `rm -rf ${path} || { sleep 1; rm -rf ${path}; };`);
  pipe ??= startWatchdog();
  pipe.write(`${[...kills, ...removals].join(" ")}\n`);
}

/** Has a process group killed if this process ends, however it ends. Returns the function that cancels this. */
export function guardProcessGroup(pid: number): () => void {
  groups.add(pid);
  tellWatchdog();
  return () => {
    groups.delete(pid);
    tellWatchdog();
  };
}

export interface ScratchFolder {
  readonly path: string;
  remove(): Promise<void>;
}

/** A new private folder that goes away on `remove()`, or when this process ends. */
export function scratchFolder(prefix: string, parent: string = tmpdir()): ScratchFolder {
  const path = mkdtempSync(resolve(parent, `${prefix}-`));
  folders.add(path);
  tellWatchdog();
  return {
    path,
    async remove() {
      await rm(path, { recursive: true, force: true, maxRetries: 3 });
      folders.delete(path);
      tellWatchdog();
    },
  };
}
