import type { Results } from "../results.js";
import { formatNumber, median } from "../statistics.js";
import { labelOf, withSizes } from "./tables.js";

interface Bar {
  readonly label: string;
  readonly values: readonly number[];
  readonly ours: boolean;
}

const RIVALS = ["go", "informer", "raw"];
const contest = (figure: string): string[] => ["reckon", "run", ...RIVALS].map((name) => `${name}.${figure}`);
const PROCESSES = ["kube-apiserver", "etcd", "watcher", "reconciler", "writer", "nats-server"];
const SERVICES = ["watcher", "reconciler", "writer"];

const PANELS = [
  {
    measure: "drain",
    title: "Draining a backlog",
    unit: "writes a second; more is better",
    series: contest("perSecond"),
  },
  {
    measure: "latency",
    title: "One change to its write",
    unit: "median in ms; less is better",
    series: contest("medianMs"),
  },
  {
    measure: "drain",
    title: "Where Reckon's time goes",
    unit: "CPU ms per item drained",
    series: PROCESSES.map((name) => `reckon.cpuMs.${name}`),
  },
  {
    measure: "takeover",
    title: "Until all work moves again",
    unit: "ms; less is better",
    series: ["killMs", "termMs"].flatMap((figure) => SERVICES.map((name) => `${name}.${figure}`)),
  },
  {
    measure: "scaling",
    title: "Runs that wait 100 ms",
    unit: "writes a second; more is better",
    series: [1, 2, 4].map((count) => `workers${count}.perSecond`),
  },
  {
    measure: "memory",
    title: "One worker's memory, by objects",
    unit: "resident MB; all is {objects}",
    series: ["empty", "small", "large", "largeOf4"].map((set) => `${set}.workerResidentMb`),
  },
];

const [PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW, HEAD, MARGIN] = [450, 175, 205, 26, 56, 20];

const colours = (page: string, ink: string, faint: string, other: string): string =>
  `.page { fill: ${page} } text { fill: ${ink} } line { stroke: ${ink} } .faint { fill: ${faint} } .other { fill: ${other} }`;

/** It paints its own background, so it reads on any page, whichever scheme the browser prefers. */
const STYLE = `
svg { font: 13px system-ui, sans-serif } .title { font-size: 15px; font-weight: 600 } .ours { fill: #2f81f7 }
${colours("#fff", "#1f2328", "#59636e", "#afb8c1")}
@media (prefers-color-scheme: dark) { ${colours("#0d1117", "#e6edf3", "#9198a1", "#59636e")} }`;

function barOf(series: string, values: readonly number[]): Bar {
  const [subject = "", figure, process] = series.split(".");
  const signal = { killMs: ", kill -9", termMs: ", SIGTERM" }[figure ?? ""] ?? "";
  const ours = ![...RIVALS, "kube-apiserver", "etcd"].includes(process ?? subject);
  return { label: process ?? labelOf(subject) + signal, values, ours };
}

function drawBars(bars: readonly Bar[]): string[] {
  const largest = Math.max(...bars.flatMap(({ values }) => values)) || 1;
  const x = (value: number): number => Math.round(LABEL_WIDTH + (BAR_WIDTH * value) / largest);
  return bars.flatMap(({ label, values, ours }, index) => {
    const [y, low, middle, high] = [HEAD + index * ROW, Math.min(...values), median(values), Math.max(...values)];
    return [
      `<text x="${LABEL_WIDTH - 8}" y="${y + 4}" text-anchor="end">${label}</text>`,
      `<rect class="${ours ? "ours" : "other"}" x="${x(0)}" y="${y - 9}" width="${Math.max(1, x(middle) - x(0))}" height="18" rx="2"/>`,
      `<line x1="${x(low)}" x2="${x(high)}" y1="${y}" y2="${y}"/>`,
      `<text x="${x(high) + 6}" y="${y + 4}">${formatNumber(middle)}</text>`,
    ];
  });
}

/** Two panels a row. One without results is left out. */
export function chartOf(results: Results): string {
  const panels = PANELS.map((panel) => {
    const measured = results[panel.measure]?.series ?? {};
    const unit = withSizes(panel.unit, results[panel.measure]);
    return {
      ...panel,
      unit,
      bars: panel.series.flatMap((name) => (measured[name] ? barOf(name, measured[name]) : [])),
    };
  }).filter(({ bars }) => bars.length > 0);
  const parts: string[] = [];
  let top = MARGIN;
  while (panels.length > 0) {
    const row = panels.splice(0, 2);
    for (const [column, { title, unit, bars }] of row.entries()) {
      parts.push(
        `<g transform="translate(${MARGIN + column * PANEL_WIDTH} ${top})">`,
        `<text class="title" y="14">${title}</text><text class="faint" y="32">${unit}</text>`,
        ...drawBars(bars),
        "</g>",
      );
    }
    top += HEAD + Math.max(...row.map(({ bars }) => bars.length)) * ROW + MARGIN / 2;
  }
  const [width, height] = [PANEL_WIDTH * 2 + MARGIN, top + MARGIN * 1.5];
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img">`,
    `<title>Reckon's benchmark results</title><style>${STYLE}</style>`,
    `<rect class="page" width="${width}" height="${height}" rx="6"/>`,
    ...parts,
    `<text class="faint" x="${MARGIN}" y="${top + 10}">A bar is the median of the rounds. Its line runs from the lowest round to the highest.</text>`,
    "</svg>\n",
  ].join("\n");
}
