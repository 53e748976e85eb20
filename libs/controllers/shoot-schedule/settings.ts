import { z } from "zod";
import { durationSetting, moduleSetting } from "../../sdk/index.js";
import type { Flow } from "./flow.js";

const name = z.string().min(1, "must not be empty");

export const settings = z.strictObject({
  seedName: name,
  version: name,
  flow: moduleSetting<Flow>(),
  syncPeriod: durationSetting()
    .refine((ms) => ms > 0, "must be longer than zero")
    .prefault("1h"),
  retryDuration: durationSetting().prefault("12h"),
  respectSyncPeriodOverwrite: z.boolean().default(false),
  reconcileInMaintenanceOnly: z.boolean().default(false),
  servedAsCrd: z.boolean().default(false),
});

/** Durations are in milliseconds. */
export type Settings = z.output<typeof settings>;
