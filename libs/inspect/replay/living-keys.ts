import type { Plan } from "../../core/controller/plan.js";
import { inScope } from "../../core/view/overlay.js";
import { logEntrySchema } from "../../protocol/event.js";
import { keyOf } from "../../protocol/key.js";
import type { Source } from "../../protocol/source.js";
import { subjects } from "../../protocol/subjects.js";
import type { History } from "../history/history.js";
import { coversOf } from "./cover.js";

/** The keys of the controller's `for` objects that exist where the log ends. */
export async function livingKeys(
  history: History,
  plan: Plan,
  recorded: ReadonlyMap<string, Source>,
): Promise<Set<string>> {
  const keys = new Set<string>();
  for (const input of plan.primaries) {
    const [cover] = coversOf(input.source, recorded.values());
    const options = { filter: subjects.source(cover?.id ?? input.source.id), from: "last-per-subject" } as const;
    for await (const { value } of history.read("events", logEntrySchema, options)) {
      if (value.type === "marker") continue;
      if (value.type !== "delete" && inScope(input, value.object, cover)) keys.add(keyOf(value.object.metadata));
      else keys.delete(keyOf(value.object.metadata));
    }
  }
  return keys;
}
