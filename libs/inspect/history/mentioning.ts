import type { RawMessage } from "../../bus/message.js";

const OPENING_BRACE = 0x7b;
const UNNOTED = Buffer.from('"unnoted":');

/** A cheap test of whether a raw message may mention one of these texts or event positions. It spares a scan most parsing. */
export function mentioning(texts: Iterable<string>, events?: ReadonlySet<number>): (message: RawMessage) => boolean {
  const needles = [...new Set(texts)].map((text) => Buffer.from(JSON.stringify(text).slice(1)));
  return ({ data }) => {
    if (data[0] !== OPENING_BRACE || needles.length > 16 || needles.some((needle) => data.includes(needle)))
      return true;
    if (!events?.size) return false;
    if (data.includes(UNNOTED)) return true;
    for (const [, seq] of data.toString("latin1").matchAll(/"seq":(\d+)/g)) if (events.has(Number(seq))) return true;
    return false;
  };
}
