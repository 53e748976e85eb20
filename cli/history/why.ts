import { findObject } from "../../libs/inspect/history/object-name.js";
import { explain } from "../../libs/inspect/history/why.js";
import type { ViewFlags } from "./flags.js";
import { withLog } from "./open-log.js";
import { explanationLines } from "./text/explanation.js";
import { print, printJson } from "./text/lines.js";

export function showWhy(name: string, field: string | undefined, flags: ViewFlags): Promise<void> {
  return withLog(flags, async ({ history, range }) => {
    const explanation = await explain(history, await findObject(history, { ...flags, object: name }), {
      ...range,
      field,
    });
    if (flags.json) printJson(explanation);
    else print(explanationLines(explanation, history.log.endMs ?? Date.now(), flags));
  });
}
