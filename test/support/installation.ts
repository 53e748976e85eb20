import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, onTestFailed, onTestFinished } from "vitest";
import {
  type LocalStack,
  type StackOptions,
  scratchFolder,
  startReckon,
  startStack,
} from "../../libs/tooling/stack/index.js";
import { startJournal } from "./journal.js";
import { openBus, recordedBy } from "./recorded.js";

/** One stack for all the tests of a file. The returned object is filled in before the first of them. */
export function useStack(options: StackOptions = {}): LocalStack {
  const stack = {} as LocalStack;
  beforeAll(async () => void Object.assign(stack, await startStack(options)));
  afterAll(() => stack.stop?.());
  return stack;
}

/** Node reads a machine's further authorities at every start, which is slow, and no server here needs them. */
const LOCAL_ONLY = { NODE_EXTRA_CA_CERTS: undefined };

/** Runs a command to its end. */
export async function runReckon(args: string[], options: Parameters<typeof startReckon>[1] = {}) {
  const output = { stdout: "", stderr: "" };
  const onLine = (line, stream) => void (output[stream] += `${line}\n`);
  const child = startReckon(args, { ...options, env: { ...LOCAL_ONLY, ...options.env }, onLine });
  return { code: (await child.exited).code, ...output };
}

let installations = 0;

/**
 * An installation of its own for the current test, with a folder for its files. When the test ends its processes are
 * killed, and if it failed their logs are printed.
 */
export function installationOn({ env }: { env: Record<string, string> }) {
  const name = `test-${++installations}`;
  const folder = scratchFolder("reckon-test");
  const config = join(folder.path, "reckon.yaml");
  const journal = startJournal(join(folder.path, "journal.jsonl"));
  const started: [string, ReturnType<typeof startReckon>][] = [];
  onTestFailed(() => started.forEach(([command, child]) => console.log(`--- ${command}\n${child.tail(25)}`)));
  onTestFinished(async () => {
    await Promise.all(started.map(([, child]) => child.kill()));
    await folder.remove();
  });

  function file(path: string, text: string) {
    mkdirSync(dirname(join(folder.path, path)), { recursive: true });
    writeFileSync(join(folder.path, path), text);
    return join(folder.path, path);
  }
  /** Starts a service without waiting for it. */
  function launch(command: string, options: { config?: string; args?: string[]; env?: object } = {}) {
    const args = [command, "--config", options.config ?? config, "--port", "0", ...(options.args ?? [])];
    const child = startReckon(args, { env: { ...LOCAL_ONLY, ...env, ...journal.env, ...options.env } });
    started.push([command, child]);
    return child;
  }

  return {
    name,
    dir: folder.path,
    config,
    file,
    launch,
    seen: journal.seen,
    recorded: recordedBy(env, name),
    services: () => started.map(([, child]) => child),
    /** Writes a configuration file, by default the one that services start with. */
    configure: (values: object, path = "reckon.yaml") =>
      file(path, JSON.stringify({ name, bus: { maxBytes: "64Mi" }, ...values })),
    /** Starts services, and waits until all are ready. */
    async start(...commands: string[]) {
      const children = commands.map((command) => launch(command));
      await Promise.all(children.map((child) => child.ready()));
      return children;
    },
    /** Runs a command to its end, in the installation's folder. */
    run: (...args: string[]) => runReckon(args, { env, cwd: folder.path }),
    /** A connection to the installation's streams, for looking at them or planting messages. */
    async bus() {
      const bus = await openBus(env, name);
      onTestFinished(() => bus.close());
      return bus;
    },
  };
}
