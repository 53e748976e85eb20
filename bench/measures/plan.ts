import { readFileSync, writeFileSync } from "node:fs";
import { z } from "zod";
import { kinds } from "../../libs/sdk/index.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { Cluster, padding } from "../cluster.js";
import { Installation, PATIENTLY } from "../installation.js";
import type { Measure } from "../measure.js";

const reportSchema = z.object({
  counts: z.object({ update: z.int() }),
  controllers: z.tuple([z.object({ keys: z.int() })]),
});

/** A plan from the bus, timed from the start of its process to its end. */
export const plan: Measure = {
  name: "plan",
  sizes: ["keys"],
  run: ({ keys, rounds, profile }, note) =>
    Cluster.with(async (cluster) => {
      const site = (index: number): object => ({
        metadata: { name: `site-${index}`, labels: { site: "true" } },
        data: { html: padding(400) },
      });
      await cluster.populate(kinds.ConfigMap, keys, site);
      await Installation.with(
        cluster,
        { controller: "publisher", settings: { edition: "first" }, label: "plan", profile },
        async (reckon) => {
          reckon.launchAll();
          await reckon.ready();
          await waitFor("every page and its run", async () => (await reckon.runs()) >= 2 * keys, PATIENTLY);
          const next = `${reckon.config}.next.yaml`;
          writeFileSync(next, readFileSync(reckon.config, "utf8").replace('"first"', '"second"'));
          const cases = {
            unchanged: { flags: ["--config", reckon.config], updates: 0 },
            changed: { flags: ["--config", next], updates: keys },
            changedWithBase: { flags: ["--config", next, "--base", reckon.config], updates: keys },
          };
          for (let round = 0; round < rounds; round++) {
            for (const [name, { flags, updates }] of Object.entries(cases)) {
              const startedAtMs = performance.now();
              const printed = await reckon.command(["plan", ...flags], updates > 0 ? 1 : 0);
              const totalMs = performance.now() - startedAtMs;
              const { counts, controllers } = reportSchema.parse(printed);
              if (counts.update !== updates || controllers[0].keys !== keys)
                throw new Error(`The plan has ${counts.update} changes, on ${controllers[0].keys} keys.`);
              note(name, { totalMs });
            }
          }
        },
      );
    }),
};
