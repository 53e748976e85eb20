/**
 * Drops what the API server would not store, so that a value compares equal to its stored form: `null`, `""`, `[]` and
 * an empty `matchLabels`. Other empty objects carry meaning, and stay. `undefined` if nothing is left.
 */
export function normalise(value: unknown): unknown {
  if (value === null || value === "" || (Array.isArray(value) && value.length === 0)) return undefined;
  if (Array.isArray(value)) return value.map((item: unknown) => normalise(item) ?? item);
  if (typeof value !== "object") return value;
  const fields = Object.entries(value).map(([name, field]: [string, unknown]) => {
    if (name !== "matchLabels") return [name, normalise(field)] as const;
    return [name, field && Object.keys(field).length > 0 ? { ...field } : undefined] as const;
  });
  return Object.fromEntries(fields.filter(([, field]) => field !== undefined));
}
