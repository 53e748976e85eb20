const UID = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;
const TIME = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;
const WORD = /[A-Za-z0-9]/;

/** The text without what differs from one object to the next in any case: these names, UIDs and times. */
export function generalised(text: string, names: readonly (string | undefined)[]): string {
  let general = text.replace(UID, "\0").replace(TIME, "\0");
  for (const name of names.flatMap((one) => one || []).sort((a, b) => b.length - a.length)) {
    const whole = general;
    const standsAlone = (at: number): boolean => !WORD.test(whole.charAt(at - 1) + whole.charAt(at + name.length));
    general = whole.replaceAll(name, (_, at: number) => (standsAlone(at) ? "\0" : name));
  }
  return general;
}

/** The largest group first. */
export function groupsOf<T>(items: Iterable<T>, likeness: (item: T) => string): [T, ...T[]][] {
  const groups = new Map<string, [T, ...T[]]>();
  for (const item of items) {
    const id = likeness(item);
    if (!groups.get(id)?.push(item)) groups.set(id, [item]);
  }
  return [...groups.values()].sort((a, b) => b.length - a.length);
}
