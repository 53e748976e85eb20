import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { generateKey } from "../../bus/keyring.js";
import { systemClock } from "../../platform/clock.js";
import { messageOf } from "../../platform/error-message.js";
import { UsageError } from "../../platform/usage-error.js";
import { printable } from "../../runtime/host/logger.js";
import { paint } from "../../runtime/host/paint.js";
import { exportLine, startReckon, type ReckonProcess } from "../stack/index.js";
import { describeExit } from "../stack/process.js";
import { parseLog } from "../stack/reckon.js";
import { formatRecord } from "./log-line.js";
import type { Project } from "./project.js";
import type { Servers } from "./servers.js";

export interface SessionOptions {
  readonly servers: Servers;
  readonly folder: string;
  /** The configuration that the services read. */
  readonly config: string;
  readonly local: boolean;
  readonly manifests: readonly string[];
  readonly port: number;
  readonly verbose: boolean;
}

export const say = (text: string): void => console.log(paint("bold", printable(text)));
export const complain = (text: string): void => console.error(paint("red", printable(text)));

/** The processes that `reckon dev` keeps on one set of servers. */
export class Session {
  readonly #keyFile: string;
  readonly #ending = new Set<ReckonProcess>();
  #console: { name: string; process: ReckonProcess } | undefined;
  #current: { project: Project; processes: ReckonProcess[] } | undefined;
  #announced: string | undefined;

  constructor(private readonly options: SessionOptions) {
    // The key is made even if no controller touches Secrets yet, since any save may add one that does.
    this.#keyFile = join(options.folder, "reckon.key");
    writeFileSync(this.#keyFile, generateKey(), { mode: 0o600 });
  }

  /** Replaces the running code. It resolves once the new code is ready, or `signal` aborts. */
  async run(project: Project, signal: AbortSignal): Promise<void> {
    const { servers, config, local, manifests } = this.options;
    const objects = await servers.prepare(project, manifests);
    if (this.#current) await servers.forgetWebhooks(this.#current.project);
    await this.#end(this.#current?.processes ?? []);

    const flags = ["--config", config, "--port", "0"];
    const processes = [this.#start(["run", ...flags])];
    if (project.hasWebhooks && local) processes.push(this.#start(["webhook", ...flags, "--tls-port", "0"]));
    this.#current = { project, processes };
    await this.#announce(project);
    // This wait has no time limit and prints nothing: a service may need long, and logs what it is waiting for.
    for (const one of processes) {
      while (!signal.aborted && (await one.problems().catch(() => ["Not answering"])).length > 0) {
        if (!one.running) throw new Error("The services did not start.");
        await systemClock.pause(50, signal);
      }
    }
    if (signal.aborted) return;
    say(`Running ${project.controllers.join(", ")}. Save a file to reload; Ctrl-C stops everything.`);
    for (const object of objects) {
      const name = `${object.kind} ${object.metadata?.name}`;
      await servers.apply(object).catch((error: unknown) => complain(`Cannot apply ${name}: ${messageOf(error)}`));
    }
  }

  stop(): Promise<void> {
    return this.#end([...(this.#current?.processes ?? []), ...(this.#console ? [this.#console.process] : [])]);
  }

  async #announce({ name, sensitive, hasWebhooks }: Project): Promise<void> {
    const { servers, port, local } = this.options;
    if (this.#console?.name !== name || !this.#console.process.running) {
      if (this.#console) await this.#end([this.#console.process]);
      this.#console = { name, process: this.#start(["console", "--name", name, "--port", String(port)], true) };
    }
    const { process } = this.#console;
    const url = await process.url().catch(() => {
      throw new UsageError(process.tail().replace(/^reckon: /, ""));
    });
    const text = [
      `Console: ${url}`,
      "For kubectl and reckon in another terminal:",
      `  ${exportLine({ ...servers.env, ...(sensitive && { RECKON_KEY_FILE: this.#keyFile }) })}`,
      ...(hasWebhooks && !local
        ? ["Webhooks are not served to this cluster. For that, see: reckon webhook --help"]
        : []),
    ].join("\n");
    if (text !== this.#announced) console.log(`\n${text}\n`);
    this.#announced = text;
  }

  #start(args: readonly string[], quiet = false): ReckonProcess {
    const { servers, verbose, local } = this.options;
    const child = startReckon([...args, "--log-level", verbose ? "debug" : "info"], {
      env: { ...(!local && { KUBECONFIG: process.env.KUBECONFIG }), ...servers.env, RECKON_KEY_FILE: this.#keyFile },
      onLine(line) {
        const record = parseLog(line);
        const text = record?.time === undefined ? printable(line) : formatRecord(record, verbose);
        if (text !== undefined && !quiet) console.log(text);
      },
    });
    void child.exited.then((exit) => {
      if (!this.#ending.delete(child) && !quiet)
        complain(`reckon ${args[0]} ${describeExit(exit)}. Save a file to start it again.`);
    });
    return child;
  }

  async #end(processes: readonly ReckonProcess[]): Promise<void> {
    const running = processes.filter((one) => one.running);
    for (const one of running) this.#ending.add(one);
    // Code that is stuck in a loop never sees SIGTERM.
    await Promise.all(running.map((one) => one.stop({ graceMs: 3000 })));
  }
}
