import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Bus } from "../libs/bus/bus.js";
import { Keyring } from "../libs/bus/keyring.js";
import { History } from "../libs/inspect/history/history.js";
import { linkedAbort } from "../libs/platform/abort.js";
import { systemClock } from "../libs/platform/clock.js";
import { changeId } from "../libs/protocol/key.js";
import { printable } from "../libs/runtime/host/logger.js";
import { paint } from "../libs/runtime/host/paint.js";
import { startReckon, waitFor } from "../libs/tooling/stack/index.js";
import { CONFIG, ROOT, type Installation } from "./installation.js";
import { Narrator } from "./narrator.js";
import { backdropIsAtRest, STEPS, type Step } from "./steps.js";

/** Time to read a step, for a person at a terminal. */
const READING_MS = process.stdout.isTTY ? 1500 : 0;

const BAD_CHANGE = `for (const page of ctx.list(kinds.ConfigMap, { owner: site }))
  if (page.metadata.name === site.metadata.name) return ctx.delete(page);
`;

export function heading(title: string, about = ""): void {
  console.log(`\n${paint("bold", title)} ${about}`.trimEnd());
}

async function play(step: Step, { stack }: Installation, narrator: Narrator, signal: AbortSignal): Promise<void> {
  console.log(`   ${step.action}`);
  const change = changeId(await step.act(stack.kube));
  await waitFor("the event in the log", () => narrator.tellEvent(change), { signal });
  const isLogged = (): boolean =>
    narrator
      .tellRuns(step.controller)
      .some(({ writes }) =>
        writes.some(({ status, description }) => status === "applied" && description.includes(step.lastWrite)),
      );
  await waitFor(`"${step.lastWrite}" in the log`, isLogged, { signal });
  const seen = await waitFor(`${step.controller} to converge`, () => step.seen(stack.kube.api), { signal });
  console.log(`   ${paint("green", `✓ ${printable(seen)}`)}`);
}

/** Runs a real command, and shows its output. */
async function command({ stack }: Installation, args: string[], status: number, shown = args): Promise<void> {
  console.log(`   ${paint("bold", `$ reckon ${shown.join(" ")}`)}`);
  const onLine = (line: string): void => console.log(`   ${line}`.trimEnd());
  const { code } = await startReckon(args, { env: stack.env, cwd: ROOT, onLine }).exited;
  if (code !== status) throw new Error(`reckon ${args[0]} ended with status ${code}, and should have given ${status}.`);
}

async function askTheLog(installation: Installation, signal: AbortSignal): Promise<void> {
  heading("Why?", "Every run is recorded, so you can ask who set a field, and what led to it");
  await command(installation, ["why", "configmap/hello", "data.index.html"], 0);
  await systemClock.pause(2 * READING_MS, signal);
  signal.throwIfAborted();

  heading("Replay", "runs the recorded history through the code on disk, with no cluster");
  await command(installation, ["replay", "--config", CONFIG], 0);
  await systemClock.pause(READING_MS, signal);
  signal.throwIfAborted();

  heading("Plan", "shows what deploying a change would do, before it does it");
  console.log("   This change gives the registry a new image, and has website.ts clear away old pages.");
  console.log("   By mistake it has === where it needs !==.");
  const [module, config] = [join(installation.stack.dir, "website.ts"), join(installation.stack.dir, "changed.yaml")];
  const code = readFileSync(join(ROOT, "examples/website/website.ts"), "utf8");
  writeFileSync(module, code.replace("    ctx.apply(", `${BAD_CHANGE}$&`));
  const settings = {
    registryVersion: "2.6.4",
    operatorName: "reckon",
    images: { mem: "images.example/registry-mem:2.6.5" },
  };
  writeFileSync(
    config,
    JSON.stringify({ controllers: [{ use: "./website.ts" }, { use: "registry-deployment", settings }] }),
  );
  await command(installation, ["plan", "--config", config], 1, ["plan", "--config", "changed.yaml"]);
}

/** Throws unless every step was seen to converge, in the log and on the API server. */
export async function giveTour(installation: Installation, signal: AbortSignal): Promise<void> {
  const { stack, name } = installation;
  await waitFor("the first runs", () => backdropIsAtRest(stack.kube.api), { signal });
  const options = { address: { url: stack.nats.url }, keyring: new Keyring(), installation: name };
  const bus = await Bus.open({ ...options, clientName: "tour" });
  const narrating = linkedAbort(signal);
  try {
    const narrator = new Narrator(History.ofBus(bus), narrating.signal);
    for (const step of STEPS) {
      if (step.about) heading(step.controller, step.about);
      else console.log();
      await play(step, installation, narrator, signal);
      await systemClock.pause(READING_MS, signal);
    }
  } finally {
    narrating.abort();
    bus.close();
  }
  await askTheLog(installation, signal);
}
