import type { Measure } from "../measure.js";
import { children } from "./children.js";
import { controllers } from "./controllers.js";
import { drain, longDrain } from "./drain.js";
import { fleet } from "./fleet.js";
import { inputs } from "./inputs.js";
import { largeTakeover } from "./large-takeover.js";
import { largest } from "./largest.js";
import { latency } from "./latency.js";
import { lists } from "./lists.js";
import { memory } from "./memory.js";
import { plan } from "./plan.js";
import { priority } from "./priority.js";
import { replay } from "./replay.js";
import { replicas } from "./replicas.js";
import { rival } from "./rival.js";
import { scaling } from "./scaling.js";
import { takeover } from "./takeover.js";
import { timers } from "./timers.js";

export const MEASURES: readonly Measure[] = [
  drain,
  longDrain,
  latency,
  replicas,
  scaling,
  priority,
  memory,
  inputs,
  controllers,
  timers,
  replay,
  plan,
  fleet,
  lists,
  takeover,
  rival,
  // These share a cluster that stays up to the end, so they come last.
  largeTakeover,
  children,
  largest,
];
