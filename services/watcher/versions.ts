// An aggregated API need not give UIDs and rising versions, as everything that is stored in etcd has.
import { isOrdered } from "../../libs/protocol/key.js";
import { fieldOf } from "../../libs/sdk/merge-patch.js";

/** The kind is served in a way that could only be watched wrongly. */
export class UnsupportedKindError extends Error {
  override readonly name = "UnsupportedKindError";
}

function unwatchable(lacking: string): UnsupportedKindError {
  return new UnsupportedKindError(
    `Its API gives no ${lacking}, so its changes cannot be followed. Take the kind out of the controller's inputs, and read it in an effect.`,
  );
}

/** `written`: a controller may write the kind, and must then tell whether the log has caught up with its write. */
export function checkVersion(version: unknown, written: boolean): void {
  if (typeof version !== "string" || version === "") throw unwatchable("resourceVersion");
  if (!written || isOrdered(version)) return;
  throw new UnsupportedKindError(
    `Its resourceVersion ${JSON.stringify(version.slice(0, 80))} is not a number, so the kind can be read but not written. Declare it in \`writes\` with \`verbs: []\` and \`subresources: []\`.`,
  );
}

export function checkObject(object: unknown, written: boolean): void {
  const metadata = fieldOf(object, "metadata");
  for (const field of ["name", "uid"]) if (typeof fieldOf(metadata, field) !== "string") throw unwatchable(field);
  checkVersion(fieldOf(metadata, "resourceVersion"), written);
}
