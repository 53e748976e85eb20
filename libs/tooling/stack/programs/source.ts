import { accessSync, constants, statSync } from "node:fs";
import { basename, delimiter, resolve } from "node:path";
import { type ProcessOptions, describeExit, startProcess } from "../process.js";

export type Program = "etcd" | "kube-apiserver" | "nats-server" | "kube-controller-manager" | "kubectl";

/** Somewhere to get programs from. */
export interface Source {
  readonly name: string;
  readonly offers: readonly Program[];
  /** Puts the programs somewhere under `scratch` and returns their folders. `report` says how far it has come. */
  fetch(programs: readonly Program[], scratch: string, report: (detail: string) => void): Promise<string[]>;
}

const STEP_LIMIT_MS = 20 * 60_000;

export const searchPath = (env: NodeJS.ProcessEnv): string[] => (env.PATH ?? "").split(delimiter);

/** The first executable file of this name in these folders. */
export function locate(name: string, folders: readonly (string | undefined)[]): string | undefined {
  return folders
    .flatMap((folder) => (folder ? [resolve(folder, name)] : []))
    .find((path) => {
      try {
        accessSync(path, constants.X_OK);
        return statSync(path).isFile();
      } catch {
        return false;
      }
    });
}

/** Runs one step of an installation, and fails with the end of its output. */
export async function runStep(command: string, args: readonly string[], options?: ProcessOptions): Promise<void> {
  const step = startProcess(command, args, options);
  const timer = setTimeout(() => step.signal("SIGKILL"), STEP_LIMIT_MS);
  const exit = await step.exited;
  clearTimeout(timer);
  if (exit.code !== 0) throw new Error(`${basename(command)} ${describeExit(exit)}: ${step.tail(5)}`);
}
