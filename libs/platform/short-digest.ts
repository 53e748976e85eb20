import { createHash } from "node:crypto";

/** Twelve hex digits. Revisions and markers store it, so it must stay as it is. */
export const shortDigest = (text: string): string => createHash("sha256").update(text).digest("hex").slice(0, 12);
