/** What was read from disk while loading, by name. It is plain data, so it can be sent to another thread. */
export type Pins = Map<string, unknown>;

let active: Pins | undefined;

/**
 * During `load`, files are taken from `pins`, and those that it lacks are added to it. So a thread that starts later
 * loads what the process started with, whatever has happened on disk since. One call at a time.
 */
export async function withPins<T>(pins: Pins, load: () => Promise<T>): Promise<T> {
  active = pins;
  try {
    return await load();
  } finally {
    active = undefined;
  }
}

export function pinned<T>(name: string): T | undefined {
  return active?.get(name) as T | undefined;
}

export function pin<T>(name: string, value: T): T {
  active?.set(name, value);
  return value;
}
