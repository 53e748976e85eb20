import { existsSync, readFileSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { UsageError } from "../../platform/usage-error.js";
import { describeExit, startProcess } from "../stack/process.js";
import type { Project, ProjectRequest } from "./project.js";

const MAIN = fileURLToPath(new URL("project-main.js", import.meta.url));

/**
 * Reads the project in a process of its own, so that a module that hangs, exits or leaves timers behind costs only
 * that process. Aborting `signal` ends it. Throws `UsageError`.
 */
export async function loadProject(request: ProjectRequest, signal?: AbortSignal): Promise<Project> {
  const answerFile = `${request.copy}.answer`;
  rmSync(answerFile, { force: true });
  const child = startProcess(process.execPath, [MAIN, JSON.stringify(request), answerFile]);
  const end = (): void => child.signal("SIGKILL");
  signal?.addEventListener("abort", end);
  const exit = await child.exited;
  signal?.removeEventListener("abort", end);
  signal?.throwIfAborted();
  if (!existsSync(answerFile)) {
    const message = `${request.config}: a module ended the process while it was loading, which ${describeExit(exit)}.`;
    throw new UsageError(`${message}\n${child.tail()}`.trim());
  }
  const { project, error } = JSON.parse(readFileSync(answerFile, "utf8")) as { project?: Project; error?: string };
  if (!project) throw new UsageError(error);
  return project;
}
