// Everything that these commands print passes through here, so no object's content can drive the terminal.
import { printable } from "../../../libs/runtime/host/logger.js";

const CODES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, magenta: 35, cyan: 36 };

export interface Span {
  readonly style: keyof typeof CODES;
  readonly text: string;
}

/** One line of output. `false` and `undefined` stand for nothing. */
export type Line = readonly (string | Span | false | undefined)[];

const styled =
  (style: Span["style"]) =>
  (text: string): Span => ({ style, text });

export const bold = styled("bold");
export const dim = styled("dim");
export const red = styled("red");
export const green = styled("green");
export const yellow = styled("yellow");
export const magenta = styled("magenta");
export const cyan = styled("cyan");

export function indent(by: number | Line, lines: readonly Line[]): Line[] {
  const margin = typeof by === "number" ? [" ".repeat(by)] : by;
  return lines.map((line) => [...margin, ...line]);
}

export function render(lines: readonly Line[], color: boolean): string {
  const oneLine = (text: string): string => printable(text).replaceAll("\n", "\\n");
  const piece = (one: Line[number]): string => {
    if (typeof one !== "object") return oneLine(one || "");
    return color ? `\u001b[${CODES[one.style]}m${oneLine(one.text)}\u001b[0m` : oneLine(one.text);
  };
  return lines.map((line) => `${line.map(piece).join("").trimEnd()}\n`).join("");
}

export function print(lines: readonly Line[], output: NodeJS.WriteStream = process.stdout): void {
  const { NO_COLOR, FORCE_COLOR, TERM } = process.env;
  output.write(render(lines, !NO_COLOR && (FORCE_COLOR ? FORCE_COLOR !== "0" : output.isTTY && TERM !== "dumb")));
}

/** The escapes that `printable` writes are JSON's own, so the values stay the same. */
export function printJson(value: unknown, { oneLine = false } = {}): void {
  process.stdout.write(`${printable(JSON.stringify(value, undefined, oneLine ? undefined : 2))}\n`);
}

/** `1 run`, `2,000 runs`. */
export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : noun.replace(/(?<![aeiou])y$/, "ie") + "s"}`;
}
