import { History } from "../../libs/inspect/history/history.js";
import { describeObject, findObject } from "../../libs/inspect/history/object-name.js";
import { requeue } from "../../libs/inspect/history/requeue.js";
import { openInstallation } from "../connect.js";
import type { InstallationFlags } from "../flags.js";
import type { ObjectFlags } from "./flags.js";
import { cyan, green, magenta, print, printJson } from "./text/lines.js";

export interface RequeueFlags extends InstallationFlags, ObjectFlags {
  readonly controller?: string;
  readonly json?: boolean;
}

export async function askForRun(name: string, flags: RequeueFlags): Promise<void> {
  const bus = await openInstallation(flags);
  try {
    const object = await findObject(History.ofBus(bus), { ...flags, object: name });
    const controllers = await requeue(bus, object, flags.controller);
    if (flags.json) printJson({ object, controllers });
    else
      print(
        controllers.map((one) => [
          green("✓ "),
          "Asked ",
          magenta(one),
          " to run for ",
          cyan(describeObject(object)),
          " now.",
        ]),
      );
  } finally {
    bus.close();
  }
}
