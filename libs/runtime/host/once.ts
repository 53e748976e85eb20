const REMEMBERED = 10_000;

/** Returns a function that is true the first time that it is given a text. It forgets all when it has seen too many. */
export function firstTimes(): (text: string) => boolean {
  const seen = new Set<string>();
  return (text) => {
    if (seen.has(text)) return false;
    if (seen.size >= REMEMBERED) seen.clear();
    seen.add(text);
    return true;
  };
}
