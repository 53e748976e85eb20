import type { Member } from "../../protocol/state.js";

/**
 * Whether this member applies the decisions of that revision of a controller, or would once they are needed. A writer
 * stands in for any revision that has no writer of its own, unless it is of the first release, which states no protocol.
 */
export function canWrite(member: Member, controller: string, revision: string): boolean {
  const known = member.service === "writer" ? member.controllers[controller] : undefined;
  return known !== undefined && (known.revision === revision || member.protocol !== undefined);
}
