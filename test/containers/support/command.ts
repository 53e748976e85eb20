import { spawn } from "node:child_process";
import { basename } from "node:path";
import { guardProcessGroup } from "../../../libs/tooling/stack/watchdog.js";
import { OUTSIDE_NPM } from "../../support/package.js";

export interface RunOptions {
  input?: string;
  cwd?: string;
  /** Laid over this process's environment; `undefined` removes a variable. */
  env?: Record<string, string | undefined>;
}

/** Gives the standard output. Unless the status is 0, it throws with the end of both outputs. */
export type Run = (program: string, args: readonly string[], options?: RunOptions) => Promise<string>;

const REPORTED_CHARS = 6_000;

export const run: Run = (program, args, { input = "", cwd, env } = {}) =>
  new Promise((resolve, reject) => {
    const child = spawn(program, args, { cwd, env: { ...process.env, ...OUTSIDE_NPM, ...env }, detached: true });
    if (child.pid !== undefined) child.on("exit", guardProcessGroup(child.pid));
    let [stdout, stderr] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", (text: string) => (stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr += text));
    // A program may end without reading its input, and its status says whether that is a failure.
    child.stdin.on("error", () => {}).end(input);
    child.on("error", reject).on("close", (code, signal) => {
      if (code === 0) return resolve(stdout);
      const output = [stdout, stderr].map((text) => text.slice(-REPORTED_CHARS)).join("");
      reject(new Error(`${basename(program)} ${args.join(" ")} ended with ${signal ?? code}:\n${output}`));
    });
  });

export const succeeds = (work: Promise<unknown>): Promise<boolean> => work.then(() => true).catch(() => false);
