import { UsageError } from "../../libs/platform/usage-error.js";

const MOST_ROWS = 2000;

export function numberIn(query: URLSearchParams, name: string): number | undefined {
  const text = query.get(name);
  if (text && !/^\d{1,15}$/.test(text)) throw new UsageError(`In the address, ${name} must be a whole number.`);
  return text ? Number(text) : undefined;
}

export const limitIn = (query: URLSearchParams): number => Math.min(numberIn(query, "limit") || 100, MOST_ROWS);
