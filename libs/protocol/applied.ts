import { z } from "zod";
import { fieldOf, isJsonObject, type JsonObject } from "../sdk/merge-patch.js";

/** The field manager of a controller's writes is this, followed by the controller's name. */
export const MANAGER_PREFIX = "reckon/";

const appliedFieldsSchema = z.object({
  /** The `fieldsV1` of the controller's apply: what it set, less what others have changed or removed since. */
  fields: z.custom<JsonObject>(isJsonObject),
  /** Another manager has written the object since that apply, or in the same second. */
  othersSince: z.literal(true).optional(),
});
export type AppliedFields = z.infer<typeof appliedFieldsSchema>;

/** What is kept of an object's `managedFields`, by the name of the controller that applied it. */
export const appliedSchema = z.record(z.string(), appliedFieldsSchema);
export type Applied = z.infer<typeof appliedSchema>;

export function appliedBy(controller: string, applied: Applied | undefined): AppliedFields | undefined {
  return fieldOf(applied, controller) as AppliedFields | undefined;
}
