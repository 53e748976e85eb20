// What the overview puts first: problems, rollouts, retired controllers, ended workers and lost history.
import type { EndedWorker } from "../../../libs/inspect/status/faults.js";
import type { LivePipeline } from "../session.js";
import { h, type Child } from "./dom.js";
import { ago, duration, now } from "./format.js";
import { notice } from "./parts.js";

function endedLine({ id, atMs, blame: { controller, key, seq, message } }: EndedWorker): Element {
  const task = key !== undefined ? ` for ${key}` : seq !== undefined ? ` in its triggers for event ${seq}` : "";
  return h("p", `${id} was ended `, ago(atMs), ` by ${controller}${task}: ${message}`);
}

function historyLine({ cutShort, sinceMs = 0, windowMs = 0 }: LivePipeline["history"]): Element[] {
  const text = `History goes back ${duration(now() - sinceMs)} of ${duration(windowMs)}. It was cut short to make room. `;
  return cutShort ? [h("p", text, "Raise ", h("code", "bus.maxBytes"), " to keep more.")] : [];
}

export function pipelineNotices({ problems, notices, ended, history }: LivePipeline): Child {
  const groups = [
    ["warn", problems.map((problem) => h("p", problem))],
    ["plain", [...ended.map(endedLine), ...historyLine(history)]],
    ["info", notices.map((text) => h("p", text))],
  ] as const;
  return groups.map(([tone, lines]) => lines.length > 0 && notice(tone, lines));
}
