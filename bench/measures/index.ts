import type { Measure } from "../measure.js";
import { drain } from "./drain.js";
import { latency } from "./latency.js";
import { memory } from "./memory.js";
import { priority } from "./priority.js";
import { replay } from "./replay.js";
import { scaling } from "./scaling.js";
import { takeover } from "./takeover.js";
import { timers } from "./timers.js";

export const MEASURES: readonly Measure[] = [drain, latency, scaling, priority, memory, timers, replay, takeover];
