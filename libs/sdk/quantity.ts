/** A Kubernetes quantity: `"100m"`, `"1.5Gi"`, `"1e3"`, or a bare number. */
export type Quantity = string | number;

const DECIMAL: Readonly<Record<string, number>> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };
const BINARY = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const SHAPE = /^([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:([KMGTPE]i)|[eE]([+-]?\d+)|([numkMGTPE]))?$/;
/** Bounds the size of the big integers that a hostile value can ask for. */
const MOST_DIGITS = 1000;

/**
 * The exact value in billionths, with anything finer rounded away from zero. `undefined` if it is not a quantity, or
 * has more than 1,000 characters or an exponent above 1,000.
 */
export function parseQuantity(quantity: unknown): bigint | undefined {
  const text = typeof quantity === "number" ? String(quantity) : quantity;
  const match = typeof text === "string" && text.length <= MOST_DIGITS ? SHAPE.exec(text) : null;
  if (!match) return undefined;
  const [, sign, whole = "", fraction = "", binary, exponent, decimal = ""] = match;
  const tens = exponent === undefined ? (DECIMAL[decimal] ?? 0) : Number(exponent);
  if (tens > MOST_DIGITS) return undefined;

  const digits = BigInt(whole + fraction) << BigInt(binary ? 10 * (BINARY.indexOf(binary) + 1) : 0);
  const shift = Math.max(tens + 9 - fraction.length, -2 * MOST_DIGITS);
  const scale = 10n ** BigInt(Math.abs(shift));
  const billionths = shift >= 0 ? digits * scale : (digits + scale - 1n) / scale;
  return sign === "-" ? -billionths : billionths;
}

/** Whether both are quantities that denote the same number, however they are spelled. */
export function quantitiesEqual(a: unknown, b: unknown): boolean {
  const value = parseQuantity(a);
  return value !== undefined && value === parseQuantity(b);
}

/** -1, 0 or 1, exactly. Throws if either is not a quantity. */
export function compareQuantities(a: Quantity, b: Quantity): -1 | 0 | 1 {
  const [left, right] = [parseQuantity(a), parseQuantity(b)];
  if (left === undefined || right === undefined) {
    throw new RangeError(`${JSON.stringify(left === undefined ? a : b)} is not a quantity such as "500m" or "2Gi".`);
  }
  return left < right ? -1 : left > right ? 1 : 0;
}
