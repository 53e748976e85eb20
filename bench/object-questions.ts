// Times what people ask about an object that a run has just written to. Each object is asked about once.
import { z } from "zod";
import type { Installation } from "./installation.js";
import { median } from "./statistics.js";

/** The write, the run that made it, and the edit that caused that. */
const tracedSchema = z.object({
  chain: z.object({ origin: z.literal("outside"), links: z.array(z.unknown()).length(3) }),
});
const timelineSchema = z.object({
  entries: z.array(z.object({ type: z.string() })).refine((all) => all.some(({ type }) => type === "run")),
});

async function medianMs(names: readonly string[], ask: (name: string) => Promise<unknown>): Promise<number> {
  const times: number[] = [];
  for (const name of names) {
    const startedAtMs = performance.now();
    await ask(name);
    times.push(performance.now() - startedAtMs);
  }
  return median(times);
}

/** From the start of its process to its end. */
export function whyMs(reckon: Installation, names: readonly string[], namespace: string): Promise<number> {
  return medianMs(names, async (name) =>
    tracedSchema.parse(await reckon.command(["why", `configmap/${name}`, "-n", namespace], 0)),
  );
}

/** The two requests that the page makes, one after the other, to a console that has built its indexes. */
export async function pageMs(reckon: Installation, names: readonly string[], namespace: string): Promise<number> {
  const service = reckon.launchConsole();
  const ask = async (question: string): Promise<unknown> => {
    const response = await fetch(`${await service.url()}/api/${question}`);
    if (!response.ok) throw new Error(`The console answered ${response.status}: ${await response.text()}`);
    return response.json();
  };
  try {
    await service.ready();
    await Promise.all([ask("objects"), ask("timers")]);
    return await medianMs(names, async (name) => {
      const query = `object=configmap/${name}&n=${namespace}`;
      timelineSchema.parse(await ask(`timeline?${query}`));
      tracedSchema.parse(await ask(`why?${query}`));
    });
  } finally {
    await service.stop();
  }
}
