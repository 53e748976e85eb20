// The entry point of the thread in which the controllers run.
import { hostInThread } from "../libs/runtime/host/thread/inside.js";
import { reconciler } from "../services/reconciler/reconciler.js";
import type { ServiceFlags } from "./flags.js";
import { loadSetup } from "./setup.js";

hostInThread("reconciler", reconciler, (flags) => loadSetup(flags as ServiceFlags));
