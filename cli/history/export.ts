import { exportHistory } from "../../libs/inspect/history/export.js";
import type { LogFlags } from "./flags.js";
import { withLog } from "./open-log.js";
import { bold, counted, dim, green, print, printJson } from "./text/lines.js";

export interface ExportFlags extends LogFlags {
  readonly standIns?: boolean;
}

export function writeExport(path: string, flags: ExportFlags): Promise<void> {
  return withLog(flags, async ({ history, range }) => {
    const report = await exportHistory(history, path, { ...range, standIns: flags.standIns });
    if (flags.json) return printJson(report);
    const { bytes, messages, encrypted } = report;
    const size = bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
    const total = Object.values(messages).reduce((sum, count) => sum + count);
    print([
      [green("✓ "), "Wrote ", bold(path), `: ${counted(total, "message")}, ${size}.`],
      ...(encrypted > 0
        ? [[`  Still encrypted: ${counted(encrypted, "message")}. Reading those needs the installation's key.`]]
        : []),
      ...(flags.standIns ? [["  Secrets' values are replaced with stand-ins. Reading it needs no key."]] : []),
      [dim(`  Read it with --from, as in: reckon tail --from ${path}`)],
    ]);
  });
}
