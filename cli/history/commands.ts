import { Option, type Command } from "commander";
import { withInstallationFlags } from "../flags.js";
import type { ExportFlags } from "./export.js";
import { parseCount, withLogFlags, withObjectFlags, withViewFlags, type ViewFlags } from "./flags.js";
import type { HistoryFlags } from "./history.js";
import type { PlanFlags } from "./plan/plan.js";
import type { ReplayFlags } from "./replay.js";
import type { RequeueFlags } from "./requeue.js";
import type { TailFlags } from "./tail.js";

const OBJECT = "as kubectl names it, such as deployment/web";
const collect = (value: string, earlier: string[] = []): string[] => [...earlier, value];

export function addHistoryCommands(program: Command): void {
  withViewFlags(
    program
      .command("history")
      .description("show an object's changes, the runs that they caused, and its timer")
      .argument("<object>", OBJECT)
      .addOption(new Option("--at <time>", "print the object as it was then").conflicts(["since", "until"]))
      .option("--limit <count>", "show the latest so many entries", parseCount, 100),
  ).action(async (object: string, flags: HistoryFlags) => (await import("./history.js")).showHistory(object, flags));

  withViewFlags(
    program
      .command("why")
      .description("trace an object's last change back to its cause")
      .argument("<object>", OBJECT)
      .argument("[field]", "such as spec.replicas or status.conditions[type=Ready]"),
  ).action(async (object: string, field: string | undefined, flags: ViewFlags) =>
    (await import("./why.js")).showWhy(object, field, flags),
  );

  withViewFlags(
    program
      .command("tail")
      .description("follow every change and run as it happens")
      .argument("[object]", `only this one, ${OBJECT}`)
      .option("--controller <name>", "only this controller's runs; can be repeated", collect),
  ).action(async (object: string | undefined, flags: TailFlags) => (await import("./tail.js")).showTail(object, flags));

  withViewFlags(
    program
      .command("replay")
      .description("run the recorded runs again with the configuration's code, and show what differs")
      .argument("[object]", `only this one, ${OBJECT}`)
      .option("--controller <name>", "only this controller; can be repeated", collect)
      .addOption(new Option("--revision <id>", "only the runs that this revision of the code made").conflicts("events"))
      .option("--events", "feed the recorded events through the triggers, and print what would be written"),
  ).action(async (object: string | undefined, flags: ReplayFlags) =>
    (await import("./replay.js")).runReplay(object, flags),
  );

  withInstallationFlags(
    program
      .command("plan")
      .description("show what deploying the configuration's code would write now")
      .option("--base <file>", "the old configuration, to compare triggers, effects, webhooks, rights and CRDs")
      .option("--from <file>", "read a file that `reckon export` wrote, and not the bus")
      .option("--controller <name>", "only this controller; can be repeated", collect)
      .option("--json", "print JSON")
      .addOption(new Option("--markdown", "print Markdown, for a pull request").conflicts("json"))
      .option("--full", "shorten nothing"),
  ).action(async (flags: PlanFlags) => (await import("./plan/plan.js")).runPlan(flags));

  withLogFlags(
    program
      .command("export")
      .description("write the history to a file, for use with --from")
      .argument("<file>", "the file to write")
      .option("--stand-ins", "replace Secrets' values with stand-ins, so that reading the file needs no key"),
  ).action(async (file: string, flags: ExportFlags) => (await import("./export.js")).writeExport(file, flags));

  withInstallationFlags(
    withObjectFlags(
      program.command("requeue").description("ask for a run of an object now").argument("<object>", OBJECT),
    )
      .option("--controller <name>", "only this controller, if several reconcile the object")
      .option("--json", "print JSON"),
  ).action(async (object: string, flags: RequeueFlags) => (await import("./requeue.js")).askForRun(object, flags));
}
