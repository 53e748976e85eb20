import { History } from "../../libs/inspect/history/history.js";
import { describeObject, findObject } from "../../libs/inspect/history/object-name.js";
import { requeue } from "../../libs/inspect/history/requeue.js";
import { openInstallation } from "../connect.js";
import type { InstallationFlags } from "../flags.js";
import type { ObjectFlags } from "./flags.js";
import { cyan, green, magenta, print, printJson, yellow } from "./text/lines.js";

export interface RequeueFlags extends InstallationFlags, ObjectFlags {
  readonly controller?: string;
  readonly json?: boolean;
}

export async function askForRun(name: string, flags: RequeueFlags): Promise<void> {
  const bus = await openInstallation(flags);
  try {
    const object = await findObject(History.ofBus(bus), { ...flags, object: name });
    const unattended: string[] = [];
    const controllers = await requeue(bus, object, flags.controller, (one) => unattended.push(one));
    if (flags.json) return printJson({ object, controllers, unattended });
    const which = cyan(describeObject(object));
    print(
      controllers.map((one) =>
        unattended.includes(one)
          ? [yellow("~ "), "No worker of ", magenta(one), " has ", which, " now. The request is stored until one does."]
          : [green("✓ "), "Asked ", magenta(one), " to run for ", which, " now."],
      ),
    );
  } finally {
    bus.close();
  }
}
