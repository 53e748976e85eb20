import { recordedWatches } from "../../libs/inspect/history/catalog.js";
import type { History } from "../../libs/inspect/history/history.js";
import { describeObject, matchKind, sameResource, type ObjectRef } from "../../libs/inspect/history/object-name.js";
import { tail, type TailEntry } from "../../libs/inspect/history/tail.js";
import type { ViewFlags } from "./flags.js";
import { withLog } from "./open-log.js";
import { changeLines, leftOutLines, runLines } from "./text/entries.js";
import { dim, print, printJson } from "./text/lines.js";
import { TimeMargin } from "./text/times.js";

export interface TailFlags extends ViewFlags {
  readonly controller?: string[];
}

const REMEMBERED_NAMES = 10_000;

/** Builds the filter that the arguments ask for. Only the object's kind is looked up, so it need not exist yet. */
async function filterFor(
  history: History,
  object: string | undefined,
  flags: TailFlags,
): Promise<(entry: TailEntry) => boolean> {
  const { namespace, cluster, controller } = flags;
  const named = object === undefined ? undefined : matchKind(await recordedWatches(history), { object, cluster });
  const matches = (one: Omit<ObjectRef, "cluster"> | undefined): boolean =>
    one !== undefined &&
    (namespace ?? one.namespace) === one.namespace &&
    (!named || (one.name === named.name && sameResource(one, named.sources[0])));
  return (entry) => {
    const own = entry.type === "change" ? entry.object : entry.run.object;
    const written = entry.type === "run" ? entry.run.writes.map(({ write }) => write.target) : [];
    if (cluster !== undefined && [own, ...written].every((one) => one?.cluster !== cluster)) return false;
    if (entry.type === "change") return !controller && matches(own);
    const { run } = entry;
    return (
      controller?.includes(run.controller) !== false &&
      (matches(own) || run.writes.some(({ write }) => matches(write.target)))
    );
  };
}

export function showTail(object: string | undefined, flags: TailFlags): Promise<void> {
  return withLog(flags, async ({ history, range }) => {
    const wanted = await filterFor(history, object, flags);
    const stop = new AbortController();
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => stop.abort());
    const onFollowing = (): void =>
      print([[dim(`Following ${history.log.installation}. Ctrl-C stops.`)]], process.stderr);
    const [margin, names] = [new TimeMargin(), new Map<number, string>()];
    let warned = 0;
    const warn = (): void => {
      const { leftOut } = history;
      if (leftOut.length > warned) print(leftOutLines(leftOut.slice(warned)), process.stderr);
      warned = leftOut.length;
    };
    for await (const entry of tail(history, { ...range, signal: stop.signal, onFollowing })) {
      warn();
      if (entry.type === "change") for (const seq of entry.change.seqs) names.set(seq, describeObject(entry.object));
      if (names.size > REMEMBERED_NAMES) names.delete(names.keys().next().value as number);
      if (!wanted(entry)) continue;
      if (flags.json) printJson(entry, { oneLine: true });
      else if (entry.type === "change") print(margin.stamp(entry.atMs, changeLines(entry.change, flags, entry.object)));
      else print(margin.stamp(entry.atMs, runLines(entry.run, flags, names, entry.run.object)));
    }
    warn();
  });
}
