import { appendFileSync, existsSync } from "node:fs";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { defineController, generationChanged, kinds, requeueAfter, type Context, type WatchEvent } from "kube-reckon";
import { z } from "zod";
import { Chore, Errand } from "../kinds.js";

function compute(forMs: number): void {
  for (const untilMs = performance.now() + forMs; performance.now() < untilMs;);
}

/** Notes in the journal that it began, and goes on until a file beside the journal says that it may end. */
async function waitAtGate(journal: string, name: string, signal: AbortSignal): Promise<void> {
  appendFileSync(journal, `${name}\n`);
  while (!existsSync(`${journal}.open`)) await sleep(100, undefined, { signal });
}

async function misbehave({ spec: { does, journal = "" }, metadata }: Chore, ctx: Context): Promise<void> {
  if (does === "effect") return void (await ctx.effect("gate", (signal) => waitAtGate(journal, metadata.name, signal)));
  // After this, the code is no longer inside the call that started the run.
  await nextTurn();
  if (does === "compute") compute(150);
  if (does === "spin") compute(Infinity);
  if (does === "exit") process.exit(1);
  if (does === "kill") process.kill(process.pid, "SIGKILL");
  if (does === "exhaust") for (const hoard: number[][] = []; ;) hoard.push(Array<number>(100_000).fill(0.5));
  if (does === "fail") throw new Error("This Chore always fails.");
}

/** Copies a Chore's value to its status and, if asked, to a child. The drills tell it through the spec how to go wrong. */
export default defineController({
  name: "chore",
  settings: z.object({
    namespace: z.string(),
    errands: z.boolean().default(false),
    selector: z.string().default("!retired"),
    broken: z.boolean().default(false),
    release: z.int().default(1),
  }),
  for: ({ namespace, errands, selector }) => ({
    kind: errands ? Errand : Chore,
    namespace,
    labels: selector,
    when(event: WatchEvent<Chore>) {
      if (event.object.spec.does === "slow-filter") compute(20);
      return generationChanged(event);
    },
  }),
  owns: [{ kind: kinds.ConfigMap, namespace: ({ namespace }) => namespace }],
  async reconcile(chore: Chore, ctx) {
    const { value, does, child, wakeAtMs } = chore.spec;
    if (ctx.settings.broken) throw new Error("This revision fails on every key.");
    if (does && chore.status?.value !== value) await misbehave(chore, ctx);
    const draft = { metadata: { name: chore.metadata.name }, data: { value: String(value) } };
    if (child) ctx.apply(kinds.ConfigMap, draft, { owner: chore });
    ctx.patch(chore, { status: { value } }, { subresource: "status" });
    if (wakeAtMs !== undefined) return requeueAfter(`${wakeAtMs - ctx.now().getTime()}ms`);
    return does === "poll" ? requeueAfter(0) : undefined;
  },
});
