const CODES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, blue: 34, magenta: 35, cyan: 36 } as const;
export type Style = keyof typeof CODES;

/** Styles text if standard output is a terminal that takes colour. */
export function paint(style: Style, text: string): string {
  const takesColour = process.stdout.isTTY && process.stdout.hasColors();
  return takesColour && text ? `\u001b[${CODES[style]}m${text}\u001b[0m` : text;
}
